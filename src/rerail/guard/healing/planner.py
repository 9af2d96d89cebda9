"""Chooses the retries of one reply, and keeps the record of them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from rerail.guard.healing.retries import Prefix, Retry, RetryStep, Situation, candidates, use_chat_template
from rerail.guard.wire.events import Channel

MAX_RETRIES = 6
RETRY_SECONDS = 300  # after the first failure, no retry starts later


class RetryPlanner:
    """Steps are counted for each channel: one that failed in the reasoning may still help the answer."""

    def __init__(self) -> None:
        self.record: list[str] = []  # of every retry that was sent
        self.has_template: bool | None = None  # known once a retry has asked for the chat template
        self.upstream_is_down = False  # or overloaded, so only the fallback is left
        self.denied = False  # the budget has refused a retry
        self._last = Retry()  # each retry builds on the one before
        self._tried: defaultdict[Channel, Counter[RetryStep]] = defaultdict(Counter)
        self._channel: Channel = "content"
        self._candidates: Iterator[tuple[RetryStep, Retry]] = iter(())
        self._step: RetryStep | None = None
        self._proposed = Retry()
        self._deadline: float | None = None

    def plan(self, situation: Situation, keep: Prefix, now: float) -> None:
        """Lists the retries for a new failure."""
        self._deadline = self._deadline or now + RETRY_SECONDS
        self._channel = situation.failure.channel
        last = replace(self._last, keep=keep, detour=False, follow_up=(), new_turn=False, reasoning_budget=None)
        if not situation.is_prose_loop:  # a penalty spoils exact text, and turns a damaged model's loop into salad
            last = replace(last, penalty=0)
        self._candidates = candidates(situation, last, self._tried[self._channel])

    def propose(self, now: float) -> Retry | None:
        """Returns the next retry, or None if no step, time or attempt is left."""
        if len(self.record) >= MAX_RETRIES or now > (self._deadline or now):
            return None
        for step, retry in self._candidates:
            if retry.fallback or not self.upstream_is_down:
                self._step, self._proposed = step, retry
                return retry
        return None

    def accept(self) -> None:
        """Records that the proposed retry continues the reply."""
        self._last = self._proposed
        self._note(self._proposed.change)
        if self._proposed.templated:
            self.has_template = True

    def drop(self, reason: str, *, upstream_is_down: bool) -> None:
        """Records that the proposed retry was sent, and nothing came of it."""
        self.upstream_is_down |= upstream_is_down
        if not upstream_is_down:
            self.unsupported()
        self._note(f"{self._proposed.change} (dropped: {reason})")

    def unsupported(self) -> None:
        """Records that the engine cannot make the proposed retry."""
        if self._step is use_chat_template:
            self.has_template = False

    def _note(self, entry: str) -> None:
        assert self._step
        self._tried[self._channel][self._step] += 1
        self.record.append(entry)
