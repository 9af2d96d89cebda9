"""JSON that is not one record a line: an array, or indented objects one after another."""

import json
import re
from collections.abc import Iterator, Sequence

from rerail.tools.logs.source import NOT_UTF8, TOO_DEEP, Source, Unreadable
from rerail.tools.logs.values import is_utf8, whole_characters

_BEGINNING = re.compile(r'\s*(?:\[\s*(?:\[\s*)?\{\s*"|\[\s*\[?\s*\{?\s*$|\{\s*$)')
_HANGING = re.compile(r'\s*\{\s*".*[,\[{]\n\s+["{\[]')
_VALUE = re.compile(r"[^\s,\]]")
_FIRST_KEY = re.compile(r'\{\s*"\w+"')
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_MOST_BROKEN = 100  # each costs a pass over the text
_decode = json.JSONDecoder().raw_decode


def begins(lines: Sequence[str]) -> bool:
    if len(lines) > 1 and lines[0].rstrip().endswith("]"):  # an array a line
        return False
    return bool(_BEGINNING.match(lines[0]) or _HANGING.match("".join(lines[:2])))


def follows_a_title(lines: Sequence[str]) -> bool:
    return len(lines) > 1 and '"' not in lines[0] and begins(lines[1:])


def read(text: str, source: Source) -> Iterator[tuple[int, object]]:
    """Reads an array element by element, so that each has its line and a broken one spares the others."""
    end = opening.end() if (opening := re.match(r"\s*\[", text)) else 0
    line, counted = 1, 0
    while value_start := _VALUE.search(text, end):
        start = value_start.start()
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = _decode(text, start)
        except (ValueError, RecursionError) as error:
            source.skip(line, TOO_DEEP if isinstance(error, RecursionError) else "invalid JSON")
            if source.skipped > _MOST_BROKEN:
                raise Unreadable(f"Over {_MOST_BROKEN} elements are broken, so reading ended at line {line}.") from None
            end = _next_sibling(text, start)
            continue
        if is_utf8(raw := text[start:end]):
            yield line, whole_characters(value) if _ESCAPED_SURROGATE.search(raw) else value
        else:
            source.skip(line, NOT_UTF8)
    if opening and not source.skipped and "]" not in text[end:]:
        source.skip(line + text.count("\n", counted), "cut off")


def _next_sibling(text: str, start: int) -> int:
    """Finds the next object that is as deeply indented or, in an array on one line, that has the same first key."""
    indent = text[text.rfind("\n", 0, start) + 1 : start]
    first_key = _FIRST_KEY.match(text, start)
    opening = f"\n{indent}{{" if not indent.strip() else first_key[0] if first_key else '{"'
    found = text.find(opening, start + 1)
    return found if found >= 0 else len(text)
