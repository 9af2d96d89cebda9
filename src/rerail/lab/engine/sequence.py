"""One prompt and its reply, on their way through the engine."""

import random
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import torch

from rerail.lab.engine.logprobs import Logprob
from rerail.lab.engine.sampling import Sampling, adjusted, draw

Finish = Literal["stop", "length"]


class Draft(NamedTuple):
    at: int  # how long the output was
    drafted: int
    accepted: int


@dataclass(eq=False)
class Sequence:
    prompt: list[int]
    sampling: Sampling
    name: str = ""
    salt: str = ""  # only sequences with the same one share cached pages
    forced: list[int] | None = None  # the output, if it is not to be sampled
    prompt_top: int | None = None  # how many alternatives each prompt logprob has, or None for no prompt logprobs

    output: list[int] = field(default_factory=list)  # with the token that stopped it
    prompt_logprobs: list[list[Logprob]] = field(default_factory=list)  # from the second token on
    finish: Finish | None = None
    drafts: list[Draft] = field(default_factory=list)
    cached: int = 0  # tokens of the prompt that were found in the prefix cache
    aborted: bool = False  # any thread may set this

    # The engine's bookkeeping.
    limit: int = 0  # of prompt and output together
    stops: frozenset[int] = frozenset()
    pages: list[int] = field(default_factory=list)
    computed: int = 0  # tokens whose keys and values are in its pages
    settled: int = 0  # those of them that will not be rewritten
    digests: list[bytes] = field(default_factory=list)  # of its first pages, which the prefix cache knows
    shareable: bool = True

    def __post_init__(self) -> None:
        self._chance = random.Random(self.sampling.seed)

    @property
    def tokens(self) -> list[int]:
        return self.prompt + self.output

    def choose(self, logits: torch.Tensor) -> int:
        if self.forced:
            return self.forced[len(self.output)]
        logits = adjusted(logits, self.sampling, self.prompt, self.output)
        if len(self.output) < self.sampling.min_tokens:
            logits[list(self.stops)] = -torch.inf
        return draw(logits, self.sampling, self._chance)

    def append(self, token: int) -> None:
        self.output.append(token)
        if token in self.stops:
            self.finish = "stop"
        elif len(self.prompt) + len(self.output) >= self.limit:
            self.finish = "length"
