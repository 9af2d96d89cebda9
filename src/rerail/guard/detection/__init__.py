"""Text in, finding out. No I/O, and nothing beyond the standard library."""

from rerail.guard.detection.detector import SENSITIVITIES, Detector, Watch, detect
from rerail.guard.detection.finding import KINDS, Finding
from rerail.guard.detection.prompt import asks_for_repetition

__all__ = ["KINDS", "SENSITIVITIES", "Detector", "Finding", "Watch", "asks_for_repetition", "detect"]
