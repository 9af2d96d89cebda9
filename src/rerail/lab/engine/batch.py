"""The engine without a server: many prompts in, and their replies or logits out."""

from collections.abc import Iterable

import msgspec
import torch

from rerail.lab.engine.engine import Engine
from rerail.lab.engine.sampling import Sampling
from rerail.lab.engine.sequence import Sequence


def sampled(prompts: list[list[int]], sampling: Sampling) -> list[Sequence]:
    """Makes sequences whose replies are sampled. With a seed, each gets that seed plus its index."""
    return [Sequence(prompt, nth(sampling, index), str(index)) for index, prompt in enumerate(prompts)]


def forced(prompts: list[list[int]], continuations: list[list[int]]) -> list[Sequence]:
    """Makes sequences with given replies, fed token by token and with no drafts, so the cache ages as in decoding."""
    return [
        Sequence(prompt, Sampling(max_tokens=len(continuation), ignore_eos=True), forced=continuation)
        for prompt, continuation in zip(prompts, continuations, strict=True)
    ]


def run(
    engine: Engine, sequences: Iterable[Sequence], scored: Iterable[Sequence] = (), most: int | None = None
) -> list[torch.Tensor]:
    """Runs them together. Gives the logits before the first `most` tokens of the `scored`, as [tokens, vocabulary]."""
    rows: dict[Sequence, list[torch.Tensor]] = {sequence: [] for sequence in scored}
    for sequence in sequences:
        engine.add(sequence)
    while engine.busy:
        for token in engine.step():
            if (logits := rows.get(token.sequence)) is not None and len(logits) != most:
                logits.append(token.logits.clone())  # a view would keep the whole step's logits
    return [torch.stack(logits) for logits in rows.values()]


def generate(engine: Engine, prompts: list[list[int]], sampling: Sampling) -> list[Sequence]:
    run(engine, sequences := sampled(prompts, sampling))
    return sequences


def nth(sampling: Sampling, index: int) -> Sampling:
    return sampling if sampling.seed is None else msgspec.structs.replace(sampling, seed=sampling.seed + index)
