"""Which experiment is running and how much of the budget is spent, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console


@contextmanager
def progress(seconds: float) -> Iterator[Callable[[str, int], None]]:
    """Gives a function that takes the experiment and the replies so far. Outside a terminal, each gets one line."""
    console, began, last = Console(stderr=True, highlight=False), monotonic(), ""
    with console.status("") as status:

        def show(doing: str, replies: int) -> None:
            nonlocal last
            line = f"{doing} ({replies:,} replies, {monotonic() - began:.0f} of {seconds:g} s)"
            status.update(line)
            if doing != last and not console.is_terminal:
                console.out(line)
            last = doing

        yield show
