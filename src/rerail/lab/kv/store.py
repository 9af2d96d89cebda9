"""One layer's keys, or its values: the exact prefix, the packed middle and the exact recent window."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rerail.lab.errors import LabError
from rerail.lab.kv.quantizer import KvQuantizer, Packed
from rerail.lab.kv.settings import Kind


class Rows(NamedTuple):
    """What a store holds at one step, without a copy of it."""

    quantizer: KvQuantizer
    layer: int
    kind: Kind
    prefix: Tensor
    middle: Packed
    recent: Tensor
    prefix_places: Tensor | None  # [batch, 1, tokens]: where a padded sequence's prefix belongs, after its padding

    @property
    def lengths(self) -> list[int]:
        return [self.prefix.shape[2], self.middle.tokens, self.recent.shape[2]]

    def unpack(self) -> Tensor:
        middle = self.quantizer.unpack(self.middle, self.layer, self.kind, self.recent.dtype)
        whole = torch.cat([self.prefix, middle, self.recent], 2)
        if self.prefix_places is None:
            return whole
        return whole.scatter_(2, self.prefix_places[..., None].expand_as(self.prefix), self.prefix)


class Store:
    """Tensors are [batch, heads, tokens, channels]. `padding` is each sequence's on the left, if any has some."""

    def __init__(self, quantizer: KvQuantizer, layer: int, kind: Kind, like: Tensor, padding: Tensor | None) -> None:
        self._quantizer, self._layer, self._kind, self._padding = quantizer, layer, kind, padding
        self._prefix_end = quantizer.settings.prefix + (0 if padding is None else int(padding.max()))
        self._prefix = self._recent = like[:, :, :0].clone()
        self._packed = quantizer.pack(self._recent, layer, kind)

    def __len__(self) -> int:
        return self._prefix.shape[2] + self._packed.tokens + self._recent.shape[2]

    @property
    def nbytes(self) -> int:
        return sum(part.untyped_storage().nbytes() for part in (self._prefix, *self._packed, self._recent))

    def append(self, new: Tensor) -> Rows | Tensor:
        """Returns all tokens for attention, as a tensor until the prefix is full. The new ones are always exact."""
        if len(new) != len(self._recent):
            raise LabError(
                f"This OscarCache holds a batch of {len(self._recent)}, and was given one of {len(new)}. "
                "Make a new cache for other prompts."
            )
        held, room = self._prefix.shape[2], self._quantizer.settings.prefix - self._prefix.shape[2]
        past, recent = len(self), torch.cat([self._recent, new], 2)
        rows = Rows(self._quantizer, self._layer, self._kind, self._prefix, self._packed, recent, None)
        if past >= self._prefix_end:
            self._recent = recent
            return rows if self._padding is None else rows._replace(prefix_places=_places(self._padding, held))
        whole = rows.unpack()
        self._recent = recent[:, :, room:].clone()
        if self._padding is None:
            self._prefix = whole[:, :, : held + room].clone()
        else:
            self._move_prefix(whole, self._padding, past)
        return whole

    def settle(self, length: int) -> None:
        """Keeps the first `length` tokens, and packs those that have left the recent window."""
        if length < len(self):
            self._prefix = self._prefix[:, :, :length]
            self._packed = self._packed.map(lambda part: part[..., : length - self._prefix.shape[2]])
            self._recent = self._recent[:, :, : length - self._prefix.shape[2] - self._packed.tokens]
        if (leaving := self._recent.shape[2] - self._quantizer.settings.recent) > 0:
            packed = self._quantizer.pack(self._recent[:, :, :leaving], self._layer, self._kind)
            self._packed = self._packed.followed_by(packed)
            self._recent = self._recent[:, :, leaving:].clone()  # a view would keep the rest alive

    def rebatch(self, change: Callable[[Tensor], Tensor]) -> None:
        self._prefix, self._packed, self._recent = change(self._prefix), self._packed.map(change), change(self._recent)
        self._padding = None if self._padding is None else change(self._padding)

    def _move_prefix(self, whole: Tensor, padding: Tensor, past: int) -> None:
        """A padded sequence's prefix is its first real tokens: put those in their places, and take any new ones."""
        length, held = whole.shape[2], self._prefix.shape[2]
        places = _places(padding, min(self._quantizer.settings.prefix, length))[..., None]
        index = places.clamp(max=length - 1).expand(-1, whole.shape[1], -1, whole.shape[3])
        kept = torch.where(places[:, :, :held] < past, self._prefix, whole.gather(2, index[:, :, :held]))
        self._prefix = whole.scatter_(2, index[:, :, :held], kept).gather(2, index)


def _places(padding: Tensor, tokens: int) -> Tensor:
    """Of each sequence's first real tokens, as [batch, 1, tokens]."""
    return padding[:, None, None] + torch.arange(tokens, device=padding.device)
