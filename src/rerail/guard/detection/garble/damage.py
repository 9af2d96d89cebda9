"""Garble that the model does not know: text with one of the signs of damage.

It reads 256 of every 768 characters, and the end of any reply of 24 characters or more. A sign must last for 192 more
characters, or to the end. It is excused if the request shows it too.
"""

from rerail.guard.detection.escapes import unescape
from rerail.guard.detection.finding import Finding, excerpt
from rerail.guard.detection.garble.signs import SIGNS, SIGNS_AT_LIMIT, Sign
from rerail.guard.detection.prompt import NONSENSE, ODD_SPELLING, SONG, Prompt

_WINDOW = 256
_SHORTEST = 24
_STRIDE = 768  # such damage lasts, so a third of the text is sample enough
_NEEDED = 192  # characters for which a sign must last after its first window
_KEPT = 2048
_REQUESTED = 8000  # characters of odd spelling that the user asks for


class Damage:
    """Reports a sign that lasts, or that lasts to the end of the reply."""

    def __init__(self, prompt: Prompt, threshold_factor: float) -> None:
        self.suspect_from: int | None = None
        self._prompt, self._needed = prompt, _NEEDED * threshold_factor
        self._text = ""
        self._end = 0
        self._next_check = _WINDOW
        self._first_seen = 0

    def step(self, chunk: str) -> Finding | None:
        self._text = self._text[-_KEPT:] + chunk
        self._end += len(chunk)
        if self._end < self._next_check:
            return None
        if not (finding := self._find(SIGNS)):
            self.suspect_from, self._next_check = None, self._end + _STRIDE
            return None
        if self.suspect_from is None:
            self.suspect_from, self._first_seen = finding.onset, self._end
        return finding if self._end - self._first_seen >= self._needed else None

    def finish(self, *, truncated: bool) -> Finding | None:
        return self._find(SIGNS_AT_LIMIT if truncated else SIGNS) if self._end >= _SHORTEST else None

    def _find(self, signs: dict[Sign, str]) -> Finding | None:
        window = self._window(len(self._text))
        for sign, reason in signs.items():
            if sign(window) is not None and not self._is_excused(sign, window):
                onset = self._find_onset(sign) if self.suspect_from is None else self.suspect_from
                return Finding("garble", onset, self._end, f"{reason}: {excerpt(window[-80:])}")
        return None

    def _window(self, stop: int) -> str:
        window = self._text[max(0, stop - _WINDOW) : stop]
        return unescape(window) if "\\" in window else window

    def _find_onset(self, sign: Sign) -> int:
        """Slide the window back for as long as it has the sign, past one or two that lack it."""
        onset = len(self._text)
        for stop in range(len(self._text), 0, -_WINDOW // 4):
            if stop < onset - _WINDOW // 2:
                break
            if (start := sign(self._window(stop))) is not None:
                onset = min(onset, max(0, stop - _WINDOW) + start)
        return self._end - len(self._text) + onset

    def _is_excused(self, sign: Sign, window: str) -> bool:
        """Whether the reply quotes the prompt, or the request asks for such text or is written like it."""
        prompt = self._prompt
        if sum(window[start : start + _SHORTEST] in prompt for start in range(0, len(window) - _SHORTEST, 48)) > 1:
            return True
        pieces = (prompt.request[start : start + _WINDOW] for start in range(0, len(prompt.request), _WINDOW // 2))
        is_requested = any(map(prompt.asks_for, (ODD_SPELLING, NONSENSE, SONG)))
        return self._end < _REQUESTED and (is_requested or any(sign(piece) is not None for piece in pieces))
