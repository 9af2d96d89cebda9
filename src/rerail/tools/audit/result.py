"""From the replies of an audit to its verdict."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from rerail.report import Rate, counted
from rerail.tools.audit.drift import Drift, drift_of, drifts_alone, onset, severity
from rerail.tools.audit.reply import Reply
from rerail.tools.audit.sampler import Bias, biases
from rerail.tools.audit.workload import CONDITIONS, Condition
from rerail.tools.logs.source import Source, doubts_about
from rerail.tools.status import Conclusion

LIMIT = 0.01  # nats a token; docs/audit.md has the noise that it lies above
_FEWEST_TOKENS = 200  # for `consistent`
_EXPLAINS = 0.2  # of the largest drift, which a simpler condition must show to be named as its place


@dataclass
class Result:
    limit: float = LIMIT
    has_reference: bool = False
    checks_sampler: bool = True
    replies: list[Reply] = field(default_factory=list)  # each has at least one token that was compared
    errors: list[str] = field(default_factory=list)  # of the samples that gave no reply
    obstacle: str = ""  # why this server cannot be called consistent, with the way out
    stopped: str = ""  # why it ended before its last sample
    other_template: bool = False  # the reference makes other tokens of the same chat
    worst_texts: list[str] = field(default_factory=list)  # of the worst reply's tokens
    sources: list[Source] = field(default_factory=list)
    setup: dict[str, str] = field(default_factory=dict)
    _biases: dict[int, list[Bias]] = field(default_factory=dict)  # by the number of replies, since they are costly

    @property
    def drift(self) -> Drift:
        return drift_of(self.replies)

    @property
    def by_condition(self) -> dict[Condition, Drift]:
        return {condition: drift_of(self.under(condition)) for condition in CONDITIONS}

    def under(self, *conditions: Condition) -> list[Reply]:
        return [reply for reply in self.replies if reply.sample.condition in conditions]

    @property
    def worst(self) -> Reply | None:
        return max(self.replies, key=severity, default=None)

    @property
    def sampler(self) -> list[Bias]:
        if len(self.replies) not in self._biases:
            self._biases[len(self.replies)] = biases(self.replies) if self.checks_sampler else []
        return self._biases[len(self.replies)]

    @property
    def place(self) -> Condition | None:
        """The simplest condition that shows the drift, or None if no drift is shown."""
        drifts = self.by_condition
        in_the_mean = any(drift.is_above(self.limit) for drift in (self.drift, *drifts.values()))
        if not in_the_mean and not any(drifts_alone(reply, self.limit) for reply in self.replies):
            return None
        largest = max(drift.mean for drift in drifts.values())
        enough = min(max(self.limit, _EXPLAINS * largest), largest)
        return next(condition for condition, drift in drifts.items() if drift.mean >= enough)

    @property
    def onset(self) -> int | None:
        """The position in the context from which tokens drift, under the condition that shows it."""
        if not (place := self.place):
            return None
        replies = self.under("short", "long") if place in ("short", "long") else self.under(place)
        return onset([reply for reply in replies if severity(reply) > self.limit], self.limit)

    @property
    def drifted(self) -> Rate:
        """How many replies show the drift each by itself, by their probabilities or by their draws."""
        shows = [
            severity(reply) > self.limit or (self.checks_sampler and any(bias.is_shown for bias in biases([reply])))
            for reply in self.replies
        ]
        return Rate(sum(shows), len(shows))

    @property
    def conclusion(self) -> Conclusion:
        found = bool(self.place) or any(bias.is_shown for bias in self.sampler)
        doubts = doubts_about(self.sources, ())
        if self.errors:
            doubts.append(f"{counted(len(self.errors), 'request')} ended in an error")
        return Conclusion(found, doubts if found else [*self._lack_of_evidence(), *doubts])

    @property
    def verdict(self) -> Literal["consistent", "drift", "inconclusive"]:
        found, doubts = self.conclusion
        return "drift" if found else "inconclusive" if doubts else "consistent"

    def _lack_of_evidence(self) -> Iterator[str]:
        drifts = self.by_condition
        if self.obstacle:
            yield "this server cannot be checked in full"
        elif self.errors and not self.replies:
            yield "the server gave no logprobs that could be compared"
        elif self.drift.tokens < _FEWEST_TOKENS or any(drift.replies < 2 for drift in drifts.values()):
            yield "there were too few replies or tokens to test every condition"
        elif unsure := [condition for condition, drift in drifts.items() if not drift.is_below(self.limit)]:
            yield f"the interval reaches past the limit for: {', '.join(unsure)}"
