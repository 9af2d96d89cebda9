from typing import Annotated, Any

import torch
from msgspec import Meta

from rerail.lab.faults.fault import Fault


class LongContext(Fault, frozen=True):
    """The table of rotary positions is too short, and later positions wrap round to its start."""

    name = "long-context"

    tokens: Annotated[int, Meta(ge=1)] = 512

    def alter(self, network: Any) -> None:
        rotate = network.model.rotary_emb.forward

        def wrapped(states: torch.Tensor, position_ids: torch.Tensor) -> Any:
            return rotate(states, position_ids % self.tokens)

        network.model.rotary_emb.forward = wrapped
