"""A progress bar on standard error, if that is a terminal."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

from rerail.tools.scan.files import File
from rerail.tools.scan.reading import Advance


@contextmanager
def progress_through(files: Sequence[File]) -> Iterator[Advance]:
    console = Console(stderr=True)
    columns = "Reading", BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        yield partial(progress.advance, progress.add_task("", total=sum(file.size for file in files) or None))
