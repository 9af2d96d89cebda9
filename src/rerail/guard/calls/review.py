"""Reviews the calls of a finished reply, for the guard and for logs alike."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rerail.guard.calls import problems
from rerail.guard.calls.call import Offer, ToolCall
from rerail.guard.calls.recovery import calls_in_text
from rerail.guard.wire.events import Json


class Review(NamedTuple):
    """`calls` are those that the model meant to make. They stood in its text if `start` says where."""

    calls: Sequence[ToolCall] = ()
    problem: problems.Problem | None = None
    start: int | None = None

    @property
    def recovered(self) -> bool:
        """Whether the calls stood in the text, and can become real ones."""
        return self.start is not None and not (self.problem and self.problem.kind == "leak")

    @property
    def leak(self) -> str:
        return f"a call to {self.calls[0].name} arrived as text"


class Reviewer(NamedTuple):
    """`history` gives the request's chat messages. It is called only for a reply that makes a call."""

    offer: Offer
    history: Callable[[], Sequence[Json]]
    max_repeats: int | None = None

    def of_calls(self, calls: Sequence[ToolCall]) -> Review:
        problem = problems.stuck(calls, self.history(), self.max_repeats)
        return Review(calls, problem or (problems.invalid(calls, self.offer) if self.offer.schemas else None))

    def of_text(self, text: str, *, allows_bare: bool) -> Review:
        found = calls_in_text(text, self.offer, self.history, allows_bare=allows_bare)
        if found is None:
            return Review()
        problem = problems.unusable(found, self.offer) or problems.stuck(found.calls, self.history(), self.max_repeats)
        return Review(found.calls, problem, found.start)
