"""Writes a file whole or not at all, for its owner's eyes only."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from rerail.tools.errors import ToolError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Gives a file that takes the place of `path` when the block ends well. Until then, the old file stays.

    A new file has mode 600, and an old one keeps its mode. An `OSError` in the block becomes a `ToolError`.
    """
    try:
        is_device_or_pipe = path.exists() and not path.is_file()
        with path.open("wb") if is_device_or_pipe else _draft_of(path.resolve()) as file:
            yield file
    except OSError as error:
        raise ToolError(f"Cannot write {path} ({error.strerror or error}).") from None


@contextmanager
def _draft_of(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not os.access(path, os.W_OK):  # which a rename would not ask
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    descriptor, name = tempfile.mkstemp(prefix=".rerail-", dir=path.parent)
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
