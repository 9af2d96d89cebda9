"""Garble: text that is neither language nor code. The model scores windows, and their evidence adds up.

A cascade of small trees counts character classes, and clears nearly all healthy windows. For the rest, boosted trees
weigh how scripts mix, and whether words, word pairs and patterns of punctuation occur in healthy replies. Unknown
words alone count for little, so an unknown language passes. Text that is quoted or rearranged from the prompt is
excused. Real words with no punctuation are garble only after 512 characters, after 1,024 if the reply opens with
them, or at a token limit.
"""

import re

from rerail.guard.detection.escapes import unescape
from rerail.guard.detection.finding import Finding, excerpt
from rerail.guard.detection.garble.features import WINDOW, WORD, keys, tokenize
from rerail.guard.detection.garble.model import load
from rerail.guard.detection.prompt import NONSENSE, Prompt

_KEPT = 4096
_REQUESTED_WINDOWS = 32  # of nonsense that the user asks for: about 8,000 characters

# Evidence is the score of a window times the share of it that is new text, so it does not depend on the stride.
# In the tuning half, healthy replies reached 5.4 (a list of unscrambled words) and other healthy text 5.7.
_NEEDED = 9.8
_MAX_SCORE = 7.5  # no window counts for more, so it takes two blatant ones, or three
_STILL_BAD = 3.0  # a burst that is already over is not worth a retry
_ONSET_SHARE = 0.3  # of the last window's score; a little of a blatant salad is enough to pass zero
_WHEN_ENDED = 0.5  # the share that is enough for a text that ends while still suspect

# Real words with no punctuation may be notes, keywords or a clumsy sentence, which end. A run-on does not.
_BARE_WORDS = re.compile(r"(?:[^\W_][a-z\d'%/-]{0,19}[.,:]?\s{1,2}|[A-Z]{2,6}s? )*+")
_RUN_ON, _RUN_ON_FROM_START = 512, 1024  # characters


class Garble:
    def __init__(self, prompt: Prompt, threshold_factor: float) -> None:
        self.suspect_from: int | None = None
        self._prompt, self._threshold_factor = prompt, threshold_factor
        self._model = load()
        self._text = ""
        self._end = 0
        self._evidence = 0.0
        self._requested = 0  # windows

    def step(self, chunk: str) -> Finding | None:
        self._text = self._text[-_KEPT:] + chunk
        self._end += len(chunk)
        window = self._window(len(self._text))
        is_mostly_judged = self.suspect_from is None and len(chunk) < WINDOW // 2
        if is_mostly_judged or len(window) < WINDOW:
            return None
        if self.suspect_from is not None:
            score = self._model.score(window)
            self._evidence += min(score - 1, _MAX_SCORE) * len(chunk) / WINDOW
            if self._evidence <= 0:
                self.suspect_from = None
        elif self._model.is_plainly_healthy(window):
            return None
        elif (score := self._model.score(window)) > 0 and not self._is_excused(window):
            self.suspect_from = max(0, self._end - len(chunk) - WINDOW * 2 // 3)
            self._evidence = min(score, _MAX_SCORE)
        return self._confirm(1, truncated=False) if score > _STILL_BAD else None

    def finish(self, *, truncated: bool) -> Finding | None:
        return self._confirm(_WHEN_ENDED, truncated=truncated)

    def _window(self, stop: int) -> str:
        """The text before `stop`, reaching further back where JSON spends six characters on one."""
        window = self._text[max(0, stop - WINDOW) : stop]
        if "\\" not in window:
            return window
        reach = 6 * WINDOW if "\\u" in window else WINDOW + 48
        return unescape(self._text[max(0, stop - reach) : stop])[-WINDOW:]

    def _is_excused(self, window: str) -> bool:
        """Whether the prompt asks for nonsense, or the reply quotes it or rearranges its words."""
        prompt = self._prompt
        if self._requested < _REQUESTED_WINDOWS and prompt.asks_for(NONSENSE):
            self._requested += 1
            return True
        words = [word for word in window.lower().split() if len(word.encode(errors="replace")) > 2]
        if len(words) > 12 and sum(word in prompt.request for word in words) > 0.85 * len(words):
            return True
        return sum(window[start : start + 32] in prompt for start in (8, 56, 104, 152)) > 1

    def _confirm(self, share: float, *, truncated: bool) -> Finding | None:
        if self.suspect_from is None or self._evidence < _NEEDED * self._threshold_factor * share:
            return None
        if self._is_excused(self._window(len(self._text))):
            self.suspect_from = None
            return None
        if not truncated and self._may_be_notes(self.suspect_from):
            return None
        base = self._end - len(self._text)
        start = self._find_onset(max(0, self.suspect_from - base))
        return Finding("garble", base + start, self._end, f"neither language nor code: {excerpt(self._text[-80:])}")

    def _may_be_notes(self, start: int) -> bool:
        if self._end - start > (_RUN_ON if start else _RUN_ON_FROM_START) * self._threshold_factor:
            return False
        words = self._window(len(self._text)).split()[1:-1]
        if len(words) < 16 or not _BARE_WORDS.fullmatch(" ".join(words) + " "):
            return False
        known = self._model.seen(keys(tokenize(" ".join(words)), WORD))
        return sum(known) > 0.7 * len(known) and sum(map(str.istitle, words)) <= max(1, 0.06 * len(words))

    def _find_onset(self, earliest: int) -> int:
        """Slide a window along until its score passes the bar, which it does when about half of it is garble."""
        text = self._text
        bar = _ONSET_SHARE * max(0, self._model.score(self._window(len(text))))
        for stop in range(max(WINDOW, earliest + WINDOW // 2), len(text), 24):
            if self._model.score(self._window(stop)) > bar:
                onset = stop - WINDOW * 2 // 3 if stop > WINDOW else 0
                return max(earliest, onset - 16, text.rfind(" ", 0, onset + 1))
        return earliest
