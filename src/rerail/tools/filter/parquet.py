"""The rows of Parquet. The kept ones have the schema that they came with."""

import json
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, BinaryIO

import pyarrow
from pyarrow.parquet import ParquetWriter

from rerail.tools.filter.judge import FINDINGS, Row, Verdict
from rerail.tools.logs.files import File
from rerail.tools.logs.layouts.parquet import opened

_BATCH_ROWS = 256
_ROW_GROUP_BYTES = 2**23


class ParquetRows:
    suffixes: tuple[str, ...] = (".parquet",)

    def __init__(self, file: File, advance: Callable[[int], None]) -> None:
        self._file, self._advance = file, advance
        self._waiting: deque[Any] = deque()  # the batches that have no verdicts yet

    def batches(self) -> Iterator[list[Row]]:
        with opened(self._file) as table:
            first = 1
            for batch in table.iter_batches(batch_size=_BATCH_ROWS, use_threads=False):
                self._waiting.append(batch)
                self._advance(self._file.size * len(batch) // table.metadata.num_rows)
                yield [Row(*numbered) for numbered in enumerate(batch.to_pylist(), first)]
                first += len(batch)

    def write(self, verdicts: Iterator[list[Verdict]], kept: BinaryIO, rejected: BinaryIO) -> None:
        """`verdicts` are those on the batches, in their order."""
        with opened(self._file) as table:
            schema = table.schema_arrow
        wider = schema.append(pyarrow.field(FINDINGS, pyarrow.string()))
        with closing(_Writer(kept, schema)) as good, closing(_Writer(rejected, wider)) as bad:
            for of_a_batch in verdicts:
                batch, is_kept = self._waiting.popleft(), [not verdict.findings for verdict in of_a_batch]
                findings = [json.dumps(verdict.findings) for verdict in of_a_batch if verdict.findings]
                good.add(batch.filter(is_kept).columns)
                bad.add([*batch.filter([not keep for keep in is_kept]).columns, pyarrow.array(findings, "string")])


class _Writer:
    """Gathers small batches into row groups of a size that reads well."""

    def __init__(self, file: BinaryIO, schema: Any) -> None:
        self._writer, self._schema = ParquetWriter(file, schema), schema
        self._batches: list[Any] = []
        self._bytes = 0

    def add(self, columns: list[Any]) -> None:
        if batch := pyarrow.RecordBatch.from_arrays(columns, schema=self._schema):
            self._batches.append(batch)
            self._bytes += batch.nbytes
        if self._bytes >= _ROW_GROUP_BYTES:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        if self._batches:
            self._writer.write_table(pyarrow.Table.from_batches(self._batches))
        self._batches, self._bytes = [], 0
