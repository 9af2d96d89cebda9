"""Healing must not swamp a server that is failing already."""

from time import monotonic

_RESERVE = 50  # retries, for a burst and for a server with little traffic
_PER_SECOND = 0.2


class RetryBudget:
    """Each request earns a part of a retry, so that in the long run retries are at most `share` of all traffic."""

    def __init__(self, share: float, workers: int = 1) -> None:
        self._unlimited = share >= 1
        self._earned = 0 if self._unlimited else share / (1 - share)
        self._trickle = _PER_SECOND / workers if share else 0
        self._left = self._most = max(1, _RESERVE / workers) if share else 0
        self._when = monotonic()

    def earn(self, in_flight: int) -> None:
        """What the requests under way have earned stays theirs, however many they are."""
        now, most = monotonic(), self._most + in_flight * self._earned
        self._left = min(most, self._left + self._earned + (now - self._when) * self._trickle)
        self._when = now

    def spend(self) -> bool:
        allowed = self._left >= 1
        self._left -= allowed
        return allowed or self._unlimited
