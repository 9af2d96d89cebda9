"""Token counts over attempts. Agents size their context by them, and aborted attempts often report none."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import astuple

from rerail.guard.wire.events import Usage

ONE_TOKEN = 12  # characters; a longer delta probably holds several tokens


def estimate(delta: str) -> float:
    return 1 if 0 < len(delta) <= ONE_TOKEN else len(delta) / 4


@dataclass
class Count:
    """One attempt's tokens."""

    seen: float = 0  # estimated from its deltas
    prefill: int = 0  # kept from earlier attempts, and counted by the engine as prompt
    reported: Usage = field(default_factory=Usage)

    def report(self, usage: Usage) -> None:
        if usage.prompt is None or usage.completion is None:
            pairs = zip(astuple(usage), astuple(self.reported), strict=True)
            usage = Usage(*(old if new is None else new for new, old in pairs))
        self.reported = usage

    @property
    def generated(self) -> float:
        return self.reported.completion or self.seen


class Tally:
    def __init__(self) -> None:
        self.counts: list[Count] = []

    def tokens(self, deltas: Iterable[str]) -> int:
        """The tokens in some of the deltas, scaled to what the engine reported for all of them."""
        seen = sum(count.seen for count in self.counts)
        return round(sum(map(estimate, deltas)) * self.generated / seen) if seen else 0

    @property
    def generated(self) -> int:
        return round(sum(count.generated for count in self.counts))

    @property
    def prompt(self) -> int | None:
        reports = ((count.reported.prompt, count.prefill) for count in self.counts)
        return next((max(1, prompt - prefill) for prompt, prefill in reports if prompt), None)

    @property
    def estimated(self) -> bool:
        return not all(count.reported.completion and count.reported.prompt for count in self.counts if count.seen)
