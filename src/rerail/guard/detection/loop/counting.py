"""Loops that only count: the same text over and over, under numbers that rise."""

import re
from collections import Counter
from operator import sub

from rerail.guard.detection.finding import excerpt
from rerail.guard.detection.loop.suspicion import EndFactors, Suspicion
from rerail.guard.detection.prompt import TRANSCRIPT, Prompt

_SPAN = 512
_DIGITS = b"0123456789"
_NUMBER = re.compile(rb"\d{1,18}")
_TIME = re.compile(rb"\d[:.]\d\d")
_TIME_RANGE = re.compile(rb"\d[:.,]\d+s? ?--?> ?\d+[:.]\d")

# Rounds. A table of all 256 bytes passes, but nobody says the same thing in twenty subtitles running.
_COUNTS_NEEDED, _CUES_NEEDED = 400, 20
_COUNTS_SUSPECT, _CUES_SUSPECT = 80, 8
_BLANK_ROW_ENDS = EndFactors(0.65, 0.25, 0.25)
_COUNT_ENDS = EndFactors(1, 0.25, 0.25)  # reasoning lists multiples by the hundred
_CUE_ENDS = EndFactors(1, 0.7, 0.7)


class Counting:
    """Without its digits the text is an exact cycle, and the numbers are times or rise by fixed steps."""

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._checked = 0
        self._onset = 0
        self._rounds = 0.0
        self._suspicion: Suspicion | None = None

    def step(self, text: str, end: int) -> Suspicion | None:
        fresh = end - self._checked
        if fresh < (_SPAN // 4 if self._rounds else _SPAN):
            return self._suspicion
        self._checked, self._suspicion = end, None
        recent = text[-_SPAN:].encode(errors="replace")
        bare = recent.translate(None, _DIGITS)
        period = _period(bare) if len(recent) - len(bare) > 4 else 0
        rounds, self._rounds = self._rounds, 0
        if not period:
            return None
        numbers = [int(number) for number in _NUMBER.findall(recent)[1:-1]]
        are_cues = self._are_cues(recent, bare[-period:])
        if not are_cues and not _rise_evenly(numbers):
            return None
        if not rounds:
            fresh = _length_of_run(text, bare[-period:])
            self._onset = end - fresh
        per_round = len(_TIME_RANGE.findall(recent)) * period / len(bare) if are_cues else 1
        self._rounds = rounds + max(1, round(per_round)) * len(bare) / period * fresh / _SPAN
        reason = f"only the numbers change in {excerpt(text[-40:])}"
        if are_cues and self._rounds >= _CUES_SUSPECT:
            self._suspicion = Suspicion(self._onset, self._rounds, _CUES_NEEDED, reason, _CUE_ENDS)
        elif self._rounds >= _COUNTS_SUSPECT and not self._is_requested(numbers):
            is_blank_row = b"\n" in bare and not re.search(rb"[A-Za-z]{2}", bare)
            ends = _BLANK_ROW_ENDS if is_blank_row else _COUNT_ENDS
            self._suspicion = Suspicion(self._onset, self._rounds, _COUNTS_NEEDED, reason, ends)
        return self._suspicion

    def _are_cues(self, recent: bytes, unit: bytes) -> bool:
        """Whether these are the subtitles or the lines of a transcript, all with the same words."""
        if not any(map(str.isalpha, unit.decode(errors="ignore"))) or re.search(rb"[a-z]{2} ?\d", recent):
            return False
        return bool(_TIME_RANGE.search(recent) or (_TIME.search(recent) and self._prompt.asks_for(TRANSCRIPT)))

    def _is_requested(self, numbers: list[int]) -> bool:
        """Whether the request has a number that the count has not yet passed by much."""
        return max(numbers) <= self._prompt.largest_number or self._rounds <= 1.2 * self._prompt.items


def _period(bare: bytes) -> int:
    """The length of the unit of which this is three or more copies, or 0."""
    third = len(bare) // 3
    period = bare.find(bare[: len(bare) - third], 1)
    return period if period > 0 and bare.startswith(bare[period:]) else 0


def _length_of_run(text: str, unit: bytes) -> int:
    """How many of the last characters are, without their digits, the second and later copies of the unit."""
    length = _SPAN
    while length < len(text):
        bare = text[-length - _SPAN // 8 :].encode(errors="replace").translate(None, _DIGITS)
        if not bare.startswith(bare[len(unit) :]):
            break
        length += _SPAN // 8
    return min(length, len(text)) - len(unit)


def _rise_evenly(numbers: list[int]) -> bool:
    """Whether each number follows by a fixed step from the one a row before, for some width of row."""
    for width in range(1, min(12, len(numbers) // 3) + 1):
        steps = list(map(sub, numbers[width:], numbers))
        usual = sum(max(Counter(steps[column::width]).values()) for column in range(width))
        if usual >= 0.85 * len(steps):  # a clock or a date carries now and then
            return sum(step > 0 for step in steps) >= 0.5 * len(steps) / width and len(set(numbers)) > 4
    return False
