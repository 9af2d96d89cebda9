"""What a run will be able to detect, about four times in five, said before it starts."""

from collections.abc import Iterator
from math import ceil, log2, sqrt

from scipy.optimize import brentq
from scipy.special import betaincinv, ndtri

from rerail.report import counted, percent
from rerail.report.rates import ALPHA
from rerail.tools.compare.intervals import rate_of
from rerail.tools.compare.suites.agent import TURNS
from rerail.tools.compare.workload import Settings

POWER = 0.8
_BASE_RATES = (0.003, 0.03, 0.3)
_RARE = (0.003, 0.006)


def forecast(settings: Settings, arms: int) -> Iterator[str]:
    samples, groups = settings.samples, _groups(settings)
    replies = counted(samples, "reply", "replies")
    if arms == 1:
        flawless = rate_of((sample % groups, 0) for sample in range(samples))
        yield f"{replies} can at best show a failure rate to be under {percent(flawless.high)}."
        return
    alpha = ALPHA / (arms - 1)
    yield f"With {replies} per arm, the run {_reach(samples, alpha)}."
    if groups < samples:
        yield f"If the failures cluster in a few prompts or conversations, the run {_reach(groups, alpha)}."
    if samples < (needed := round(replies_needed(*_RARE, alpha), -2)):
        yield f"Telling {percent(_RARE[0])} from {percent(_RARE[1])} takes about {needed:,.0f} replies per arm."


def _groups(settings: Settings) -> int:
    """What the sample is worth if the replies of each group fail together."""
    if "agent" in settings.suites:
        return ceil(settings.samples / TURNS)
    return settings.distinct if settings.distinct and not settings.few_prompts else settings.samples


def _reach(replies: int, alpha: float) -> str:
    pairs = [(rate, worse) for rate in _BASE_RATES if (worse := detectable(rate, replies, alpha))]
    if not pairs:
        return "can show no difference at all"
    return "can probably tell a failure rate of " + ", or ".join(f"{percent(a)} from {percent(b)}" for a, b in pairs)


def replies_needed(first: float, second: float, alpha: float) -> float:
    """How many independent replies each arm needs to tell two rates apart."""
    mean = (first + second) / 2
    if_equal = ndtri(1 - alpha / 2) * sqrt(2 * mean * (1 - mean))
    if_unequal = ndtri(POWER) * sqrt(first * (1 - first) + second * (1 - second))
    return float((if_equal + if_unequal) / (second - first)) ** 2


def detectable(first: float, replies: int, alpha: float) -> float | None:
    """The least rate above `first` that can be told from it, or None if none can."""
    fewest = ceil(log2(2 / alpha))  # the test needs this many pairs that differ, even if all point one way
    if replies < fewest or replies_needed(first, 1, alpha) > replies:
        return None
    by_formula = brentq(lambda second: replies_needed(first, second, alpha) - replies, first + 1e-9, 1)
    least = max(by_formula, betaincinv(fewest, replies - fewest + 1, POWER) / (1 - first))
    return float(least) if least < 1 else None
