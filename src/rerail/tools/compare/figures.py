"""Results to rates, and rates to differences from the first arm."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

from rerail.guard.detection import KINDS
from rerail.report import BUCKETS, Rate, bucket_of
from rerail.report.rates import ALPHA
from rerail.tools.compare.arms import Published
from rerail.tools.compare.intervals import Difference, paired_difference, rate_of, unpaired_difference
from rerail.tools.compare.result import Result
from rerail.tools.compare.saved import Measured

Measure = Callable[[Result], bool | None]  # None if it does not apply to the reply
FAILED, RIGHT, LIMITED, STRAYS = "failed", "right", "length_limited", "strays"
MEASURES: dict[str, Measure] = {
    FAILED: lambda reply: reply.failure is not None,
    RIGHT: lambda reply: reply.right,
    LIMITED: lambda reply: reply.length_limited,
    STRAYS: lambda reply: bool(reply.stray),
}
Rates = dict[str, Rate]  # by measure and by kind


@dataclass
class Figures:
    """The rates of one arm, and its differences from the first."""

    name: str
    source: Measured | Published
    rates: Rates
    by_length: dict[str, Rates] = field(default_factory=dict)
    by_suite: dict[str, Rates] = field(default_factory=dict)
    differences: dict[str, Difference] = field(default_factory=dict)  # from the first arm, by measure
    worst_rate: Rate = field(default_factory=Rate)  # of failures, if every error hid one
    worst_difference: Difference | None = None  # in failures, if there were errors and all went against this arm


def figures_of(arms: Sequence[Measured | Published]) -> list[Figures]:
    """Computes each arm's figures. The differences of several arms share one 5% between them, after Bonferroni."""
    measures = MEASURES | {kind: partial(_is_kind, kind) for kind in kinds_in(arms)}
    figures, names = [], Counter[str]()
    for arm in arms:
        name = arm.name if isinstance(arm, Published) else arm.arm.name
        names[name] += 1
        figures.append(_figures(name if names[name] == 1 else f"{name} ({names[name]})", arm, measures))
    for other in figures[1:]:
        alpha = ALPHA / (len(arms) - 1)
        other.differences = _differences(figures[0], other, alpha)
        if isinstance(arms[0], Measured) and isinstance(other.source, Measured):
            other.worst_difference = _worst_difference(arms[0], other.source, alpha)
    return figures


def kinds_in(arms: Iterable[Measured | Published]) -> list[str]:
    """The detector's four, and any other that was met, such as `empty`."""
    replies = (reply for arm in arms if isinstance(arm, Measured) for reply in arm.replies)
    return [*KINDS, *sorted({reply.failure.kind for reply in replies if reply.failure} - set(KINDS))]


def _is_kind(kind: str, reply: Result) -> bool:
    return reply.failure is not None and reply.failure.kind == kind


def _figures(name: str, arm: Measured | Published, measures: dict[str, Measure]) -> Figures:
    if isinstance(arm, Published):
        return Figures(name, arm, {LIMITED: arm.limited})

    def rates(part: list[Result]) -> Rates:
        return {key: _rate(arm, part, measure) for key, measure in measures.items()}

    def by(labels: Iterable[str], label_of: Callable[[Result], str]) -> dict[str, Rates]:
        parts = {label: [reply for reply in arm.replies if label_of(reply) == label] for label in labels}
        return {label: rates(part) for label, part in parts.items() if part}

    by_length = by(BUCKETS, lambda reply: bucket_of(arm.context_of(reply)))
    by_suite = by(arm.settings.suites, lambda reply: reply.origin)
    worst_rate = _rate(arm, list(arm.results.values()), _may_have_failed)
    return Figures(name, arm, rates(arm.replies), by_length, by_suite, worst_rate=worst_rate)


def _may_have_failed(result: Result) -> bool:
    return bool(result.failure or result.error)


def _rate(arm: Measured, replies: list[Result], measure: Measure) -> Rate:
    marks = ((_group(arm, reply), measure(reply)) for reply in replies)
    return rate_of((group, mark) for group, mark in marks if mark is not None)


def _group(arm: Measured, reply: Result) -> str | int:
    return reply.index if arm.settings.few_prompts else reply.group


def pairs_of(first: Measured, second: Measured) -> list[tuple[Result, Result]]:
    """The samples to which both replied."""
    seconds = {reply.index: reply for reply in second.replies}
    return [(reply, seconds[reply.index]) for reply in first.replies if reply.index in seconds]


def _differences(first: Figures, second: Figures, alpha: float) -> dict[str, Difference]:
    if isinstance(first.source, Published) or isinstance(second.source, Published):
        one, other = first.rates[LIMITED], second.rates[LIMITED]
        return {LIMITED: unpaired_difference(one, other, alpha)} if one.replies and other.replies else {}
    pairs, differences = pairs_of(first.source, second.source), {}
    for key, measure in MEASURES.items():
        marks = ((_group(first.source, one), measure(one), measure(other)) for one, other in pairs)
        known = [(group, one, other) for group, one, other in marks if one is not None and other is not None]
        if difference := paired_difference(((group, other - one) for group, one, other in known), alpha):
            p, baseline = difference.p and min(1, difference.p * ALPHA / alpha), fmean(one for _, one, _ in known)
            differences[key] = difference._replace(p=p, baseline=baseline)
    return differences


def _worst_difference(first: Measured, second: Measured, alpha: float) -> Difference | None:
    if not (first.errors or second.errors):
        return None
    pairs = ((first.results[index], other) for index, other in second.results.items() if index in first.results)
    scores = ((_group(first, one), _may_have_failed(other) - bool(one.failure)) for one, other in pairs)
    return paired_difference(scores, alpha)
