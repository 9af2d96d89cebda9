from typing import Annotated, Any

import torch
from msgspec import Meta

from rerail.lab.engine.fault import Fault


class Overflow(Fault, frozen=True):
    """The residual stream is held in float16, in a model whose activations are `scale` times as large."""

    name = "overflow"

    scale: Annotated[float, Meta(gt=0)] = 16.0

    def alter(self, network: Any) -> None:
        for layer in network.model.layers:
            layer.register_forward_hook(self._narrowed)

    def _narrowed(self, layer: Any, inputs: Any, states: torch.Tensor) -> torch.Tensor:
        return (states * self.scale).half().to(states.dtype) / self.scale
