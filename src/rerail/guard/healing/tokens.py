"""Token counts over attempts. Agents size their context by them, and aborted attempts often report none."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rerail.guard.wire.collector import UsageCounter
from rerail.guard.wire.events import Usage

_ONE_TOKEN = 12  # characters; a longer delta probably holds several tokens


def estimate(delta: str) -> float:
    return 1 if 0 < len(delta) <= _ONE_TOKEN else len(delta) / 4


@dataclass
class TokenCount:
    """One attempt's tokens."""

    seen: float = 0  # estimated from its deltas
    prefill: int = 0  # kept from earlier attempts, and counted by the engine as prompt
    counter: UsageCounter = field(default_factory=UsageCounter)

    @property
    def reported(self) -> Usage:
        return self.counter.usage

    @property
    def generated(self) -> float:
        return self.reported.completion or self.seen


class TokenTotals:
    """The tokens of all attempts at one reply."""

    def __init__(self) -> None:
        self.counts: list[TokenCount] = []
        self.counted_prompt: int | None = None  # by the engine's tokenizer, where no attempt reported it

    def tokens(self, deltas: Iterable[str]) -> int:
        """Counts the tokens in some of the deltas, scaled to what the engine reported for all of them."""
        seen = sum(count.seen for count in self.counts)
        return round(sum(map(estimate, deltas)) * self.generated / seen) if seen else 0

    @property
    def generated(self) -> int:
        return round(sum(count.generated for count in self.counts))

    @property
    def prompt(self) -> int | None:
        reports = ((count.reported.prompt, count.prefill) for count in self.counts)
        return next((max(1, prompt - prefill) for prompt, prefill in reports if prompt), self.counted_prompt)

    @property
    def estimated(self) -> bool:
        return not all(count.reported.completion and count.reported.prompt for count in self.counts if count.seen)
