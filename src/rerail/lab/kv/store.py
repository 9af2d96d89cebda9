"""One layer's keys, or its values: the exact prefix, the packed middle and the exact recent window."""

from collections.abc import Callable

import torch
from torch import Tensor

from rerail.lab.kv.quantizer import KvQuantizer
from rerail.lab.kv.settings import Kind


class Store:
    """Tensors are [batch, heads, tokens, channels]. `padding` is each sequence's on the left, if any has some."""

    def __init__(self, quantizer: KvQuantizer, layer: int, kind: Kind, like: Tensor, padding: Tensor | None) -> None:
        self._quantizer, self._layer, self._kind, self._padding = quantizer, layer, kind, padding
        self._prefix = self._recent = like[:, :, :0].clone()
        self._packed = quantizer.pack(self._recent, layer, kind)

    def __len__(self) -> int:
        return sum(part.shape[2] for part in self._parts)

    @property
    def nbytes(self) -> int:
        return sum(part.untyped_storage().nbytes() for part in self._parts)

    def append(self, new: Tensor) -> Tensor:
        """Returns all tokens for attention. The new ones are exact, however many they are."""
        held, room = self._prefix.shape[2], self._quantizer.settings.prefix - self._prefix.shape[2]
        past = len(self)
        middle = self._quantizer.unpack(self._packed, self._layer, self._kind, new.dtype)
        whole = torch.cat([self._prefix, middle, self._recent, new], 2)
        self._recent = torch.cat([self._recent, new[:, :, room:]], 2)
        if self._padding is not None:
            self._move_prefix(whole, self._padding, past)
        elif room:
            self._prefix = whole[:, :, : held + room].clone()
        return whole

    def settle(self, length: int) -> None:
        """Keeps the first `length` tokens, and packs those that have left the recent window."""
        if length < len(self):
            self._prefix = self._prefix[:, :, :length]
            self._packed = self._packed[:, :, : length - self._prefix.shape[2]]
            self._recent = self._recent[:, :, : length - self._prefix.shape[2] - self._packed.shape[2]]
        if (leaving := self._recent.shape[2] - self._quantizer.settings.recent) > 0:
            packed = self._quantizer.pack(self._recent[:, :, :leaving], self._layer, self._kind)
            self._packed = torch.cat([self._packed, packed], 2)
            self._recent = self._recent[:, :, leaving:].clone()  # a view would keep the rest alive

    def rebatch(self, change: Callable[[Tensor], Tensor]) -> None:
        self._prefix, self._packed, self._recent = map(change, self._parts)
        self._padding = None if self._padding is None else change(self._padding)

    @property
    def _parts(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._prefix, self._packed, self._recent

    def _move_prefix(self, whole: Tensor, padding: Tensor, past: int) -> None:
        """A padded sequence's prefix is its first real tokens: put those in their places, and take any new ones."""
        length, held = whole.shape[2], self._prefix.shape[2]
        offsets = torch.arange(min(self._quantizer.settings.prefix, length), device=whole.device)
        places = padding[:, None, None, None] + offsets[:, None]
        index = places.clamp(max=length - 1).expand(-1, whole.shape[1], -1, whole.shape[3])
        kept = torch.where(places[:, :, :held] < past, self._prefix, whole.gather(2, index[:, :, :held]))
        self._prefix = whole.scatter_(2, index[:, :, :held], kept).gather(2, index)
