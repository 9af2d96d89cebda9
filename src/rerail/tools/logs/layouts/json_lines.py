"""One record a line, bare or as a server-sent event."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rerail.tools.logs.formats.streams import DONE
from rerail.tools.logs.source import NOT_UTF8, TOO_DEEP, Source
from rerail.tools.logs.values import decode, is_utf8

_RECORD = re.compile(r'\s*(?:data: ?)?\[?\{\s*"|data: ?\[DONE]')
_FRAMING = re.compile(r"(?:event|id|retry|):|\s*$")


def prevail(lines: Sequence[str]) -> bool:
    return 2 * sum(bool(_RECORD.match(line)) for line in lines) > sum(not _FRAMING.match(line) for line in lines)


class JsonLine(NamedTuple):
    """A line that is not yet decoded, since that may be left to a worker."""

    source: str
    text: str


def decoded(records: Iterable[tuple[int, object]], source: Source) -> Iterator[tuple[int, object]]:
    """Decodes each `JsonLine` among the records, and skips those that are broken."""
    for number, record in records:
        if not isinstance(record, JsonLine):
            yield number, record
            continue
        payload = record.text.lstrip("\ufeff\0").removeprefix("data:").strip()  # files joined by cat, or a crash's hole
        try:
            yield number, DONE if payload == "[DONE]" else decode(payload)
        except RecursionError:
            source.skip(number, TOO_DEEP)
        except ValueError:
            source.skip(number, _fault_in(record.text))


def values(lines: Iterable[str]) -> Iterator[object]:
    """Decodes the lines that look like records, and passes over the others."""
    unreported = Source("")
    return (value for _, value in decoded(read(filter(_RECORD.match, lines), unreported), unreported))


def read(lines: Iterable[str], source: Source) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(lines, 1):
        if not _FRAMING.match(line):
            yield number, JsonLine(source.name, line)


def _fault_in(line: str) -> str:
    is_record = _RECORD.match(line)
    if is_record and not line.endswith(("\n", "}")):
        return "cut off"
    return NOT_UTF8 if not is_utf8(line) else "invalid JSON" if is_record else "not JSON"
