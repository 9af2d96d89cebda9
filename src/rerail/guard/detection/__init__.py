"""Text in, finding out. No I/O, and nothing beyond the standard library."""

from rerail.guard.detection.detector import SENSITIVITIES, Detector, Watch, detect
from rerail.guard.detection.finding import HARMLESS_KINDS, KINDS, Finding
from rerail.guard.detection.prompt import Prompt

__all__ = ["HARMLESS_KINDS", "KINDS", "SENSITIVITIES", "Detector", "Finding", "Prompt", "Watch", "detect"]
