"""One record a line, bare or as a server-sent event."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rerail.tools.logs.formats.streams import DONE
from rerail.tools.logs.source import NOT_UTF8, Source
from rerail.tools.logs.values import decode, is_utf8

_RECORD = re.compile(r'\s*(?:data: ?)?\[?\{\s*"|data: ?\[DONE]')
_FRAMING = re.compile(r"(?:event|id|retry|):|\s*$")


def prevail(lines: Sequence[str]) -> bool:
    return 2 * sum(bool(_RECORD.match(line)) for line in lines) > sum(not _FRAMING.match(line) for line in lines)


class JsonLine(NamedTuple):
    """Not yet decoded, since that may be left to a worker."""

    source: str
    number: int
    text: str

    def decoded(self, source: Source) -> Iterator[tuple[int, object]]:
        payload = self.text.lstrip("\ufeff\0").removeprefix("data:").strip()  # files joined by cat, or a crash's hole
        try:
            yield self.number, DONE if payload == "[DONE]" else decode(payload)
        except RecursionError:
            source.skip(self.number, "nested too deeply")
        except ValueError:
            source.skip(self.number, _fault_in(self.text))


def values(lines: Iterable[str]) -> Iterator[object]:
    return (value for line in lines if _RECORD.match(line) for _, value in JsonLine("", 0, line).decoded(Source("")))


def read(lines: Iterable[str], source: Source) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(lines, 1):
        if not _FRAMING.match(line):
            yield number, JsonLine(source.name, number, line)


def _fault_in(line: str) -> str:
    is_record = _RECORD.match(line)
    if is_record and not line.endswith(("\n", "}")):
        return "cut off"
    return NOT_UTF8 if not is_utf8(line) else "invalid JSON" if is_record else "not JSON"
