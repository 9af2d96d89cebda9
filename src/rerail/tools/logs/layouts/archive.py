"""Inspect's `.eval` log, a ZIP archive with a JSON file for each sample. A sample's number stands for its line."""

import sys
from collections.abc import Iterator

from rerail.tools.logs.files import File
from rerail.tools.logs.source import Source, Unreadable
from rerail.tools.logs.values import decode

if sys.version_info >= (3, 14):
    from zipfile import BadZipFile, ZipFile
else:  # Inspect compresses with Zstandard
    from backports.zstd.zipfile import BadZipFile, ZipFile


def read(file: File, source: Source, largest: int) -> Iterator[tuple[int, object]]:
    if not file.size:
        raise Unreadable("An archive cannot be read from a pipe. Give its path.")
    try:
        archive = ZipFile(file.path)
    except (BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise Unreadable(f"It is a damaged ZIP archive ({error}).") from None
    with archive:
        samples = {info.filename: info for info in archive.infolist() if info.filename.startswith("samples/")}
        if not samples:
            raise Unreadable("It is a ZIP archive with no samples of Inspect. Unpack it, or save a workbook as CSV.")
        for number, info in enumerate((info for info in samples.values() if not info.is_dir()), 1):
            if info.file_size > largest:
                source.skip(number, f"over {largest >> 20} MB")
                continue
            try:
                sample = decode(archive.read(info).decode())
            except Exception:  # each decompressor has errors of its own
                source.skip(number, "damaged")
            else:
                yield number, sample
