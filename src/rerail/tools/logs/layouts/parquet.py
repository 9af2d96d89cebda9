"""Parquet. A row's number stands for its line."""

from collections.abc import Iterator

from rerail.tools.logs.files import File
from rerail.tools.logs.source import Source, Unreadable


def read(file: File, source: Source) -> Iterator[tuple[int, object]]:
    try:
        from pyarrow import ArrowException
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise Unreadable("Parquet needs PyArrow. Install rerail with its extra [parquet].") from None
    if not file.size:
        raise Unreadable("Parquet cannot be read from a pipe. Give its path.")
    source.formats.append("Parquet")
    try:
        with ParquetFile(file.path, buffer_size=2**20, pre_buffer=False) as table:
            batches = table.iter_batches(batch_size=64, use_threads=False)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
    except (ArrowException, OSError, ValueError, OverflowError) as error:  # the last two for cells that Python refuses
        raise Unreadable(f"Reading it failed: {error}.") from error
