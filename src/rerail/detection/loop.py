"""Loops: text that has stopped saying anything new."""

import re

from rerail.detection.finding import Finding, excerpt
from rerail.detection.prompt import Prompt

_WINDOW = 8192
_PROBE = 32
_SUSPECT = 192
_SENTENCE_END = re.compile(r"[\n。！？]|[.!?] |\\n")


def _common_suffix(text: str, shift: int) -> int:
    """How many of the last characters equal those `shift` earlier."""
    low, high, size = 0, len(text) - shift, len(text)
    while low < high:
        middle = (low + high + 1) // 2
        if text.endswith(text[size - middle : size - low], 0, size - shift - low):
            low = middle
        else:
            high = middle - 1
    return low


class Loop:
    def __init__(self, prompt: Prompt, patience: float) -> None:
        self.suspect_from: int | None = None
        self._prompt, self._patience = prompt, patience
        self._text = ""
        self._end = 0
        self._period = self._run = 0
        self._counts: dict[str, int] = {}
        self._partial = ""
        self._stale = 0
        self._stale_from = 0
        self._best = (0.0, 0, "")

    def hurry(self) -> None:
        if self.suspect_from is not None:
            self._hurried = True

    def step(self, chunk: str) -> Finding | None:
        text = self._text = self._text[-_WINDOW:] + chunk
        self._end += len(chunk)
        if self._period and text.endswith(chunk, 0, len(text) - self._period):
            self._run += len(chunk)
        else:
            self._period = self._run = 0
            for _ in range(4):
                probe = text[-max(_PROBE, 2 * self._run) :]
                if (found := text.rfind(probe, 0, -1)) < 0:
                    break
                self._period = len(text) - len(probe) - found
                self._run = _common_suffix(text, self._period)
        suspicions = []
        if self._run >= max(_SUSPECT, self._period):
            unit = text[-self._period :]
            wordy = sum(map(str.isalpha, unit)) > len(unit) / 2
            need = max(280, 3 * len(unit)) if wordy or unit.isspace() else 600 if len(unit) < 3 else 4000
            if "0" in unit and not wordy:
                need = 4000
            need = max(need, 2 * self._prompt.repetitions * len(unit))
            suspicions.append((self._run / need, self._end - self._run, f"{excerpt(unit)} repeats"))
        position = self._end - len(chunk) - len(self._partial)
        *sentences, partial = _SENTENCE_END.split(self._partial + chunk)
        self._partial = partial[-1000:]
        if len(self._counts) > 2000:
            self._counts.clear()
        for sentence in sentences:
            key = sentence.lstrip(" .0123456789")
            if sum(map(str.isalpha, key)) > 24:
                count = self._counts[key] = self._counts.get(key, 0) + 1
                if count < 3:
                    self._stale = 0
                else:
                    self._stale_from = self._stale_from if self._stale else position
                    self._stale += len(sentence)
            position += len(sentence) + 1
        if self._stale >= _SUSPECT and not self._prompt.repetitions:
            suspicions.append((self._stale / 1000, self._stale_from, "the same sentences keep coming"))
        self.suspect_from = min((onset for _, onset, _ in suspicions), default=None)
        self._best = max(suspicions, default=(0.0, 0, ""))
        return self._verdict(0.5 if getattr(self, "_hurried", False) else 1)

    def finish(self, *, truncated: bool) -> Finding | None:
        return self._verdict(0.6) if truncated else None

    def _verdict(self, share: float) -> Finding | None:
        strength, onset, reason = self._best
        return Finding("loop", onset, self._end, reason) if strength >= share * self._patience else None
