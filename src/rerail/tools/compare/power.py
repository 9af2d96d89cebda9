"""What a sample can detect, about four times in five, if its replies are independent."""

from math import ceil, log2, sqrt

from scipy.optimize import brentq
from scipy.special import betaincinv, ndtri

POWER = 0.8


def replies_needed(first: float, second: float, alpha: float) -> float:
    """For each arm, to tell two rates apart."""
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
