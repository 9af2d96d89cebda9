"""Rows (one token of one head) to packed bytes and back."""

from pathlib import Path

import torch
from torch import Tensor
from transformers import PreTrainedConfig

from rerail.lab.errors import LabError
from rerail.lab.kv import rotations
from rerail.lab.kv.settings import KINDS, UNQUANTIZED, Kind, KvSettings

# In standard deviations. The levels are evenly spaced, so that one decoder reads both kinds of code.
_LLOYD_MAX_THRESHOLD, _LLOYD_MAX_STEP = 0.98107, 1.1674
_LEAST_SPREAD = 1e-8


def head_dim_of(config: PreTrainedConfig) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


class KvQuantizer:
    """Takes tensors of any shape that ends in the head's channels.

    A packed row is its codes, then each group's lowest value and step in float16. At 2 bits, byte j of a row of d
    channels holds the channels j, j + d/4, j + d/2 and j + 3d/4, low bits first.
    """

    def __init__(self, settings: KvSettings, config: PreTrainedConfig) -> None:
        self.settings = settings
        self._size = size = head_dim_of(config)
        self._group = min(settings.group, size)
        if size % self._group:
            raise LabError(f"The group must divide the model's heads of {size} channels, and {self._group} does not.")
        if size * settings.bits % 16:
            raise LabError(f"Heads of {size} channels cannot be packed in {settings.bits} bits. Use more bits.")
        self._rotations = {kind: _rotations(settings.rotation, kind, config.num_hidden_layers, size) for kind in KINDS}

    def restore(self, rows: Tensor, layer: int, kind: Kind) -> Tensor:
        """What attention reads of these rows once they have been stored."""
        return self.unpack(self.pack(rows, layer, kind), layer, kind, rows.dtype)

    def pack(self, rows: Tensor, layer: int, kind: Kind) -> Tensor:
        turned = rows.float()
        if (rotation := self._rotation(layer, kind, rows.device)) is not None:
            turned = turned @ rotation
        if self.settings.bits == UNQUANTIZED:
            return turned.to(rows.dtype)
        groups = _clipped(turned, self.settings.clip(kind)).unflatten(-1, (-1, self._group))
        codes, lowest, step = _lloyd_max(groups) if self.settings.lloyd_max else _min_max(groups, self.settings.bits)
        shifts = torch.arange(0, 8, self.settings.bits, dtype=torch.uint8, device=rows.device)[:, None]
        parts = codes.to(torch.uint8).flatten(-2).unflatten(-1, (len(shifts), -1))
        packed = (parts << shifts).sum(-2, dtype=torch.uint8)
        return torch.cat([packed, torch.cat([lowest, step], -1).half().flatten(-2).view(torch.uint8)], -1)

    def unpack(self, packed: Tensor, layer: int, kind: Kind, dtype: torch.dtype) -> Tensor:
        """Computes in the model's own type, as a kernel would. At 16 bits that is twice as fast."""
        turned = packed if self.settings.bits == UNQUANTIZED else self._decoded(packed, dtype)
        rotation = self._rotation(layer, kind, packed.device)
        return turned if rotation is None else turned @ rotation.T.to(dtype)

    def _decoded(self, packed: Tensor, dtype: torch.dtype) -> Tensor:
        bits = self.settings.bits
        width = self._size * bits // 8
        dense = packed[..., :width].contiguous()  # strided or broadcast shifts are not vectorized
        codes = torch.cat([dense >> shift for shift in range(0, 8, bits)], -1).bitwise_and_(2**bits - 1)
        scales = packed[..., width:].view(torch.float16).to(dtype).unflatten(-1, (-1, 2))
        groups: Tensor = codes.unflatten(-1, (-1, self._group)).to(dtype)
        return groups.mul_(scales[..., 1:]).add_(scales[..., :1]).flatten(-2)

    def _rotation(self, layer: int, kind: Kind, device: torch.device) -> Tensor | None:
        if not (matrices := self._rotations[kind]):
            return None
        matrices[layer] = matrices[layer].to(device)
        return matrices[layer]


def _rotations(name: str, kind: Kind, layers: int, size: int) -> list[Tensor]:
    if name == "none":
        return []
    if name == "hadamard":
        return [rotations.hadamard(size).float()] * layers
    return rotations.load(Path(name).expanduser(), kind, layers, size)


def _clipped(rows: Tensor, ratio: float) -> Tensor:
    if not ratio:
        return rows
    size = rows.shape[-1]
    limit = rows.abs().topk(size - min(int(ratio * size), size - 1)).values[..., -1:]
    return rows.clamp(-limit, limit)


def _min_max(groups: Tensor, bits: int) -> tuple[Tensor, Tensor, Tensor]:
    lowest, highest = groups.aminmax(dim=-1, keepdim=True)
    step = (highest - lowest).clamp(min=_LEAST_SPREAD) / (2**bits - 1)
    return ((groups - lowest) / step + 0.5).floor(), lowest, step


def _lloyd_max(groups: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    mean = groups.mean(-1, keepdim=True)
    deviation = (groups - mean).square().mean(-1, keepdim=True).sqrt().clamp(min=_LEAST_SPREAD)
    codes = ((groups - mean) / (deviation * _LLOYD_MAX_THRESHOLD) + 2).floor().clamp(0, 3)
    step = deviation * _LLOYD_MAX_STEP
    return codes, mean - 1.5 * step, step
