"""Parquet. A row's number stands for its line."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rerail.tools.logs.files import File
from rerail.tools.logs.source import Source, Unreadable


def read(file: File, source: Source) -> Iterator[tuple[int, object]]:
    with opened(file) as table:
        source.formats.append("Parquet")
        batches = table.iter_batches(batch_size=64, use_threads=False)
        yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)


@contextmanager
def opened(file: File) -> Iterator[Any]:
    """Gives a `ParquetFile`, and turns the errors of reading it into `Unreadable`."""
    try:
        from pyarrow import ArrowException
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise Unreadable("Parquet needs PyArrow. In a clone of rerail, run: pip install '.[parquet]'") from None
    if not file.size:
        raise Unreadable("Parquet cannot be read from a pipe. Give its path.")
    try:
        with ParquetFile(file.path, buffer_size=2**20, pre_buffer=False) as table:
            yield table
    except (ArrowException, OSError, ValueError, OverflowError) as error:  # the last two for cells that Python refuses
        raise Unreadable(f"Reading it failed: {error}.") from error
