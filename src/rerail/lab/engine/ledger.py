"""A second record of each page's owners, kept apart from the allocator that it checks."""

import logging
from collections import defaultdict, deque
from enum import Enum

_REMEMBERED = 8  # events of a page


class Event(Enum):
    GIVEN = "given to"
    SHARED = "shared with"
    RELEASED = "released by"
    EVICTED = "evicted"


class Ledger:
    def __init__(self) -> None:
        self.violation: str | None = None  # the first, since the rest may follow from it
        self._readers: defaultdict[int, set[str]] = defaultdict(set)
        self._history: defaultdict[int, deque[str]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))

    def note(self, page: int, event: Event, request: str) -> None:
        readers, history = self._readers[page], self._history[page]
        history.append(f"{event.value} {request}".strip())
        if event is Event.RELEASED:
            readers.discard(request)
        elif event is Event.GIVEN and readers and not self.violation:
            self.violation = (
                f"Slot violation: page {page} was given to {request} while {', '.join(sorted(readers))} still read it. "
                f"Its history: {'; '.join(history)}."
            )
            logging.getLogger("rerail").error("%s", self.violation)
        if event in (Event.GIVEN, Event.SHARED):
            readers.add(request)
