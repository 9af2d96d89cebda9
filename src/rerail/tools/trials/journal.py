"""Results on disk as they come, so that a run can go on after a crash: a header line, then one line a result."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from rerail.guard.wire.events import Json
from rerail.tools.errors import ToolError

Row = TypeVar("Row")


class Journal(Generic[Row]):
    """`kind` and `version` name the format, and `header` says what the results are results of."""

    def __init__(self, path: Path, kind: str, version: int, row: type[Row]) -> None:
        self.path = path
        self.header: Json | None = None
        self.rows: list[Row] = []
        self._mark, self._version, self._whole_bytes = f"rerail_{kind}", version, 0
        try:
            self._read(path.read_bytes() if path.exists() else b"", row)
        except OSError as error:
            raise ToolError(f"Cannot read {path}: {error.strerror}.") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise ToolError(f"{path} is not a saved {kind}, or is damaged ({error}). Name another file.") from None

    def _read(self, data: bytes, row: type[Row]) -> None:
        self._whole_bytes = data.rfind(b"\n") + 1 or len(data)  # a crash may leave half a line
        lines = [line for line in data[: self._whole_bytes].decode("utf-8-sig").split("\n") if line.strip()]
        if not lines:
            return
        self.header = msgspec.json.decode(lines[0], type=dict[str, Any])
        if self._mark not in self.header:
            raise msgspec.DecodeError(f"it does not begin with {self._mark}")
        if self.header.pop(self._mark) != self._version:
            raise ToolError(f"{self.path} was written by another version of rerail. Upgrade, or name another file.")
        self.rows = [msgspec.json.decode(line, type=row) for line in lines[1:]]

    def resume(self, header: Json) -> None:
        """Begins the file, or checks that what it has belongs to the same run."""
        header = msgspec.json.decode(msgspec.json.encode(header))
        if self.header is None:
            self._append({self._mark: self._version} | header)
            self.header = header
        elif changed := [name for name in header if header[name] != self.header.get(name)]:
            raise ToolError(f"{self.path} holds a run with other {', '.join(changed)}. Name another file.")

    def add(self, row: Row) -> None:
        self._append(row)
        self.rows.append(row)

    def _append(self, value: object) -> None:
        try:
            self.path.touch(mode=0o600)
            with self.path.open("ab") as file:
                file.truncate(self._whole_bytes)
                self._whole_bytes += file.write(msgspec.json.encode(value) + b"\n")
        except OSError as error:
            raise ToolError(f"Cannot write {self.path}: {error.strerror}.") from None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other runs away from a journal."""
    lock = path.resolve().with_name(f".{path.resolve().name}.lock")
    try:
        held = FileLock(lock, mode=0o600).acquire(blocking=False)
    except Timeout:
        raise ToolError(f"Another run is writing {path}. Wait for it, or save to another file.") from None
    except OSError as error:
        raise ToolError(f"Cannot write {path}: {error.strerror}.") from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes it itself
                lock.unlink()


def digest(value: object) -> str:
    return sha256(msgspec.json.encode(value)).hexdigest()[:16]


def in_cache(name: str) -> Path:
    """A place for an unfinished run's journal: the user's cache, or a temporary folder if that cannot be written."""
    path = user_cache_path("rerail") / name
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError:
        return Path(tempfile.mkdtemp(), path.name)
    return path
