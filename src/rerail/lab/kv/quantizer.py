"""Rows (one token of one head) to packed bytes and back, and attention's two products with packed rows."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedConfig

from rerail.lab.errors import LabError
from rerail.lab.kv import rotations
from rerail.lab.kv.settings import KINDS, UNQUANTIZED, Kind, KvSettings

# In standard deviations. The levels are evenly spaced, so that one decoder reads both kinds of code.
_LLOYD_MAX_THRESHOLD, _LLOYD_MAX_STEP = 0.98107, 1.1674
_LEAST_SPREAD = 1e-8


class Geometry(NamedTuple):
    layers: int
    channels: int  # of one head
    kv_heads: int


class Packed(NamedTuple):
    """Quantized rows. Tokens are the last dimension, so that decoding runs over contiguous memory.

    At 2 bits, byte j of a row of d channels holds the channels j, j + d/4, j + d/2 and j + 3d/4, low bits first.
    At 16 bits, `codes` holds the rotated channels themselves, and there are no groups.
    """

    codes: Tensor  # [..., bytes, tokens]
    scales: Tensor  # [..., 2, groups, tokens]: each group's lowest value and its step, as the bits of a float16

    @property
    def tokens(self) -> int:
        return self.codes.shape[-1]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Packed":
        return Packed(change(self.codes), change(self.scales))

    def followed_by(self, other: "Packed") -> "Packed":
        return Packed(torch.cat([self.codes, other.codes], -1), torch.cat([self.scales, other.scales], -1))


class KvQuantizer:
    """Quantizes a model's keys and values, which it takes as [..., KV heads, tokens, channels]."""

    def __init__(self, settings: KvSettings, config: PreTrainedConfig) -> None:
        self.settings = settings
        self._geometry = geometry = _geometry_of(config)
        size = geometry.channels
        self._group = min(settings.group, size)
        if size % self._group:
            raise LabError(f"The group must divide the model's heads of {size} channels, and {self._group} does not.")
        if size * settings.bits % 16:
            raise LabError(f"Heads of {size} channels cannot be packed in {settings.bits} bits. Use more bits.")
        if settings.lloyd_max and self._group < size:
            logging.getLogger("rerail").warning(
                "OSCAR's server ignores Lloyd-Max unless a head is one group. To match it, use group=%d.", size
            )
        self._rotations = {kind: _rotations(settings.rotation, kind, geometry) for kind in KINDS}

    def check(self, rows: Tensor, layer: int, kind: Kind) -> None:
        """Refuses rows of another model than the one whose configuration it was given."""
        _, channels, heads = self._geometry
        per_head = any(matrix.ndim == 3 for matrix in self._rotations[kind][layer : layer + 1])
        if rows.shape[-1] != channels or (per_head and rows.shape[-3] != heads):
            raise LabError(
                f"The model caches {rows.shape[-3]} heads of {rows.shape[-1]} channels, and the cache's configuration "
                f"has {heads} of {channels}. Pass this model's own config. Latent attention (MLA) is not supported."
            )

    def restore(self, rows: Tensor, layer: int, kind: Kind) -> Tensor:
        """What attention reads of these rows once they have been stored."""
        return self.unpack(self.pack(rows, layer, kind), layer, kind, rows.dtype)

    def pack(self, rows: Tensor, layer: int, kind: Kind) -> Packed:
        rotated = self._rotate(rows.float(), layer, kind).float()  # under autocast, bfloat16 would overflow the codes
        if self.settings.bits == UNQUANTIZED:
            return Packed(rotated.to(rows.dtype).mT, rows.new_empty(*rows.shape[:-2], 2, 0, rows.shape[-2]))
        groups = _clipped(rotated, self.settings.clip(kind)).unflatten(-1, (-1, self._group))
        codes, lowest, step = _lloyd_max(groups) if self.settings.lloyd_max else _min_max(groups, self.settings.bits)
        shifts = self._shifts(rows.device)
        parts = codes.to(torch.uint8).flatten(-2).mT.unflatten(-2, (len(shifts), -1))
        scales = torch.cat([lowest, step], -1).half().view(torch.int16).transpose(-1, -3)  # autocast refuses float16
        return Packed((parts << shifts).sum(-3, dtype=torch.uint8).contiguous(), scales.contiguous())

    def unpack(self, packed: Packed, layer: int, kind: Kind, dtype: torch.dtype) -> Tensor:
        # A CPU without bfloat16 instructions multiplies such matrices over ten times slower than float32 ones.
        working = torch.float32 if packed.codes.is_cpu else dtype
        if self.settings.bits == UNQUANTIZED:
            rotated = packed.codes.to(working)
        else:
            codes, lowest, step = self._decode(packed, working)
            rotated = codes.mul_(step).add_(lowest).flatten(-3, -2)
        return self._rotate(rotated.mT, layer, kind, back=True).to(dtype)

    def scores(self, queries: Tensor, keys: Packed, layer: int) -> Tensor:
        """`queries @ unpack(keys).mT`, which rotates the few queries and not the many keys."""
        codes, lowest, step = self._decode(keys, queries.dtype)
        by_group = self._rotate(queries, layer, "k").unflatten(-1, (-1, self._group)).transpose(-2, -3)
        products: Tensor = by_group @ codes
        return products.mul_(step).addcmul_(by_group.sum(-1, keepdim=True), lowest).sum(-3)

    def weighted_sum(self, weights: Tensor, values: Packed, layer: int) -> Tensor:
        """`weights @ unpack(values)`, which rotates the few sums and not the many values."""
        codes, lowest, step = self._decode(values, weights.dtype)
        weights = weights.unsqueeze(-3)
        by_group = (weights * step) @ codes.mT + (weights * lowest).sum(-1, keepdim=True)
        return self._rotate(by_group.transpose(-2, -3).flatten(-2), layer, "v", back=True)

    def _decode(self, packed: Packed, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        """The codes as [..., groups, channels, tokens], and lowest values and steps that broadcast over them."""
        parts = packed.codes.unsqueeze(-3) >> self._shifts(packed.codes.device)
        codes = parts.bitwise_and_(2**self.settings.bits - 1).flatten(-3, -2).to(dtype)
        lowest, step = packed.scales.view(torch.float16).to(dtype).unsqueeze(-2).unbind(-4)
        return codes.unflatten(-2, (-1, self._group)), lowest, step

    def _shifts(self, device: torch.device) -> Tensor:
        return torch.arange(0, 8, self.settings.bits, dtype=torch.uint8, device=device).view(-1, 1, 1)

    def _rotate(self, rows: Tensor, layer: int, kind: Kind, *, back: bool = False) -> Tensor:
        if not (matrices := self._rotations[kind]):
            return rows
        matrices[layer] = matrices[layer].to(rows.device)
        rotation = matrices[layer].to(rows.dtype)
        return rows @ (rotation.mT if back else rotation)


def _geometry_of(config: PreTrainedConfig) -> Geometry:
    try:
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        channels = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        return Geometry(config.num_hidden_layers, channels, heads)
    except AttributeError:
        raise LabError(
            f"{type(config).__name__} describes no attention heads. Use a decoder that caches keys and values."
        ) from None


def _rotations(name: str, kind: Kind, geometry: Geometry) -> list[Tensor]:
    if name == "none":
        return []
    if name == "hadamard":
        return [rotations.hadamard(geometry.channels).float()] * geometry.layers
    return rotations.load(Path(name).expanduser(), kind, *geometry)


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
