"""Garble: text that is neither language nor code. The model scores windows, and their evidence adds up."""

from rerail.detection.escapes import unescape
from rerail.detection.finding import Finding, excerpt
from rerail.detection.garble.features import WINDOW
from rerail.detection.garble.model import load
from rerail.detection.prompt import Prompt

_SHORTEST = 96  # a shorter text tells too little
_KEPT = 4096

# Evidence is the score of a window times the share of it that is new text, so it does not depend on the stride.
_SURE = 8.0  # no window counts for more, so that one odd paragraph cannot confirm
_NEEDED = 11.0
_WHEN_ENDED = 0.65


class Garble:
    def __init__(self, prompt: Prompt, patience: float) -> None:
        self.suspect_from: int | None = None
        self._prompt, self._patience = prompt, patience
        self._score = load().score
        self._text = ""
        self._end = 0
        self._evidence = 0.0

    def step(self, chunk: str) -> Finding | None:
        self._text = self._text[-_KEPT:] + chunk
        self._end += len(chunk)
        window = self._window(len(self._text))
        if len(window) < _SHORTEST:
            return None
        score = self._score(window)
        if self.suspect_from is None:
            if score <= 0 or self._is_excused(window):
                return None
            self.suspect_from = max(0, self._end - WINDOW - 64)
            self._evidence = min(score, _SURE) * len(window) / WINDOW
        else:
            self._evidence += min(score - 1, _SURE) * len(chunk) / WINDOW
            if self._evidence <= 0:
                self.suspect_from = None
        return self._confirm(1)

    def finish(self, *, truncated: bool) -> Finding | None:
        return self._confirm(_WHEN_ENDED)

    def _window(self, stop: int) -> str:
        """The text before `stop`, reaching further back where JSON spends six characters on one."""
        window = self._text[max(0, stop - WINDOW) : stop]
        if "\\" not in window:
            return window
        reach = 6 * WINDOW if "\\u" in window else WINDOW + 48
        return unescape(self._text[max(0, stop - reach) : stop])[-WINDOW:]

    def _is_excused(self, window: str) -> bool:
        pieces = (window[start : start + 32] for start in range(0, len(window) - 31, 40))
        return self._prompt.wants_nonsense or sum(piece in self._prompt for piece in pieces) > 1

    def _confirm(self, share: float) -> Finding | None:
        if self.suspect_from is None or self._evidence < _NEEDED * self._patience * share:
            return None
        if self._is_excused(self._window(len(self._text))):
            self.suspect_from = None
            return None
        base = self._end - len(self._text)
        start = self._find_onset(max(0, self.suspect_from - base))
        return Finding("garble", base + start, self._end, f"neither language nor code: {excerpt(self._text[-80:])}")

    def _find_onset(self, earliest: int) -> int:
        """Slide a window along until it tips, which it does when about half of it is garble."""
        text = self._text
        for stop in range(earliest + WINDOW // 2, len(text), 16):
            if stop >= WINDOW and self._score(self._window(stop)) > 0:
                onset = 0 if stop < WINDOW + 16 and not earliest and self._score(text[:_SHORTEST]) > 0 else stop - 144
                return max(earliest, text.rfind(" ", max(0, onset - 16), onset + 1), onset - 16)
        return earliest
