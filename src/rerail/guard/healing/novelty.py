"""A quick doubt about the newest text, for holding it back until the detector has had enough of it to judge."""

import unicodedata
from functools import cache

REPEAT = 12  # characters at the end of the text that are looked for earlier in it
_LONG_REPEAT = 24  # after a repeat of this length, as many new characters must come before it is forgotten
_WINDOW = 3000
_LONGEST_DOUBT = 1000  # characters; by then the detector suspects whatever it is going to
_USUAL_SCRIPTS = 1  # besides Latin
_SCRIPT_DOUBT = 300  # characters, which is more than the detector's stride
_EAST_ASIAN = ("CJK", "HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "HANGUL", "IDEOGRAPHIC", "FULLWIDTH", "HALFWIDTH")


class Novelty:
    """Text is plainly new unless it repeats earlier text, or brings yet another script."""

    def __init__(self) -> None:
        self._recent = ""
        self._length = 0
        self._scripts: set[str] = set()
        self._doubt_from = self._doubt_until = 0

    def feed(self, delta: str) -> int:
        """Reads the next piece, and returns the index up to which the text is plainly new."""
        self._recent = recent = self._recent[-_WINDOW:] + delta
        start, self._length = self._length, self._length + len(delta)
        length = self._length
        if delta and recent.find(recent[-REPEAT:], 0, -1) >= 0:
            is_long = recent.find(recent[-_LONG_REPEAT:], 0, -1) >= 0
            self._doubt(start, length + (2 * _LONG_REPEAT if is_long else 1))
        if not delta.isascii() and (scripts := set(map(_script, delta)) - self._scripts - {"LATIN"}):
            self._scripts |= scripts
            if len(self._scripts) > _USUAL_SCRIPTS:
                self._doubt(start, length + _SCRIPT_DOUBT)
        return length if length >= self._doubt_until else max(self._doubt_from, length - _LONGEST_DOUBT)

    def _doubt(self, start: int, until: int) -> None:
        if start >= self._doubt_until:
            self._doubt_from = start - 2 * REPEAT  # the repeat, and the word in which it began
        self._doubt_until = max(self._doubt_until, until)


@cache
def _script(character: str) -> str:
    """Marks and symbols count as Latin, and so do the Greek letters of mathematics."""
    name = unicodedata.name(character, "").partition(" ")[0]
    if not character.isalpha() or name in ("GREEK", "MATHEMATICAL", "MODIFIER", "MICRO", "DOUBLE-STRUCK"):
        return "LATIN"
    return "CJK" if name in _EAST_ASIAN else name
