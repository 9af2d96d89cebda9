from typing import Annotated, Literal

import torch
from msgspec import Meta

from rerail.lab.engine.fault import Fault
from rerail.lab.engine.sequence import Sequence


class Speculation(Fault, frozen=True):
    """Drafts what followed the last time that the newest tokens stood together.

    A correct verifier keeps a drafted token only if it samples that same token, so the reply is unchanged.
    The faulty one also keeps any that is among the model's `top` likeliest.
    """

    name = "speculation"

    verifier: Literal["correct", "faulty"] = "faulty"
    tokens: Annotated[int, Meta(ge=1, le=16)] = 3  # of a draft
    ngram: Annotated[int, Meta(ge=1, le=16)] = 2  # that must match
    top: Annotated[int, Meta(ge=1)] = 20

    def draft(self, sequence: Sequence) -> list[int]:
        tokens = sequence.tokens
        newest, room = tokens[-self.ngram :], sequence.limit - len(tokens) - 1
        for end in range(len(tokens) - 1, self.ngram - 1, -1):
            if tokens[end - 1] == newest[-1] and tokens[end - self.ngram : end] == newest:
                return tokens[end : end + min(self.tokens, room)]
        return []

    def accepts_anyway(self, drafted: int, logits: torch.Tensor) -> bool:
        return self.verifier == "faulty" and int((logits > logits[drafted]).sum()) < self.top
