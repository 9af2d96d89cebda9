"""OSCAR as a cache for transformers."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, DynamicLayer, PreTrainedConfig

from rerail.lab.errors import LabError
from rerail.lab.kv.attention import as_tensor
from rerail.lab.kv.quantizer import KvQuantizer
from rerail.lab.kv.settings import KINDS, KvSettings
from rerail.lab.kv.store import Rows, Store


class OscarCache(Cache):
    """A cache for `model.generate` that packs all but the first and the newest tokens into a few bits.

    Args:
        config: The model's configuration, `model.config`.
        bits: 2, 4 or 8. With 16, keys and values are rotated and nothing more.
        group: Channels that share a scale; at most a whole head.
        rotation: `"none"`, `"hadamard"`, or a folder of rotations such as `rerail lab calibrate` writes.
        k_clip: The quantile of its magnitudes to which a key is clamped; 0 for none. Default: 0.96 at 2 bits, else 0.
        v_clip: The same for values. Default: 0.92 at 2 bits, else 0.
        lloyd_max: Set the four levels by a group's mean and deviation, and not by its extremes.
        prefix: The first tokens, which stay exact.
        recent: The newest tokens, which are exact until they leave this window.

    Raises:
        ValueError: A setting is bad, or the configuration or the rotations are not the model's.
    """

    def __init__(
        self,
        config: PreTrainedConfig,
        *,
        bits: int = 2,
        group: int = 128,
        rotation: str | os.PathLike[str] = "hadamard",
        k_clip: float | None = None,
        v_clip: float | None = None,
        lloyd_max: bool = False,
        prefix: int = 64,
        recent: int = 256,
    ) -> None:
        if not isinstance(config, PreTrainedConfig):
            raise LabError(
                f"OscarCache takes the model's configuration, not a {type(config).__name__}. Pass model.config."
            )
        if not isinstance(rotation, str | os.PathLike):
            raise LabError(f'rotation must be "none", "hadamard" or the path of a folder, not {rotation!r}.')
        settings = KvSettings(
            bits=bits,
            group=group,
            rotation=os.fspath(rotation),
            k_clip=k_clip,
            v_clip=v_clip,
            lloyd_max=lloyd_max,
            prefix=prefix,
            recent=recent,
        )
        config = config.get_text_config(decoder=True)
        quantizer = KvQuantizer(settings, config)
        self._layers = [_Layer(quantizer, index, config) for index in range(config.num_hidden_layers)]
        super().__init__(layers=[*self._layers])

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        """Stores a layer's new tokens, and returns all of its keys and values."""
        if layer_idx >= len(self._layers):
            raise LabError(
                f"The model has more layers than the cache's {len(self._layers)}. Pass this model's own config."
            )
        keys, values = super().update(key_states, value_states, layer_idx, *args, **kwargs)
        return keys, values

    @property
    def nbytes(self) -> int:
        """The memory that its codes, scales and windows hold."""
        return sum(store.nbytes for layer in self._layers for store in layer.stores)


class _Layer(DynamicLayer):
    def __init__(self, quantizer: KvQuantizer, index: int, config: PreTrainedConfig) -> None:
        super().__init__()
        self._quantizer, self._index, self._config = quantizer, index, config
        self.stores: list[Store] = []
        self.record_past = False

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **extra: Any) -> tuple[Tensor, Tensor]:
        if not self.get_seq_length():
            self._quantizer.check(key_states, self._index, "k")
            self._quantizer.check(value_states, self._index, "v")
            padding = _left_padding(extra.get("kwargs", {}).get("position_ids"), len(key_states))
            self.stores = [Store(self._quantizer, self._index, kind, key_states, padding) for kind in KINDS]
            self.is_initialized = True
        self.crop(0)
        keys, values = self._append(self.stores[0], key_states), self._append(self.stores[1], value_states)
        if not self.record_past:
            self.crop(0)
        return keys, values

    def _append(self, store: Store, new: Tensor) -> Tensor:
        rows = store.append(new)
        if not isinstance(rows, Rows):
            return rows
        # Many queries share the cost of unpacking, and other kinds of attention have kernels that need real memory.
        return as_tensor(rows) if new.shape[2] == 1 and self._config._attn_implementation == "sdpa" else rows.unpack()

    def activate_past_recording(self, **_: Any) -> None:
        """Drafts must push nothing out of the recent window until `crop` has removed the rejected ones."""
        self.record_past = True

    def crop(self, tokens_to_remove: int) -> None:
        if tokens_to_remove > 0:
            raise ValueError(f"crop takes the number of tokens to remove as a negative, not {tokens_to_remove}")
        for store in self.stores:
            store.settle(max(len(store) + tokens_to_remove, 0))

    def get_seq_length(self) -> int:
        return len(self.stores[0]) if self.stores else 0

    def reset(self) -> None:
        self.stores, self.is_initialized, self.record_past = [], False, False

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self.batch_select_indices(beam_idx)

    def batch_select_indices(self, indices: Tensor) -> None:
        self._rebatch(lambda tensor: tensor[torch.as_tensor(indices, device=tensor.device)])

    def batch_repeat_interleave(self, repeats: int) -> None:
        self._rebatch(lambda tensor: tensor.repeat_interleave(repeats, dim=0))

    def _rebatch(self, change: Callable[[Tensor], Tensor]) -> None:
        for store in self.stores:
            store.rebatch(change)


def _left_padding(positions: Tensor | None, batch: int) -> Tensor | None:
    """A cache is not shown the attention mask, but a padded sequence's positions lag behind its places."""
    if positions is None or positions.ndim != 2:
        return None
    highest, place = positions.max(-1)
    padding = (place - highest).clamp(min=0).expand(batch)
    return padding if padding.any() else None
