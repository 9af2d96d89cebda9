"""A place in a stream, from which a rule looks behind and ahead.

A rule that looks past the text so far is interrupted and asked again later. So it is written as if it had
the whole reply, and cannot depend on how the reply was split.
"""

import re

LOOK_BEHIND = 400


class Undecided(Exception):
    """The answer depends on text that has not come yet."""


class Cursor:
    def __init__(self, text: str, start: int, end: int, *, final: bool) -> None:
        self.marker = text[start:end]
        self.before = text[max(0, start - LOOK_BEHIND) : start]
        self.line = self.before.rpartition("\n")[2]
        self.end = end
        self.seen = end
        """How far the rules have had to read."""
        self._text = text
        self._final = final

    def ahead(self, pattern: str, skip: int = 0) -> str:
        """What a bounded pattern matches after the marker.

        The pattern must always match, and must reach the end of the text whenever more text could change it.
        """
        match = re.compile(pattern).match(self._text, self.end + skip)
        assert match is not None
        if match.end() == len(self._text) and not self._final:
            raise Undecided
        self.seen = max(self.seen, min(match.end() + 1, len(self._text)))
        return match[0]

    def ends_reply(self, skip: int = 0) -> bool:
        """Whether only white space is left."""
        return self.end + skip + len(self.ahead(r"\s{0,200}", skip)) == len(self._text)
