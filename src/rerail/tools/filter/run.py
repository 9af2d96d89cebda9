"""A filter from end to end."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from xopen import xopen

from rerail.guard.wire.events import Json
from rerail.report import counted, printable
from rerail.tools.errors import ToolError
from rerail.tools.filter.judge import UNREADABLE, Verdict, judge_rows
from rerail.tools.filter.text import CsvRows, JsonRows, TextRows
from rerail.tools.logs import layouts
from rerail.tools.logs.files import COMPRESSED, File
from rerail.tools.logs.formats.flat import Fields
from rerail.tools.logs.layouts import document, json_lines, parquet, table
from rerail.tools.logs.source import Source, Unreadable
from rerail.tools.status import Conclusion
from rerail.tools.workers import judged
from rerail.tools.writing import replacing

if TYPE_CHECKING:
    from rerail.tools.filter.parquet import ParquetRows

_LISTED = 20  # findings, and unreadable rows
_SUFFIXES = (*JsonRows.suffixes, *CsvRows.suffixes, ".parquet")


@dataclass
class Totals:
    """What became of the rows. It does not grow with their number."""

    source: Source
    kept: int = 0
    failed: int = 0
    unreadable: int = 0
    bad_examples: int = 0  # kept pairs with a failure on the rejected side
    kinds: Counter[str] = field(default_factory=Counter)
    first_failed: list[Json] = field(default_factory=list)
    first_unreadable: list[Json] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return self.kept + self.failed + self.unreadable

    @property
    def conclusion(self) -> Conclusion:
        doubts = [f"{counted(self.unreadable, 'row')} could not be judged"] if self.unreadable else []
        return Conclusion(self.failed > 0, doubts)

    def add(self, verdict: Verdict) -> None:
        if not verdict.findings:
            self.kept += verdict.is_row
            self.bad_examples += verdict.has_bad_example
            return
        if verdict.findings[0]["kind"] == UNREADABLE:
            self.unreadable += 1
            listed = self.first_unreadable
        else:
            self.failed += 1
            self.kinds.update({finding["kind"] for finding in verdict.findings})
            listed = self.first_failed
        if len(listed) < _LISTED:
            listed.append(verdict.findings[0])


def filter_file(
    file: File,
    keep: Path,
    reject: Path | None,
    fields: Fields,
    advance: Callable[[int], None],
    *,
    sensitivity: str = "normal",
    workers: int | None = None,
    ray: str | None = None,
) -> Totals:
    """Writes the outputs only once the whole file is read, and some row of it could be judged."""
    totals = Totals(Source(file.name))

    def counting(batches: Iterator[list[Verdict]]) -> Iterator[list[Verdict]]:
        for verdicts in batches:
            for verdict in verdicts:
                totals.add(verdict)
            yield verdicts

    try:
        rows = _rows_of(file, totals.source, fields, advance)
        with ExitStack() as stack:
            kept, rejected = (_output(path, rows.suffixes, stack) for path in (keep, reject or Path(os.devnull)))
            work = partial(judge_rows, fields=fields, sensitivity=sensitivity)
            rows.write(counting(judged(work, rows.batches(), workers, ray)), kept, rejected)
            _check_whole(totals)
    except Unreadable as error:
        raise ToolError(printable(f"Nothing was written, since {file.name} cannot be filtered. {error}")) from None
    return totals


def _rows_of(file: File, source: Source, fields: Fields, advance: Callable[[int], None]) -> "TextRows | ParquetRows":
    lines = layouts.lines_of(file, source, advance, exact=True)
    opening = layouts.opening_of(lines)
    plain = [line.lstrip("\ufeff") for line in opening]
    filled = [line for line in plain if line.strip()]
    if not filled:
        raise Unreadable("It has no rows.")
    if filled[0].startswith("PAR1"):
        with parquet.opened(file):  # which says so if PyArrow is missing
            from rerail.tools.filter.parquet import ParquetRows
        return ParquetRows(file, advance)
    layouts.refuse_utf16(filled)
    if document.begins(filled):
        raise Unreadable("It is one JSON document. Write it as JSON lines first, as jq -c '.[]' does with an array.")
    if json_lines.prevail(filled) or file.suffix in JsonRows.suffixes:
        return JsonRows(chain(opening, lines))
    if header := table.header_in(plain, fields, expected=file.suffix in CsvRows.suffixes):
        return CsvRows(chain(opening, lines), header)
    raise Unreadable("It is not JSON lines, CSV or Parquet.")


def _output(path: Path, suffixes: tuple[str, ...], stack: ExitStack) -> BinaryIO:
    is_compressed, suffix = path.suffix in COMPRESSED, File(path).suffix
    if (suffix in _SUFFIXES and suffix not in suffixes) or (is_compressed and ".parquet" in suffixes):
        raise ToolError(f"The rows keep their format, so give {path} a name that ends in {suffixes[0]}.")
    file = stack.enter_context(replacing(path))
    if is_compressed:
        return stack.enter_context(xopen(file, "wb", format=path.suffix[1:], threads=0))
    return file


def _check_whole(totals: Totals) -> None:
    if totals.source.skips:
        raise Unreadable("At line {}, {}.".format(*totals.source.skips[0]))
    if not (totals.kept or totals.failed):
        reasons = ("No row could be judged. Line {line}: {reason}".format(**row) for row in totals.first_unreadable)
        raise Unreadable(next(reasons, "It has no rows."))
