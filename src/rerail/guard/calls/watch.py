"""Follows a stream for a line that opens a call with no markup, which a detector takes for plain text."""

import re
from collections.abc import Container

_LINE = r"(?:\n|</think>)[ \t]{0,4}"
_OBJECT = r"(?:\[\s{0,16})?\{\s{0,16}"
_FIRST_KEY = r'"(?:type|function)"'
_MAY_OPEN = re.compile(
    rf'{_LINE}(\[[\w.]{{0,64}}|\[\s{{1,16}}|{_OBJECT}(?:"[a-z]{{0,10}}|"name"[\s:]{{0,4}}(?:"[\w.-]{{0,128}})?'
    rf"|{_FIRST_KEY}.{{0,160}})?)\Z",
    re.S,
)
_OPENS = re.compile(
    rf'{_LINE}(\[(?P<listed>[\w.]+)\(|{_OBJECT}(?:"(?:arguments|parameters)"'
    rf'|(?:{_FIRST_KEY}.{{0,60}}?)?"name"[\s:]{{1,4}}"(?P<named>[\w.-]+)"))',
    re.S,
)
_LOOK_BEHIND = len("</think>    ")


class BareCallWatch:
    def __init__(self, tools: Container[str]) -> None:
        self._tools = tools
        self._call_at: int | None = None
        self._tail, self._length = "\n", 0

    def feed(self, delta: str) -> int | None:
        """Returns the index from which the text should be held back, or None."""
        if self._call_at is not None:
            return self._call_at
        tail, self._length = self._tail + delta, self._length + len(delta)
        self._tail = tail[-_LOOK_BEHIND:]
        if "{" not in tail and "[" not in tail:
            return None
        offset = self._length - len(tail)
        for opening in _OPENS.finditer(tail):
            name = opening["listed"] or opening["named"]
            if not name or name in self._tools:
                self._call_at = offset + opening.start(1)
                return self._call_at
        if undecided := _MAY_OPEN.search(tail):
            self._tail = tail[undecided.start() :]
            return offset + undecided.start(1)
        return None
