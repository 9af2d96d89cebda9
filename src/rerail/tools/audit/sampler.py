"""Checks that tokens are drawn as often as their probabilities say.

At each position, a kind of token has a known probability. A biased sampler multiplies the odds of some kind by a
factor. The factor's interval holds the values whose likelihood is not far below the mean over all values. Such an
interval stays valid although each draw depends on those before it, and however often it is looked at.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rerail.tools.audit.reply import TOP, Key, Reply, Top

_ALPHA = 0.01
_TOLERATED = 1.1  # a factor that rounding may cause
_SHIFTS = np.linspace(-8, 8, 641)  # logarithms of the factor
_LEAST_PROBABILITY = 1e-5  # logprobs are rounded, so nothing counts as certain


class Draw(NamedTuple):
    probability: float
    drawn: bool


class Bias(NamedTuple):
    """How often a kind of token was drawn, and the interval of the factor on its odds."""

    kind: str
    expected: float
    drawn: int
    low: float
    high: float

    @property
    def is_shown(self) -> bool:
        return self.low > _TOLERATED or self.high < 1 / _TOLERATED


def _likeliest(before: list[Key], top: Top, key: Key) -> Draw:
    best = max(top, key=top.__getitem__)
    return Draw(math.exp(top[best]), key == best)


def _unlikely(before: list[Key], top: Top, key: Key) -> Draw:
    return Draw(1 - sum(map(math.exp, top.values())), key not in top)


def _repeating(before: list[Key], top: Top, key: Key) -> Draw | None:
    """The token that an n-gram drafter would propose: what came after the last two tokens when they last occurred."""
    last = before[-2:]
    draft = next((before[at] for at in range(len(before) - 1, 1, -1) if before[at - 2 : at] == last), None)
    return Draw(math.exp(top[draft]), key == draft) if draft in top else None


REPEATING = "Tokens that repeat the context"
_KINDS: dict[str, Callable[[list[Key], Top, Key], Draw | None]] = {
    "The likeliest tokens": _likeliest,
    f"Tokens outside the {TOP} likeliest": _unlikely,
    REPEATING: _repeating,
}


def biases(replies: Iterable[Reply]) -> list[Bias]:
    """Measures each kind of token that had a chance to be drawn."""
    draws: dict[str, list[Draw]] = {kind: [] for kind in _KINDS}
    for reply in replies:
        for before, top, key in _positions(reply):
            for kind, draw_at in _KINDS.items():
                if draw := draw_at(before, top, key):
                    draws[kind].append(draw)
    return [_bias(kind, its_draws) for kind, its_draws in draws.items() if its_draws]


def _positions(reply: Reply) -> Iterator[tuple[list[Key], Top, Key]]:
    before: list[Key] = [*reply.generation.prompt]
    for at, token in enumerate(reply.generation.tokens):
        # llama.cpp gives no logprobs for the tokens of a speculative step, which are the ones most worth checking.
        top = token.top or (reply.scores[at] if at < len(reply.scores) else {})
        if top and not any(map(math.isnan, top.values())):
            yield before, top, token.key
        before.append(token.key)


def _bias(kind: str, draws: list[Draw]) -> Bias:
    chances = np.clip([draw.probability for draw in draws], _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    drawn = sum(draw.drawn for draw in draws)
    likelihoods = np.array([shift * drawn - np.log1p(chances * np.expm1(shift)).sum() for shift in _SHIFTS])
    likelihoods = np.exp(likelihoods - likelihoods.max())
    factors = np.exp(_SHIFTS[likelihoods >= _ALPHA * likelihoods.mean()])
    return Bias(kind, float(chances.sum()), drawn, float(factors[0]), float(factors[-1]))
