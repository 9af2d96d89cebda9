"""The little that the workers of one guard must agree on. It is made before they fork."""

import multiprocessing


class Shared:
    def __init__(self, workers: int = 1) -> None:
        self.worker = 0  # this process's place in `_in_flight`
        self._in_flight = multiprocessing.RawArray("i", workers)
        self._sick = multiprocessing.Value("b", False)

    def total_in_flight(self, own: int) -> int:
        self._in_flight[self.worker] = own
        return sum(self._in_flight)

    @property
    def sick(self) -> bool:
        return bool(self._sick.get_obj().value)

    def set_sick(self, sick: bool) -> bool:
        """Says whether this changed anything, which is true in one worker only."""
        with self._sick.get_lock():
            changed, self._sick.value = self.sick != sick, sick
        return changed
