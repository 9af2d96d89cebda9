"""Loops with no period and no sentences."""

import re

from rerail.guard.detection.escapes import unescape
from rerail.guard.detection.finding import excerpt
from rerail.guard.detection.loop.suspicion import Suspicion
from rerail.guard.detection.loop.wording import CODE, NUMBER, PADDING, WORD, compressed_size
from rerail.guard.detection.prompt import SONG, Prompt

_SPAN = 192
_NEEDED = 384
# Prose compresses to about 130 bytes, a free choice among four words to 55, a stutter to under 44.
_SIZES = (64, 44)  # the most that counts at all, and the most that counts in full
_STRICT_SIZES = (96, 86)  # for one line only, since the items of a list often start alike
_DEEP_SECTION = re.compile(r"(\.\d)\1{9}")


class LowEntropy:
    """A few words or signs in an order that drifts, so that no period or sentence holds for long."""

    def __init__(self, prompt: Prompt, *, is_strict: bool) -> None:
        self._prompt = prompt
        self._is_strict = is_strict
        self._onset = 0
        self._end = 0  # where such text was last seen
        self._evidence = 0.0

    def step(self, text: str, chunk: str, end: int) -> Suspicion | None:
        recent = text[-_SPAN:]
        if len(recent) < _SPAN or not (weight := self._weigh(unescape(recent))):
            return None
        if self._evidence and end - self._end <= 2 * _SPAN:  # a stray token or two does not end the loop
            self._evidence += weight * min(len(chunk), _SPAN)
        else:
            self._onset, self._evidence = end - _SPAN, weight * _SPAN
        self._end = end
        return Suspicion(self._onset, self._evidence, _NEEDED, f"only variations on {excerpt(recent[-30:])}", unit=64)

    def _weigh(self, recent: str) -> float:
        """How much this text counts, by how little variety it has and how seldom healthy text looks like it."""
        if recent.isspace() and recent.strip(" "):  # spaces alone may be padding
            return 1
        doubtful_size, sure_size = _STRICT_SIZES if self._is_strict and "\n" not in recent else _SIZES
        if not (weight := _weigh_form(recent)) or (size := compressed_size(recent)) > doubtful_size:
            return 0
        if weight == 1 and (size > sure_size or not WORD.search(recent) or self._prompt.asks_for(SONG)):
            return 1 / 8  # it may be a list of moves
        return weight


def _weigh_form(recent: str) -> float:
    if _DEEP_SECTION.search(recent):
        return 0.75
    lines = recent.split("\n")
    if len(lines) > 24:  # scraps, not the rows of a grid or a list of labels
        return 0 if WORD.search(recent) or sum(map(str.isalnum, recent)) > 12 else 0.75
    if len(lines) == 1 and recent.count(" ") < 96 and sum(map(recent.count, " ,:;!?")) > 0.9 * len(recent):
        return 0.75
    if NUMBER.search(recent) or CODE.search(recent) or PADDING.search(recent) or "[" in recent:
        return 0
    is_lettered = len(set(recent)) > 1 and sum(map(str.isalpha, recent)) > 80
    if len(lines) == 1:
        return float(is_lettered)
    # Lines that differ only by saying the same thing once more.
    written = [line for line in lines if line.strip()]
    return 0.5 if is_lettered and len(set(written)) == len(written) else 0
