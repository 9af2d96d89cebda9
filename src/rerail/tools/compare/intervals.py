"""Intervals and a test for replies that come in groups, as the replies to one prompt do.

The bounds are Gaffke's: weigh the groups at random, with one more among them that speaks against the bound. For groups
of one pair, that is McNemar's exact test. Their distribution is approximated by gamma variables. Where no replies share
a group, a rate has Wilson's interval, as in every other report.
"""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from math import hypot
from typing import NamedTuple

from scipy.optimize import brentq
from scipy.special import betainc

from rerail.report.rates import ALPHA, Rate

Marks = Iterable[tuple[Hashable, int]]  # each a group's name, and the score of one reply or pair in it


class _Group(NamedTuple):
    total: int
    size: int


@dataclass(frozen=True, kw_only=True)
class _GroupedRate(Rate):
    groups: Counter[_Group]

    def bounds(self, alpha: float = ALPHA) -> tuple[float, float]:
        healthy = Counter({_Group(size - total, size): count for (total, size), count in self.groups.items()})
        unseen = _Group(0, max(group.size for group in self.groups))
        return _lowest(self.groups, unseen, alpha), 1 - _lowest(healthy, unseen, alpha)


class Difference(NamedTuple):
    value: float
    low: float
    high: float
    p: float | None = None  # two-sided
    pairs: int | None = None
    baseline: float = 0  # the first rate, in the replies that were compared


def rate_of(marks: Marks) -> Rate:
    """The rate of replies that score 1 and not 0, as in any other report if each reply is a group of its own."""
    groups = _grouped(marks)
    failures, replies = _sum(groups)
    return _GroupedRate(failures, replies, groups=groups) if replies > groups.total() else Rate(failures, replies)


def paired_difference(marks: Marks, alpha: float = ALPHA) -> Difference | None:
    """The mean of pairs that score 1 if only the second arm's reply counts, -1 if only the first's, and else 0."""
    groups = _grouped(marks)
    if not groups:
        return None
    mirrored = Counter({_Group(-total, size): count for (total, size), count in groups.items()})
    size = max(group.size for group in groups)
    # Between equal arms, a prompt that is as lopsided as any here could have gone the other way. But to exclude a
    # difference, one must allow for a prompt that was not drawn, on which one arm always fails and the other never.
    lopsided, worst = _Group(-max(1, *(abs(group.total) for group in groups)), size), _Group(-size, size)
    chances = [_chance_of_at_most(0, side, lopsided) for side in (groups, mirrored)]
    low, mirrored_low = (
        _lowest(side, lopsided if chance < alpha / 2 else worst, alpha, floor=-1)
        for side, chance in zip((groups, mirrored), chances, strict=True)
    )
    total, pairs = _sum(groups)
    return Difference(total / pairs, low, -mirrored_low, min(1, 2 * min(chances)), pairs)


def unpaired_difference(first: Rate, second: Rate, alpha: float = ALPHA) -> Difference:
    """The second rate less the first, with Newcombe's interval."""
    (first_low, first_high), (second_low, second_high) = first.bounds(alpha), second.bounds(alpha)
    value = second.value - first.value
    below = hypot(second.value - second_low, first_high - first.value)
    above = hypot(second_high - second.value, first.value - first_low)
    return Difference(value, value - below, value + above, baseline=first.value)


def _grouped(marks: Marks) -> Counter[_Group]:
    scores: dict[Hashable, list[int]] = {}
    for name, score in marks:
        scores.setdefault(name, []).append(score)
    return Counter(_Group(sum(group), len(group)) for group in scores.values())


def _sum(groups: Counter[_Group]) -> _Group:
    return _Group(sum(g.total * n for g, n in groups.items()), sum(g.size * n for g, n in groups.items()))


def _lowest(groups: Counter[_Group], unseen: _Group, alpha: float, floor: int = 0) -> float:
    if _chance_of_at_most(floor, groups, unseen) >= alpha / 2:
        return floor
    return float(brentq(lambda mean: _chance_of_at_most(mean, groups, unseen) - alpha / 2, floor, 1))


def _chance_of_at_most(mean: float, groups: Counter[_Group], unseen: _Group) -> float:
    """The chance of a weighted mean no higher. The groups on each side of it sum to nearly a gamma variable."""
    pulls = [(group.total - mean * group.size, count) for group, count in [*groups.items(), (unseen, 1)]]
    above, below = (_gamma([(abs(pull), n) for pull, n in pulls if pull * sign > 0]) for sign in (1, -1))
    if not above or not below:
        return float(not above)
    return float(betainc(above[0], below[0], below[1] / (above[1] + below[1])))


def _gamma(terms: list[tuple[float, int]]) -> tuple[float, float] | None:
    """The shape and the scale that have the sum's mean and variance."""
    mean, variance = (sum(pull**power * count for pull, count in terms) for power in (1, 2))
    return (mean**2 / variance, variance / mean) if variance else None
