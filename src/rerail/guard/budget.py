"""Healing must not swamp a server that is failing already."""

_RESERVE = 50  # retries, for a burst and for a server with little traffic
_PER_SECOND = 0.2


class RetryBudget:
    """Each request earns a part of a retry, so that in the long run retries are at most `share` of all traffic."""

    def __init__(self, share: float, workers: int = 1) -> None:
        self._unlimited = share >= 1
        self._earned = 0 if self._unlimited else share / (1 - share)
        self._trickle = _PER_SECOND / workers if share else 0
        self._left = self._most = max(1, _RESERVE / workers) if share else 0
        self._when = 0.0

    def earn(self, in_flight: int, now: float) -> None:
        """Counts a request. What the requests under way have earned stays theirs, however many they are."""
        waited, self._when = max(0, now - self._when), now
        self._left = min(self._most + in_flight * self._earned, self._left + self._earned + waited * self._trickle)

    def spend(self) -> bool:
        """Takes one retry, and says whether there was one."""
        if self._left < 1:
            return self._unlimited
        self._left -= 1
        return True
