"""The little that the workers of one guard must agree on. It is made before they fork."""

import ctypes
import multiprocessing
import secrets


class Shared:
    def __init__(self, workers: int = 1) -> None:
        self.worker = 0  # this process's index in `_in_flight`
        self.token = secrets.token_hex(24)  # for a guard that was given none
        self.keyless = multiprocessing.RawValue(ctypes.c_bool, False)  # the engine has shown that it needs no key
        self._in_flight = multiprocessing.RawArray("i", workers)
        self._sick = multiprocessing.Value("b", False)

    def total_in_flight(self, own: int) -> int:
        """Publishes this worker's requests under way, and returns those of all workers."""
        self._in_flight[self.worker] = own
        return sum(self._in_flight)

    @property
    def sick(self) -> bool:
        return bool(self._sick.get_obj().value)

    def set_sick(self, sick: bool) -> bool:
        """Returns whether this changed anything, which is true in one worker only."""
        with self._sick.get_lock():
            changed = self.sick != sick
            self._sick.value = sick
        return changed
