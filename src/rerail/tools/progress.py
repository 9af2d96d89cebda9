"""Progress on standard error: a live line on a terminal, and elsewhere a few plain lines for a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic

from rich.console import Console
from rich.progress import DownloadColumn, MofNCompleteColumn, Progress, ProgressColumn, TransferSpeedColumn

Advance = Callable[[int], None]  # takes how many more steps or bytes are done


def _bar(*columns: ProgressColumn) -> Progress:
    console = Console(stderr=True, highlight=False)
    return Progress(
        *Progress.get_default_columns(), *columns, console=console, transient=True, disable=not console.is_terminal
    )


@contextmanager
def progress(doing: str, total: int, done: int = 0) -> Iterator[Advance]:
    """Counts steps. Outside a terminal, each tenth of them gets one line."""
    with _bar(MofNCompleteColumn()) as bar:
        task = bar.add_task(doing, total=total, completed=done)

        def advance(steps: int) -> None:
            nonlocal done
            before, done = done, done + steps
            bar.advance(task, steps)
            if bar.disable and total and done * 10 // total > before * 10 // total:
                bar.console.out(f"{doing}: {done:,} of {total:,}")

        yield advance


@contextmanager
def progress_in_bytes(total: int) -> Iterator[Advance]:
    """Counts the bytes read, on a terminal only. A total of 0 is unknown, as a pipe's is."""
    with _bar(DownloadColumn(), TransferSpeedColumn()) as bar:
        yield partial(bar.advance, bar.add_task("Reading", total=total or None))


@contextmanager
def progress_in_time(seconds: float) -> Iterator[Callable[[str, int], None]]:
    """Gives a function that takes the current stage and the replies so far. Outside a terminal, a stage gets a line."""
    console, began, last = Console(stderr=True, highlight=False), monotonic(), ""
    with console.status("") as status:

        def show(stage: str, replies: int) -> None:
            nonlocal last
            line = f"{stage} ({replies:,} replies, {monotonic() - began:.0f} of {seconds:g} s)"
            status.update(line)
            if stage != last and not console.is_terminal:
                console.out(line)
            last = stage

        yield show
