"""A generated reply, with the probabilities that decoding gave its tokens and those that the scorer gave."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from rerail.tools.audit.workload import Sample

TOP = 10  # tokens whose logprobs are asked for at each position
_MOST_DIVERGENCE = 10.0  # nats; it also stands for logprobs that are not numbers
_LEAST_REST = 1e-6  # logprobs are rounded, so what the listed tokens leave over is unknown below this

Key = int | str  # a token's id, or its text where the server gives no ids
Top = dict[Key, float]  # the logprobs of the likeliest tokens at one position


class Token(NamedTuple):
    key: Key
    top: Top  # empty if the server gave none for this token
    text: str = ""


class Generation(NamedTuple):
    prompt: list[int]  # empty where the server gives no ids
    start: int  # the length of the prompt, which is the position of the first token
    tokens: list[Token]
    cached: int | None = None  # tokens of the prompt that came from the prefix cache, if the server says


@dataclass(frozen=True)
class Reply:
    sample: Sample
    generation: Generation
    scores: list[Top]  # the scorer's, for the first tokens or for all

    @cached_property
    def divergences(self) -> dict[int, float]:
        """The divergence at each position of the context for which both sides gave logprobs."""
        pairs = enumerate(zip(self.generation.tokens, self.scores, strict=False), self.generation.start)
        return {position: divergence(token.top, scored) for position, (token, scored) in pairs if token.top and scored}

    @cached_property
    def total(self) -> float:
        return sum(self.divergences.values())


def divergence(decoded: Top, scored: Top) -> float:
    """The KL divergence of the decoded distribution from the scored one, in nats, as far as their top tokens show it.

    A token that the scorer does not list is at most as likely as the last one that it lists. If even that is too
    little, the token counts at that bound. All other unlisted tokens count together, as one.
    """
    if any(math.isnan(logprob) for logprob in (*decoded.values(), *scored.values())):
        return _MOST_DIVERGENCE
    unlisted = min(scored.values())
    pairs = [(own, scored.get(key, unlisted)) for key, own in decoded.items() if key in scored or own > unlisted]
    pairs.append((_rest(own for own, _ in pairs), _rest(other for _, other in pairs)))
    return min(max(sum(math.exp(own) * (own - other) for own, other in pairs), 0), _MOST_DIVERGENCE)


def _rest(logprobs: Iterable[float]) -> float:
    """The logprob of all tokens but these."""
    return math.log(max(1 - sum(map(math.exp, logprobs)), _LEAST_REST))
