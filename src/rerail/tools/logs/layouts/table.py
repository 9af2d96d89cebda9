"""CSV, with any of the usual delimiters and with titles above the header."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from rerail.tools.logs.formats.flat import Fields
from rerail.tools.logs.source import NOT_UTF8, Source
from rerail.tools.logs.values import is_utf8

if TYPE_CHECKING:
    from _csv import Reader

_DELIMITERS = ",;\t|"
_TITLE_LINES = 20
_NAME = re.compile(r"[^\W\d][\w./()#%-]*(?: [\w./()#%-]+){0,3}")
csv.field_size_limit(2**28)


class Header(NamedTuple):
    line: int
    delimiter: str
    spaced: bool  # a space follows each delimiter
    names: list[str]

    def rows(self, lines: Iterable[str], *, strict: bool = False) -> "Reader":
        below = islice(lines, self.line, None)
        return csv.reader(below, delimiter=self.delimiter, skipinitialspace=self.spaced, strict=strict)


def header_in(opening: Sequence[str], fields: Fields, *, expected: bool) -> Header | None:
    """The first row that names a column of replies. Unless a table is `expected`, the rows below must bear it out."""
    rows = [
        Header(number, delimiter, f"{delimiter} " in line, _names(line, delimiter))
        for number, line in enumerate(opening[:_TITLE_LINES], 1)
        for delimiter in _DELIMITERS
        if line.strip() and not line.startswith("|")  # a reply's table, in Markdown
    ]
    headers = [row for row in rows if expected or _heads_a_table(row, opening)]
    headers.sort(key=lambda row: sum(map(bool, row.names)) < 2)  # a lone cell is likelier a title
    named = (row for row in headers if fields.are_in(dict.fromkeys(row.names, "")))
    unnamed = (row for row in headers if expected or (row.line == 1 and not row.spaced))  # to say what it has
    return next(named, None) or next(unnamed, None)


def _names(line: str, delimiter: str) -> list[str]:
    return [name.strip() for name in next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))]


def _heads_a_table(row: Header, opening: Sequence[str]) -> bool:
    names = list(filter(None, row.names))
    if len(set(names)) < max(2, len(names)) or not all(map(_NAME.fullmatch, names)):
        return False
    widths = [len(cells) for cells in islice(filter(None, row.rows(opening)), 9)]
    return 2 * widths.count(len(row.names)) > len(widths)


def read(lines: Iterable[str], header: Header, source: Source) -> Iterator[tuple[int, object]]:
    source.formats.append("CSV")
    rows = header.rows(lines, strict=True)
    width = max(at for at, name in enumerate(["-", *header.names]) if name)
    while True:
        line = header.line + rows.line_num + 1
        try:
            cells = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            source.skip(line, f"broken quoting ({error})")
            continue
        if not any(map(str.strip, cells)) or [cell.strip() for cell in cells] == header.names:
            continue
        if not all(map(is_utf8, cells)):
            source.skip(line, NOT_UTF8)
        elif len(cells) < width or any(cells[len(header.names) :]):
            source.skip(line, f"{len(cells)} cells under {width} columns")
        else:
            yield line, {name: cell or None for name, cell in zip(header.names, cells, strict=False)}
