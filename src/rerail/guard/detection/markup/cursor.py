"""A marker in a stream, from which a rule looks behind and ahead.

A rule that looks past the text so far is interrupted and asked again later. So it is written as if it had
the whole reply, and cannot depend on how the reply was split.
"""

import re

LOOK_BEHIND = 400


class Undecided(Exception):
    """The answer depends on text that has not come yet."""


class Cursor:
    def __init__(self, match: re.Match[str], base: int, *, final: bool) -> None:
        """`base` is the index in the reply of the first character of the matched string."""
        self._text, self._base, self._final = match.string, base, final
        start, self._end = match.span()
        self.marker = match[0]
        self.before = self._text[max(0, start - LOOK_BEHIND) : start]
        self.line = self.before.rpartition("\n")[2]
        # A line's marker is matched with the newline before it, and a harmony call without its "to".
        self._start = start + 1 if self.marker.startswith("\n") else start
        if self.marker == "=functions.":
            self._start -= len("to")
        self.read_to = base + self._end  # how much of the reply the rules have had to read

    @property
    def span(self) -> tuple[int, int]:
        """The marker's place in the reply."""
        return self._base + self._start, self._base + self._end

    def skip(self, count: int) -> None:
        """Count more characters as part of the marker."""
        self._end += count

    def ahead(self, pattern: str, offset: int = 0) -> str:
        """What a bounded pattern matches after the marker.

        The pattern must always match, and must reach the end of the text whenever more text could change it.
        """
        match = re.compile(pattern).match(self._text, self._end + offset)
        assert match is not None
        if match.end() == len(self._text) and not self._final:
            raise Undecided
        self.read_to = max(self.read_to, self._base + min(match.end() + 1, len(self._text)))
        return match[0]

    def peek(self, offset: int = 0) -> str:
        """One character after the marker; none at the end of the reply."""
        self.ahead("", offset)
        return self._text[self._end + offset : self._end + offset + 1]

    def ends_reply(self, offset: int = 0) -> bool:
        """Whether only white space is left."""
        return not self.peek(offset + len(self.ahead(r"\s{0,200}", offset)))
