"""Detect, stop and heal looping, garbled and runaway replies of self-hosted LLMs."""

from rerail.detection import Detector, Finding, detect

__all__ = ["Detector", "Finding", "detect"]
