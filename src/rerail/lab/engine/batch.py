"""The engine without a server: many prompts in, and their replies or logits out."""

import msgspec
import torch

from rerail.lab.engine.engine import Engine
from rerail.lab.engine.sampling import Sampling
from rerail.lab.engine.sequence import Sequence
from rerail.lab.errors import LabError


def generate(engine: Engine, prompts: list[list[int]], sampling: Sampling) -> list[Sequence]:
    """Runs the prompts together. With a seed, each gets that seed plus its index."""
    sequences = [Sequence(prompt, nth(sampling, index), str(index)) for index, prompt in enumerate(prompts)]
    for sequence in sequences:
        engine.add(sequence)
    while engine.busy:
        engine.step()
    return sequences


def force(engine: Engine, prompts: list[list[int]], continuations: list[list[int]]) -> list[torch.Tensor]:
    """The logits before each token of each continuation, as [tokens, vocabulary].

    The tokens are fed one at a time, so the cache ages as it does in decoding. A verifier is not consulted.
    """
    rows: dict[Sequence, list[torch.Tensor]] = {}
    for index, (prompt, continuation) in enumerate(zip(prompts, continuations, strict=True)):
        if not 0 < len(continuation) <= engine.context - len(prompt):
            raise LabError(f"A continuation needs a token or more, and must fit in {engine.context} with its prompt.")
        sampling = Sampling(max_tokens=len(continuation), ignore_eos=True)
        sequence = Sequence(prompt, sampling, str(index), forced=continuation)
        engine.add(sequence)
        rows[sequence] = []
    while engine.busy:
        for token in engine.step():
            rows[token.sequence].append(token.logits)
    return [torch.stack(logits) for logits in rows.values()]


def nth(sampling: Sampling, index: int) -> Sampling:
    return sampling if sampling.seed is None else msgspec.structs.replace(sampling, seed=sampling.seed + index)
