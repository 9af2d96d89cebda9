"""Progress through a number of steps, on standard error: a bar on a terminal, and else a line at each tenth."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


@contextmanager
def progress(doing: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Gives a function that takes how many more steps are done."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(doing, total=total, completed=done)

        def advance(steps: int) -> None:
            nonlocal done
            before, done = done, done + steps
            bar.advance(task, steps)
            if not console.is_terminal and total and done * 10 // total > before * 10 // total:
                console.out(f"{doing}: {done:,} of {total:,}", highlight=False)

        yield advance
