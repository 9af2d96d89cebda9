"""Weights are rounded and restored, not packed: the error is real, and no memory is saved."""

from typing import Annotated, Any, Literal

import torch
from msgspec import Meta
from torch.nn.functional import pad

from rerail.lab.engine.fault import Fault

_TINY = 1e-12  # keeps a block of zeros from dividing by zero
_E4M3_MAX = 448.0
_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_NVFP4_BLOCK = 16


class WeightQuantization(Fault, frozen=True):
    """Every matrix in the layers. The embeddings, the head, norms and biases stay as they are."""

    name = "weight-quantization"

    format: Literal["int8", "int6", "int5", "int4", "int3", "int2", "fp8", "nvfp4"] = "int4"
    group: Annotated[int, Meta(ge=0, le=65536)] = 0  # weights with one scale; 0 is a whole row

    def __post_init__(self) -> None:
        if self.format == "nvfp4" and self.group not in (0, _NVFP4_BLOCK):
            raise ValueError(f"nvfp4 always has groups of {_NVFP4_BLOCK}")

    def alter(self, network: Any) -> None:
        for linear in _linears(network):
            restored = self.restored(linear.weight.float()).half().to(linear.weight.dtype)  # as a kernel restores them
            linear.weight = torch.nn.Parameter(restored, requires_grad=False)

    def restored(self, weight: torch.Tensor) -> torch.Tensor:
        width = weight.shape[1]
        size = self._group_size(width)
        groups: torch.Tensor = pad(weight, (0, -width % size)).unflatten(1, (-1, size))
        largest = groups.abs().amax(-1, keepdim=True).clamp(min=_TINY)
        if self.format == "fp8":
            scale = largest / _E4M3_MAX
            codes = _e4m3(groups / scale)
        elif self.format == "nvfp4":
            whole = largest.max() / (_E2M1[-1] * _E4M3_MAX)
            scale = (_e4m3(largest / _E2M1[-1] / whole) * whole).clamp(min=_TINY)
            codes = _e2m1(groups / scale)
        else:
            scale = largest / (2 ** (self._code_bits - 1) - 1)
            codes = (groups / scale).round()
        return (codes * scale).flatten(1)[:, :width].contiguous()

    def bits(self, network: Any) -> float:
        """What a weight would take if packed, with its share of the scales: E4M3 for NVFP4, or else float32."""
        shapes = [linear.weight.shape for linear in _linears(network)]
        scales = sum(rows * -(-width // self._group_size(width)) for rows, width in shapes)
        weights = sum(rows * width for rows, width in shapes)
        return float(self._code_bits + scales * (8 if self.format == "nvfp4" else 32) / weights)

    @property
    def _code_bits(self) -> int:
        return int(self.format[-1])

    def _group_size(self, width: int) -> int:
        return _NVFP4_BLOCK if self.format == "nvfp4" else min(self.group or width, width)


def _linears(network: Any) -> list[torch.nn.Linear]:
    return [module for module in network.model.layers.modules() if isinstance(module, torch.nn.Linear)]


def _e4m3(values: torch.Tensor) -> torch.Tensor:
    return values.clamp(-_E4M3_MAX, _E4M3_MAX).to(torch.float8_e4m3fn).float()


def _e2m1(values: torch.Tensor) -> torch.Tensor:
    grid = values.new_tensor(_E2M1)
    return grid[torch.bucketize(values.abs(), (grid[1:] + grid[:-1]) / 2)].copysign(values)
