"""One reply's progress up the ladder, and the limits on it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from rerail.guard.healing.ladder import Prefix, Retry, Rung, Situation, options, use_chat_template
from rerail.guard.wire.events import Channel

MAX_RETRIES = 6
RETRY_SECONDS = 300  # after the first failure, no retry starts later


class Climb:
    def __init__(self) -> None:
        self.changes: list[str] = []  # of the retries that were made
        self.has_template: bool | None = None  # known once a retry has asked for it
        self._last = Retry()  # each retry builds on the one before
        self._tried: defaultdict[Channel, set[Rung]] = defaultdict(set)
        self._options: Iterator[tuple[Rung, Retry]] = iter(())
        self._channel: Channel = "content"
        self._proposed: Rung | None = None
        self._deadline: float | None = None

    def plan(self, situation: Situation, keep: Prefix, now: float) -> None:
        """A rung is climbed once a channel: a penalty that failed in the reasoning may still help the answer."""
        self._deadline = self._deadline or now + RETRY_SECONDS
        self._channel = situation.failure.channel
        if situation.failure.kind == "garble":  # a penalty turns a damaged model's loop into salad
            self._last = replace(self._last, penalty=0)
        self._options = options(situation, replace(self._last, keep=keep), self._tried[self._channel])

    def propose(self, now: float) -> Retry | None:
        if len(self.changes) >= MAX_RETRIES or now > (self._deadline or now):
            return None
        self._proposed, retry = next(self._options, (None, None))
        return retry

    def made(self, retry: Retry, *, started_over: bool = False) -> None:
        assert self._proposed
        self._tried[self._channel].add(self._proposed)
        self.changes.append(f"{retry.change} (dropped: the engine started over)" if started_over else retry.change)
        self._last = self._last if started_over else retry
        if self._proposed is use_chat_template:
            self.has_template = True

    def refused(self) -> None:
        if self._proposed is use_chat_template:
            self.has_template = False
