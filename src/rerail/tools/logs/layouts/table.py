"""CSV, with any of the usual delimiters and with titles above the header.

A row whose quote is not closed within 16 MB costs only its first line. Blank rows and repeated headers are ignored.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from rerail.tools.logs.formats.flat import Fields
from rerail.tools.logs.source import NOT_UTF8, Source
from rerail.tools.logs.values import is_utf8

MAX_ROW = 2**24  # characters that a row takes from further lines, in search of its closing quote
_DELIMITERS = ",;\t|"
_TITLE_LINES = 20
_NAME = re.compile(r"[^\W\d][\w./()#%-]*(?: [\w./()#%-]+){0,3}")
csv.field_size_limit(2**28)


class Header(NamedTuple):
    line: int
    delimiter: str
    spaced: bool  # a space follows each delimiter
    names: list[str]

    def rows(self, lines: Iterable[str], *, strict: bool = False) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.spaced, strict=strict)


class Row(NamedTuple):
    line: int
    lines: list[str]
    cells: dict[str, str | None] | None = None  # by column; None for titles, a header, a blank row or a broken one
    problem: str = ""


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
    named = (row for row in headers if fields.are_in(row.names))
    unnamed = (row for row in headers if expected or (row.line == 1 and not row.spaced))  # to say what it has
    return next(named, None) or next(unnamed, None)


def _names(line: str, delimiter: str) -> list[str]:
    return [name.strip() for name in next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))]


def _heads_a_table(row: Header, opening: Sequence[str]) -> bool:
    names = list(filter(None, row.names))
    if len(set(names)) < max(2, len(names)) or not all(map(_NAME.fullmatch, names)):
        return False
    widths = [len(cells) for cells in islice(filter(None, row.rows(opening[row.line :])), 9)]
    return 2 * widths.count(len(row.names)) > len(widths)


def read(lines: Iterator[str], header: Header, source: Source) -> Iterator[tuple[int, object]]:
    source.formats.append("CSV")
    for row in rows(lines, header):
        if row.cells:
            yield row.line, row.cells
        elif row.problem:
            for number in range(row.line, row.line + len(row.lines)):  # a stray quote may have joined several rows
                source.skip(number, row.problem)


def rows(lines: Iterator[str], header: Header) -> Iterator[Row]:
    """Gives every line in exactly one row."""
    yield Row(1, list(islice(lines, header.line)))
    width = max((at for at, name in enumerate(header.names, 1) if name), default=0)
    for row, cells in _split(lines, header):
        if not any(map(str.strip, cells)) or [cell.strip() for cell in cells] == header.names:
            yield row
        elif not is_utf8(",".join(cells)):
            yield row._replace(problem=NOT_UTF8)
        elif len(cells) < width or any(cells[len(header.names) :]):
            yield row._replace(problem=f"{len(cells)} cells under {width} columns")
        else:
            yield row._replace(cells={name: cell or None for name, cell in zip(header.names, cells, strict=False)})


def _split(lines: Iterator[str], header: Header) -> Iterator[tuple[Row, list[str]]]:
    """Gives each row, with its cells apart.

    A quote that is not closed takes the lines below it. The row then costs only its first line, and the others are read
    again. No line is read a third time, which keeps the work linear.
    """
    again: deque[str] = deque()
    taken: list[str] = []

    def lines_of_a_row() -> Iterator[str]:
        size = 0
        while size < MAX_ROW and (line := again.popleft() if again else next(lines, "")):
            taken.append(line)
            size += len(line)
            yield line

    first, read_twice_until = header.line + 1, 0
    while True:
        try:
            if (cells := next(header.rows(lines_of_a_row(), strict=True), None)) is None:
                return
            yield Row(first, taken.copy()), cells
        except csv.Error as error:
            if first >= read_twice_until:
                read_twice_until = first + len(taken) - 1
                again.extend(taken[1:])
                del taken[1:]
            yield Row(first, taken.copy(), problem=f"broken quoting ({error})"), []
        first += len(taken)
        taken.clear()
