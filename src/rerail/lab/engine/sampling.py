"""From logits to a token, with vLLM's settings in vLLM's order."""

import random
from typing import Annotated

import torch
from msgspec import Meta, Struct

_GREEDY_BELOW = 1e-5

Count = Annotated[int, Meta(ge=0)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]


class Sampling(Struct, frozen=True, kw_only=True):
    max_tokens: Annotated[int, Meta(ge=1)] | None = None  # None fills the context
    min_tokens: Count = 0
    temperature: Annotated[float, Meta(ge=0, le=2)] = 1.0
    top_p: Annotated[float, Meta(gt=0, le=1)] = 1.0
    top_k: Annotated[int, Meta(ge=-1)] = 0
    min_p: Annotated[float, Meta(ge=0, le=1)] = 0.0
    repetition_penalty: Annotated[float, Meta(gt=0)] = 1.0
    frequency_penalty: Penalty = 0.0
    presence_penalty: Penalty = 0.0
    logit_bias: dict[Count, float] = {}
    seed: int | None = None
    stop_token_ids: tuple[Count, ...] = ()
    ignore_eos: bool = False


def adjusted(logits: torch.Tensor, sampling: Sampling, prompt: list[int], output: list[int]) -> torch.Tensor:
    """Copies the logits with the bias and the penalties. Of these, only the repetition penalty looks at the prompt."""
    logits = logits.clone()
    for token, bias in sampling.logit_bias.items():
        logits[token] += max(-100, min(bias, 100))
    if (penalty := sampling.repetition_penalty) != 1:
        seen = torch.tensor(list({*prompt, *output}))
        logits[seen] = torch.where(logits[seen] > 0, logits[seen] / penalty, logits[seen] * penalty)
    if output and (sampling.frequency_penalty or sampling.presence_penalty):
        seen, counts = torch.tensor(output).unique(return_counts=True)
        logits[seen] -= sampling.frequency_penalty * counts + sampling.presence_penalty
    return logits


def draw(logits: torch.Tensor, sampling: Sampling, chance: random.Random) -> int:
    # As on a GPU, logits that are all NaN give the first token of the vocabulary.
    if sampling.temperature < _GREEDY_BELOW or not logits.max().isfinite():
        return int(logits.argmax())
    weights = ((logits - logits.max()) / sampling.temperature).exp()  # the likeliest token has 1
    least = sampling.min_p
    if 0 < sampling.top_k < len(weights):
        least = max(least, float(weights.topk(sampling.top_k).values[-1]))
    if sampling.top_p < 1:
        least = _least_in_nucleus(weights.masked_fill(weights < least, 0), sampling.top_p)
    totals = weights.masked_fill(weights < least, 0).cumsum(0, dtype=torch.float64)
    return int(torch.searchsorted(totals, chance.random() * totals[-1], right=True))


def _least_in_nucleus(weights: torch.Tensor, top_p: float) -> float:
    # Together, the tokens under this bound weigh less than the tail, so they need no sorting.
    ranked = weights[weights >= (1 - top_p) / len(weights)].sort(descending=True).values
    return float(ranked[ranked.cumsum(0) - ranked < top_p * weights.sum()].min())
