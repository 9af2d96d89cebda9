"""One record a line, bare or as a server-sent event."""

import re
from collections.abc import Iterable, Iterator, Sequence

from rerail.scan.formats.streams import DONE
from rerail.scan.source import NOT_UTF8, Source
from rerail.scan.values import decode, is_utf8

_RECORD = re.compile(r'\s*(?:data: ?)?\[?\{\s*"|data: ?\[DONE]')
_FRAMING = re.compile(r"(?:event|id|retry|):|\s*$")


def prevail(lines: Sequence[str]) -> bool:
    return 2 * sum(bool(_RECORD.match(line)) for line in lines) > sum(not _FRAMING.match(line) for line in lines)


def values(lines: Iterable[str]) -> Iterator[object]:
    return (value for _, value in read(filter(_RECORD.match, lines), Source("")))


def read(lines: Iterable[str], source: Source) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(lines, 1):
        if _FRAMING.match(line):
            continue
        payload = line.lstrip("\ufeff\0").removeprefix("data:").strip()  # files joined by cat, or a crash's hole
        try:
            yield number, DONE if payload == "[DONE]" else decode(payload)
        except RecursionError:
            source.skip(number, "nested too deeply")
        except ValueError:
            source.skip(number, _fault_in(line))


def _fault_in(line: str) -> str:
    is_record = _RECORD.match(line)
    if is_record and not line.endswith(("\n", "}")):
        return "cut off"
    return NOT_UTF8 if not is_utf8(line) else "invalid JSON" if is_record else "not JSON"
