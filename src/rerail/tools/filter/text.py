"""The rows of JSON lines and of CSV. A kept row goes out as the bytes that it came in."""

import csv
import io
import json
from collections import deque
from collections.abc import Iterator
from typing import BinaryIO

from rerail.guard.wire.events import Json
from rerail.tools.filter.judge import FINDINGS, UNREADABLE, Row, Verdict
from rerail.tools.logs.layouts import table
from rerail.tools.logs.layouts.json_lines import JsonLine
from rerail.tools.workers import BATCH, REPLY_OVERHEAD


class TextRows:
    suffixes: tuple[str, ...]

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self._waiting: deque[tuple[Row, str]] = deque()  # for their verdicts, each with its text

    def batches(self) -> Iterator[list[Row]]:
        batch, size = list[Row](), 0
        for row, text in self._rows():
            self._waiting.append((row, text))
            batch.append(row)
            size += len(text) + REPLY_OVERHEAD
            if size >= BATCH:
                yield batch
                batch, size = [], 0
        yield batch

    def write(self, verdicts: Iterator[list[Verdict]], kept: BinaryIO, rejected: BinaryIO) -> None:
        """`verdicts` are those on the batches, in their order."""
        rejected.write(_encoded(self._head_of_rejected()))
        for batch in verdicts:
            for verdict in batch:
                row, text = self._waiting.popleft()
                if verdict.findings:
                    rejected.write(_encoded(self._with_findings(row, text, verdict.findings)))
                else:
                    kept.write(_encoded(text))

    def _rows(self) -> Iterator[tuple[Row, str]]:
        raise NotImplementedError

    def _with_findings(self, row: Row, text: str, findings: list[Json]) -> str:
        raise NotImplementedError

    def _head_of_rejected(self) -> str:
        return ""


class JsonRows(TextRows):
    suffixes = (".jsonl", ".ndjson", ".json")

    def _rows(self) -> Iterator[tuple[Row, str]]:
        for number, line in enumerate(self._lines, 1):
            yield Row(number, JsonLine("", line) if line.lstrip("\ufeff").strip() else None), line

    def _with_findings(self, row: Row, text: str, findings: list[Json]) -> str:
        bare = text.lstrip("\ufeff").strip()
        if bare.startswith("{") and findings[0]["kind"] != UNREADABLE:
            return f'{bare.removesuffix("}")}, "{FINDINGS}": {json.dumps(findings)}}}\n'
        return json.dumps({"row": text, FINDINGS: findings}) + "\n"


class CsvRows(TextRows):
    suffixes = (".csv", ".tsv")

    def __init__(self, lines: Iterator[str], header: table.Header) -> None:
        super().__init__(lines)
        self._header = header

    def _rows(self) -> Iterator[tuple[Row, str]]:
        for row in table.rows(self._lines, self._header):
            yield Row(row.line, row.cells or None, row.problem), "".join(row.lines)

    def _head_of_rejected(self) -> str:
        return self._line_of([*self._header.names, FINDINGS])

    def _with_findings(self, row: Row, text: str, findings: list[Json]) -> str:
        if row.problem:
            findings = [findings[0] | {"row": text}]
        cells = [] if row.problem else next(self._header.rows([text]))
        width = len(self._header.names)
        return self._line_of([*cells[:width], *("" for _ in range(width - len(cells))), json.dumps(findings)])

    def _line_of(self, cells: list[str]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self._header.delimiter).writerow(cells)
        return line.getvalue()


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
