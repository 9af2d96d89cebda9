"""Garble: text that is neither language nor code."""

import re
import unicodedata

from rerail.detection.finding import Finding
from rerail.detection.prompt import Prompt


def _is_salad(text: str) -> bool:
    if len(re.findall(r"[\x00-\x08\x0e-\x1a\ufffd]", text)) > 8:
        return True
    if text.isascii():
        return len(set(text.split())) > 16 and not re.search(r"[.,;:\n>\d]| (the|a|of|and|to|is) ", text)
    scripts = {unicodedata.name(c, "?").split()[0] for c in set(text) if c.isalpha()}
    return len(scripts - {"HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA"}) > 2 and text.count("\n") < 3


class Garble:
    def __init__(self, prompt: Prompt, patience: float) -> None:
        self.suspect_from: int | None = None
        self._patience = patience
        self._text = ""
        self._end = 0

    def step(self, chunk: str) -> Finding | None:
        self._text = (self._text + chunk)[-192:]
        self._end += len(chunk)
        if not _is_salad(self._text):
            self.suspect_from = None
        elif self.suspect_from is None:
            self.suspect_from = self._end - len(self._text)
        elif self._end - self.suspect_from >= 448 * self._patience:
            return Finding("garble", self.suspect_from, self._end, "token salad")
        return None

    def finish(self, *, truncated: bool) -> Finding | None:
        return None
