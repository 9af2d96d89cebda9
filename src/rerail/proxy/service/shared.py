"""The little that the workers of one guard must agree on. It is made before they fork."""

import ctypes
import json
import multiprocessing
import os
import secrets
from typing import Any

_SICK_NAMES = 2**16  # bytes
# Gunicorn forks the workers. The locks of any other start method need a further process, which tracks them.
_CONTEXT = multiprocessing.get_context("fork" if hasattr(os, "fork") else None)


class Flag:
    def __init__(self) -> None:
        self._value = _CONTEXT.Value("b", False)

    def __bool__(self) -> bool:
        return bool(self._value.get_obj().value)

    def set(self, value: bool) -> bool:
        """Returns whether this changed anything, which is true in one worker only."""
        with self._value.get_lock():
            changed = bool(self) != value
            self._value.value = value
        return changed


class Shared:
    def __init__(self, workers: int = 1) -> None:
        self.worker = 0  # this process's index in `_in_flight`
        self.token = secrets.token_hex(24)  # for a guard that was given none
        self.keyless = _CONTEXT.RawValue(ctypes.c_bool, False)  # the engine has shown that it needs no key
        self.sick = Flag()  # all of the engine's models are
        self.down = Flag()
        self._in_flight = _CONTEXT.RawArray("i", workers)
        self._sick_models: Any = _CONTEXT.Array(ctypes.c_char, _SICK_NAMES)  # as JSON, or empty

    def total_in_flight(self, own: int) -> int:
        """Publishes this worker's requests under way, and returns those of all workers."""
        self._in_flight[self.worker] = own
        return sum(self._in_flight)

    @property
    def sick_models(self) -> list[str]:
        if not self._sick_models.get_obj().value:  # every request asks, and is spared the lock
            return []
        return list(json.loads(self._sick_models.value or "[]"))

    def set_model_sick(self, model: str, sick: bool) -> bool:
        """Returns whether this changed anything, which is true in one worker only."""
        with self._sick_models.get_lock():
            before = set(self.sick_models)
            after = before | {model} if sick else before - {model}
            names = json.dumps(sorted(after)).encode() if after else b""
            if after == before or len(names) >= _SICK_NAMES:
                return False
            self._sick_models.value = names
        return True
