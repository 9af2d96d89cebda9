"""What outlasts a request: the options, what is known of each upstream, and the budget for retries."""

from collections.abc import Callable
from functools import lru_cache

from rerail.guard.budget import RetryBudget
from rerail.guard.engines.upstream import Upstream
from rerail.guard.healing.false_alarms import FalseAlarm
from rerail.guard.options import Options

_MAX_UPSTREAMS = 1024  # a wrapped HTTP client can reach any number


class Guard:
    """The state that the exchanges of one proxy, wrapper or middleware share. Threads may share it too.

    Attributes:
        upstream: Returns what is known of the server with a root URL.
        running: The ids of the guarded exchanges under way.
        false_alarms: What the user has marked as wrong, and the guard lets pass.
        is_sick: Says whether a model is known to fail every request.
    """

    def __init__(self, options: Options, workers: int = 1) -> None:
        self.options = options
        self.budget = RetryBudget(options.retry_share, workers)
        self.upstream = lru_cache(_MAX_UPSTREAMS)(lambda root: Upstream(options.engine))
        self.fallback = Upstream()
        self.running: set[int] = set()
        self.false_alarms: frozenset[FalseAlarm] = frozenset()
        self.is_sick: Callable[[str], bool] = lambda model: False

    def admit(self, exchange: int, now: float) -> None:
        """Counts a guarded request, which earns a part of a retry."""
        self.running.add(exchange)
        self.budget.earn(len(self.running), now)
