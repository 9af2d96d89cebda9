"""Plain text: the whole file is one reply."""

from collections.abc import Iterator

from rerail.tools.logs.reply import Passage, Reply
from rerail.tools.logs.source import NOT_UTF8, Source
from rerail.tools.logs.values import is_utf8


def read(text: str, source: Source) -> Iterator[tuple[int, object]]:
    if "\0" in text or not is_utf8(text):
        source.skip(1, NOT_UTF8)
        return
    source.formats.append("plain text")
    yield 1, Reply(1, [Passage("content", text, 1, verbatim=True)])
