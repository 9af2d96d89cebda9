"""Cuts a file into records. Its opening decides how, and its name counts only when nothing else does.

JSON lines, CSV, Parquet and server logs are streamed. A line, a JSON document or a plain text is held in memory. In a
folder, only `.txt`, `.md`, `.out` and files with no suffix are taken for plain text. A gzip file that is cut off loses
its last block too, which `zcat FILE | rerail scan` can still read.
"""

import io
import re
from collections.abc import Callable, Iterator
from itertools import chain

from rerail.tools.logs.files import File
from rerail.tools.logs.formats import is_known
from rerail.tools.logs.formats.flat import Fields
from rerail.tools.logs.layouts import aider, archive, colibri, document, engine_log, json_lines, parquet, table
from rerail.tools.logs.reply import Passage, Reply
from rerail.tools.logs.source import FILE_NOT_UTF8, Source, Unreadable
from rerail.tools.logs.values import is_utf8

MAX_RECORD = 2**28  # characters in a line, or in a file that is read whole
_OPENING = 2**18
_TOO_LONG = f"over {MAX_RECORD >> 20} MB. Write it as JSON lines, one record a line, which can be of any size."
_UTF16 = re.compile("^\udcff\udcfe|^\udcfe\udcff|(?:\0{1,3}[^\0]){3}")  # or UTF-32: a BOM, or zeros between letters


def records_of(
    file: File, source: Source, fields: Fields, advance: Callable[[int], None], *, text_is_a_list: bool = False
) -> Iterator[tuple[int, object]]:
    """Gives each record with its line: a `JsonLine`, decoded JSON, a row as a dict, or a finished `Reply`.

    Plain text is one reply, or with `text_is_a_list` one string a line. Raises `Unreadable`.
    """
    lines = lines_of(file, source, advance)
    opening = opening_of(lines)
    lines = chain(opening, lines)
    filled = [line for line in opening if line.strip()]
    if not filled:
        return iter(())
    if opening[0].startswith("PAR1"):
        return parquet.read(file, source)
    if opening[0].startswith("PK\3\4"):
        return archive.read(file, source, MAX_RECORD)
    refuse_utf16(filled)
    if aider.begins(filled):
        return aider.read(lines, filled, source)
    if colibri.begins(filled):
        return colibri.read(lines, source)
    if document.begins(filled):
        return document.read(_whole(lines), source)
    if json_lines.prevail(filled):
        return json_lines.read(lines, source)
    if file.suffix == ".json" and document.follows_a_title(filled):
        return document.read(_whole(lines).replace(filled[0], "\n", 1), source)
    header = table.header_in(opening, fields, expected=file.suffix in (".csv", ".tsv"))
    if text_is_a_list and not (header and fields.are_in(header.names)):  # its lines may have commas, or times
        return ((number, _as_text(line.strip().rstrip("\0"))) for number, line in enumerate(lines, 1) if line.strip())
    if header:
        return table.read(lines, header, source)
    if engine_log.prevails(filled):
        return engine_log.read(lines, source)
    if file.suffix in (".json", ".jsonl", ".ndjson") or any(map(is_known, json_lines.values(filled))):
        return json_lines.read(lines, source)
    if not file.named and file.suffix not in ("", ".txt", ".md", ".out"):
        raise Unreadable("It is in no known format. To scan it as one plain reply, name the file itself.")
    reply = Reply(1, [Passage("content", _as_text(_whole(lines)), 1, verbatim=True)])
    source.formats.append("plain text")
    return iter([(1, reply)])


def refuse_utf16(lines: list[str]) -> None:
    if _UTF16.search("".join(line[:100] for line in lines[:2])):
        raise Unreadable(FILE_NOT_UTF8)


def lines_of(file: File, source: Source, advance: Callable[[int], None], *, exact: bool = False) -> Iterator[str]:
    """Reads the lines. Bad bytes become lone surrogates, so that they spoil one record and not the rest.

    With `exact`, a BOM and the ends of lines stay as they are.
    """
    encoding, newline = ("utf-8", "") if exact else ("utf-8-sig", None)
    count, line = 0, ""
    try:
        with file.opened(advance) as stream:
            text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline=newline)
            while 0 < len(line := text.readline(MAX_RECORD)) < MAX_RECORD:
                count += 1
                yield line
    except EOFError:
        source.skip(count + 1, "the compressed data is cut off here")
    except Exception as error:  # the system and each decompressor have errors of their own
        raise Unreadable(f"Reading it failed: {getattr(error, 'strerror', None) or error}.") from error
    if len(line) == MAX_RECORD:
        raise Unreadable(f"It has a line of {_TOO_LONG}")


def opening_of(lines: Iterator[str]) -> list[str]:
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


def _as_text(text: str) -> str:
    if "\0" in text or not is_utf8(text):
        raise Unreadable(FILE_NOT_UTF8)
    return text
