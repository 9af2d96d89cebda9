from typing import Annotated, Any

import torch
from msgspec import Meta

from rerail.lab.engine.fault import Fault


class LongContext(Fault, frozen=True):
    """Past a set length, rotary positions are scaled by a factor that the model was not trained with."""

    name = "long-context"

    tokens: Annotated[int, Meta(ge=1)] = 512
    factor: Annotated[float, Meta(ge=0, le=1024)] = 4.0

    def alter(self, network: Any) -> None:
        rotate = network.model.rotary_emb.forward

        def misplaced(states: torch.Tensor, position_ids: torch.Tensor) -> Any:
            return rotate(states, torch.where(position_ids < self.tokens, position_ids, position_ids * self.factor))

        network.model.rotary_emb.forward = misplaced
