"""How a file is cut into records. Its opening decides, and its name counts only when nothing else does."""

import io
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

from rerail.tools.logs.errors import Unreadable
from rerail.tools.logs.files import File
from rerail.tools.logs.formats import is_known
from rerail.tools.logs.formats.flat import Fields
from rerail.tools.logs.layouts import document, engine_log, json_lines, parquet, plain, table
from rerail.tools.logs.source import Source

MAX_RECORD = 2**28  # characters in a line, or in a file that is read whole
_OPENING = 2**18
_TOO_LONG = f"over {MAX_RECORD >> 20} MB. Write it as JSON lines, one record a line, which can be of any size."


def records_of(file: File, stream: io.BufferedReader, source: Source, fields: Fields) -> Iterator[tuple[int, object]]:
    """Each with its line. A record is a `JsonLine`, decoded JSON, a row as a dict, or a finished `Reply`."""
    if stream.peek(4).startswith(b"PAR1"):
        return parquet.read(file, source)
    # Bad bytes become lone surrogates, so that they spoil one record and not the rest.
    lines = _lines(io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape"), source)
    opening = _opening(lines)
    lines = chain(opening, lines)
    filled = [line for line in opening if line.strip()]
    if not filled:
        return iter(())
    if document.begins(filled):
        return document.read(_whole(lines), source)
    if json_lines.prevail(filled):
        return json_lines.read(lines, source)
    if header := table.header_in(opening, fields, expected=file.suffix in (".csv", ".tsv")):
        return table.read(lines, header, source)
    if engine_log.prevails(filled):
        return engine_log.read(lines, source)
    if file.suffix in (".json", ".jsonl", ".ndjson") or any(map(is_known, json_lines.values(filled))):
        return json_lines.read(lines, source)
    if not file.named and file.suffix not in ("", ".txt", ".md", ".out"):
        raise Unreadable("It is in no known format. To scan it as one plain reply, name the file itself.")
    return plain.read(_whole(lines), source)


def _lines(text: TextIO, source: Source) -> Iterator[str]:
    number = 0
    try:
        while line := text.readline(MAX_RECORD):
            if len(line) == MAX_RECORD:
                raise Unreadable(f"It has a line of {_TOO_LONG}")
            number += 1
            yield line
    except EOFError:
        source.skip(number + 1, "the compressed data is cut off here")


def _opening(lines: Iterator[str]) -> list[str]:
    opening, size = [], 0
    for line in lines:
        opening.append(line)
        size += len(line)
        if size > _OPENING and len(opening) > 2:
            break
    return opening


def _whole(lines: Iterator[str]) -> str:
    text = io.StringIO()
    for line in lines:
        text.write(line)
        if text.tell() > MAX_RECORD:
            raise Unreadable(f"It is one document of {_TOO_LONG}")
    return text.getvalue()
