"""Loops with no period and no sentences."""

import zlib

from rerail.detection.escapes import unescape
from rerail.detection.finding import excerpt
from rerail.detection.loop.suspicion import CODE, FILLER, NUMBER, SUSPECT, WORD, Suspicion
from rerail.detection.prompt import Prompt


class Rut:
    """A few words or signs in an order that drifts, so that no period or sentence holds for long."""

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._onset: int | None = None
        self._evidence = 0.0

    def step(self, text: str, chunk: str, end: int) -> Suspicion | None:
        recent = text[-SUSPECT:]
        may_be = recent.count(recent[-4:]) > 3 or recent.count(recent[96:100]) > 3
        if not (may_be and len(recent) == SUSPECT and (weight := self._weigh(unescape(recent)))):
            self._onset = None
            return None
        if self._onset is None:
            self._onset, self._evidence = end - SUSPECT, weight * SUSPECT
        else:
            self._evidence += weight * len(chunk)
        return Suspicion(self._onset, self._evidence, 384, f"only variations on {excerpt(recent[-30:])}")

    def _weigh(self, recent: str) -> float:
        lines = recent.split("\n")
        words = WORD.findall(recent)
        if len(lines) > 24:  # scraps, not the rows of a grid or a list of labels
            weight = 0.0 if words or sum(map(str.isalnum, recent)) > 12 else 0.75
        elif NUMBER.search(recent) or CODE.search(recent) or "[" in recent:
            weight = 0
        elif len(lines) == 1:
            weight = 1 if sum(map(str.isalpha, recent)) > 64 and not FILLER.search(recent) else 0
        else:  # lines that differ by saying the same thing once more
            weight = 0.5 if words and len(set(lines)) == len(lines) else 0
        if not weight or self._prompt.repetitions:
            return 0
        # Prose packs to about 130 bytes, a free choice among four words to 55, a stutter to under 44.
        packed = len(zlib.compress(recent.encode("utf-8", "replace"), 6, -9))
        if len(lines) == 1 and (packed > 44 or not words or self._prompt.wants_refrain):
            weight /= 8
        return weight if packed <= 64 else 0
