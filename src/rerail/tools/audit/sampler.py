"""Checks that tokens are drawn as often as their probabilities say.

At each position, a kind of token has a known probability. A biased sampler multiplies the odds of some kind by a
factor. The factor's interval holds the values whose likelihood is not far below the mean over all values. Such an
interval stays valid although each draw depends on those before it, and however often it is looked at.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from rerail.tools.audit.reply import TOP, Key, Reply, Top

_LIKELIEST = "The likeliest tokens"
_UNLIKELY = f"Tokens outside the {TOP} likeliest"
REPEATING = "Tokens that repeat the context"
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


def biases(replies: Iterable[Reply]) -> list[Bias]:
    """Measures each kind of token that had a chance to be drawn."""
    draws: dict[str, list[Draw]] = defaultdict(list)
    for reply in replies:
        for key, top, draft in _positions(reply):
            best = max(sorted(top), key=top.__getitem__)  # vLLM lists the drawn token first, which must not break a tie
            draws[_LIKELIEST].append(Draw(math.exp(top[best]), key == best))
            draws[_UNLIKELY].append(Draw(1 - sum(map(math.exp, top.values())), key not in top))
            if draft in top:
                draws[REPEATING].append(Draw(math.exp(top[draft]), key == draft))
    return [_bias(kind, its_draws) for kind, its_draws in draws.items()]


def _positions(reply: Reply) -> Iterator[tuple[Key, Top, Key | None]]:
    """Gives each token with the logprobs before it, and with the token that an n-gram drafter would have proposed."""
    prompt, tokens = reply.generation.prompt, reply.generation.tokens
    following: dict[tuple[Key, ...], Key] = {tuple(prompt[at - 2 : at]): prompt[at] for at in range(2, len(prompt))}
    last_two: tuple[Key, ...] = tuple(prompt[-2:])
    for token, scored in zip(tokens, chain(reply.scores, repeat({})), strict=False):
        # llama.cpp gives no logprobs for the tokens of a speculative step, which are the ones most worth checking.
        top = token.top or scored
        if top and not any(map(math.isnan, top.values())):
            yield token.key, top, following.get(last_two)
        following[last_two] = token.key
        last_two = (*last_two[-1:], token.key)


def _bias(kind: str, draws: list[Draw]) -> Bias:
    chances = np.clip([draw.probability for draw in draws], _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    drawn = sum(draw.drawn for draw in draws)
    likelihoods = np.array([shift * drawn - np.log1p(chances * np.expm1(shift)).sum() for shift in _SHIFTS])
    likelihoods = np.exp(likelihoods - likelihoods.max())
    factors = np.exp(_SHIFTS[likelihoods >= _ALPHA * likelihoods.mean()])
    return Bias(kind, float(chances.sum()), drawn, float(factors[0]), float(factors[-1]))
