"""The size of the drift in some replies, with its interval, and the position where it begins."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from scipy.special import stdtrit

from rerail.report.rates import ALPHA
from rerail.tools.audit.reply import Reply

_ALONE = 5  # times the limit, from which one reply is evidence by itself
_FEWEST_TOKENS = 32  # a shorter reply is judged as if it had so many


class Drift(NamedTuple):
    """The mean KL divergence of a token, in nats. One reply gives no interval."""

    replies: int
    tokens: int
    mean: float
    low: float | None = None
    high: float | None = None

    def is_above(self, limit: float) -> bool:
        return self.low is not None and self.low > limit

    def is_below(self, limit: float) -> bool:
        return self.high is not None and self.high <= limit


def drift_of(replies: Sequence[Reply]) -> Drift:
    """The tokens of a reply drift together, so replies are the samples. The interval is Student's, on a log scale."""
    count, tokens = len(replies), sum(len(reply.divergences) for reply in replies)
    mean = sum(reply.total for reply in replies) / tokens if tokens else 0.0
    if count < 2:
        return Drift(count, tokens, mean)
    squares = sum((reply.total - mean * len(reply.divergences)) ** 2 for reply in replies)
    error = math.sqrt(squares * count / (count - 1)) / tokens
    factor = math.exp(float(stdtrit(count - 1, 1 - ALPHA / 2)) * error / mean) if mean else 1
    return Drift(count, tokens, mean, mean / factor, mean * factor)


def severity(reply: Reply) -> float:
    """The drift of one reply without its worst token, since rounding alone can change a mixture's choice of experts."""
    return (reply.total - max(reply.divergences.values(), default=0)) / max(len(reply.divergences), _FEWEST_TOKENS)


def drifts_alone(reply: Reply, limit: float) -> bool:
    """Whether one reply is enough to show a fault, as it must be for a fault that is rare."""
    return severity(reply) > _ALONE * limit


def onset(replies: Sequence[Reply], limit: float) -> int | None:
    """The position in the context that best divides the tokens under the limit from those over it, if any are over."""
    tokens = sorted(pair for reply in replies for pair in reply.divergences.items())
    margins = list(accumulate((limit - divergence for _, divergence in tokens), initial=0.0))
    sound = margins.index(max(margins))
    return tokens[sound][0] if sound < len(tokens) else None
