"""Tells the host program what happened to a reply. A failure in that costs no reply."""

import contextlib
import logging
from collections.abc import Callable, Iterator

from rerail.guard.healing.failure import Incident

OnIncident = Callable[[Incident], object]

log = logging.getLogger("rerail")


@contextlib.contextmanager
def logged_if_it_fails(what: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("%s failed.", what)
