"""A second record of each page's owners, kept apart from the allocator that it checks."""

import logging
from collections import defaultdict, deque
from typing import Literal

Event = Literal["given to", "shared with", "released by", "evicted"]

_REMEMBERED = 8  # events of a page


class Ledger:
    def __init__(self) -> None:
        self.violation: str | None = None  # the first, since the rest may follow from it
        self._readers: defaultdict[int, set[str]] = defaultdict(set)
        self._history: defaultdict[int, deque[str]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))

    def note(self, page: int, event: Event, request: str) -> None:
        readers, history = self._readers[page], self._history[page]
        history.append(f"{event} {request}".strip())
        if event == "released by":
            readers.discard(request)
        elif event == "given to" and readers and not self.violation:
            self.violation = (
                f"Slot violation: page {page} was given to {request} while {', '.join(sorted(readers))} still read it. "
                f"Its history: {'; '.join(history)}."
            )
            logging.getLogger("rerail").error("%s", self.violation)
        if event in ("given to", "shared with"):
            readers.add(request)
