"""Finding logs and opening them."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from xopen import xopen

from rerail.tools.errors import ToolError

STDIN = Path("-")
COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


@dataclass(frozen=True)
class File:
    path: Path
    named: bool = True  # by the user, and not just met in a folder

    @property
    def name(self) -> str:
        return "<stdin>" if self.path == STDIN else str(self.path)

    @property
    def suffix(self) -> str:
        return Path(self.path.stem if self.path.suffix in COMPRESSED else self.path).suffix.lower()

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path.is_file() else 0

    def is_same(self, other: "File") -> bool:
        return self.path.resolve() == other.path.resolve()

    @contextmanager
    def opened(self, advance: Callable[[int], None]) -> Iterator[BinaryIO]:
        """Opens the file and decompresses it. `advance` is told how many bytes came off the disk."""
        with (
            nullcontext(sys.stdin.buffer) if self.path == STDIN else self.path.open("rb") as stored,
            xopen(io.BufferedReader(_Metered(stored, advance), 2**16), "rb", threads=0) as plain,
        ):
            yield plain


class _Metered(io.RawIOBase):
    """Counts the bytes that are read. It has no name, so that its content alone tells the compression."""

    def __init__(self, stream: BinaryIO, advance: Callable[[int], None]) -> None:
        self._stream, self._advance = stream, advance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        self._advance(len(data))
        return len(data)


def find(paths: Iterable[Path]) -> list[File]:
    """Lists each file once. In a folder, it passes over hidden files and web pages, such as an earlier report."""
    found: dict[Path, File] = {}
    for path in paths:
        if path != STDIN and not path.exists():
            raise ToolError(f"There is no file or folder {path}.")
        for file in _walk(path) if path.is_dir() else [File(path)]:
            found.setdefault(file.path.resolve(), file)
    return list(found.values())


def _may_be_a_log(name: str) -> bool:
    return name == ".aider.chat.history.md" or not (name.startswith(".") or name.endswith(".html"))


def _walk(top: Path) -> Iterator[File]:
    locked: list[OSError] = []
    for folder, folders, names in os.walk(top, onerror=locked.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(folder, name) for name in sorted(names) if _may_be_a_log(name))
        yield from (File(path, named=False) for path in paths if path.is_file())
    yield from (File(Path(error.filename)) for error in locked)  # to be named among the unread
