"""From logits to the logprobs that a reply gives."""

from typing import NamedTuple

import torch

_LEAST_LOGPROB = -9999.0  # as in vLLM, since JSON has no infinity


class Logprob(NamedTuple):
    id: int
    value: float  # NaN is written as null
    rank: int


def logprobs_of(token: int, logits: torch.Tensor, top: int) -> list[Logprob]:
    """Gives the token's own logprob, and then those of the `top` likeliest tokens."""
    logprobs = logits.log_softmax(0).clamp(min=_LEAST_LOGPROB)
    own = Logprob(token, float(logprobs[token]), int((logprobs >= logprobs[token]).sum()))
    values, ids = logprobs.topk(top)
    return [own, *map(Logprob, ids.tolist(), values.tolist(), range(1, top + 1))]
