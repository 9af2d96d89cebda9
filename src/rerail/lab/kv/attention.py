"""Attention that reads packed keys and values as they are.

transformers shows a cache no queries: it asks for all keys and values, and hands them to attention. Unpacking them
would rotate every stored row back for each new token. So the cache returns a `PackedTensor`, which takes over
`scaled_dot_product_attention` and rotates only the query and the result. Any other operation unpacks it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._pytree import tree_map_only

from rerail.lab.kv.settings import UNQUANTIZED
from rerail.lab.kv.store import Rows

_METADATA = (Tensor.size, Tensor.dim, *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device")))


def as_tensor(rows: Rows) -> Tensor:
    """Leaves the rows packed, unless there are no codes or PyTorch has to follow each operation."""
    traced = (
        torch.compiler.is_compiling() or torch.is_autocast_enabled(rows.recent.device.type) or rows.recent.requires_grad
    )
    if traced or not rows.middle.tokens or rows.quantizer.settings.bits == UNQUANTIZED:
        return rows.unpack()
    return PackedTensor(rows)


class PackedTensor(Tensor):
    """Stands for `rows.unpack()`, and computes that only if something other than attention reads it."""

    rows: Rows
    _unpacked: Tensor | None = None

    def __new__(cls, rows: Rows) -> "PackedTensor":
        like = rows.recent
        shape = (*like.shape[:2], sum(rows.lengths), like.shape[3])
        tensor = Tensor._make_wrapper_subclass(cls, shape, dtype=like.dtype, device=like.device)
        assert isinstance(tensor, cls)
        tensor.rows = rows
        return tensor

    def unpacked(self) -> Tensor:
        if self._unpacked is None:
            self._unpacked = self.rows.unpack()
        return self._unpacked

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _METADATA:
            return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        if func is scaled_dot_product_attention and (result := _attention(*args, **(kwargs or {}))) is not None:
            return result
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map_only(cls, cls.unpacked, (args, kwargs or {}))
        return func(*args, **kwargs)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """`scaled_dot_product_attention` in float32, or None for a call that needs the unpacked tensors."""
    keys, values = _still_packed(key), _still_packed(value)
    if keys is None or values is None or (keys.kind, values.kind) != ("k", "v"):
        return None
    if dropout_p or is_causal or query.requires_grad or (attn_mask is None and keys.prefix_places is not None):
        return None
    batch, kv_heads, _, channels = keys.recent.shape
    # The query heads that share a KV head are taken as rows of one head, which decodes its keys once.
    queries = query.float().reshape(batch, kv_heads, -1, channels) * (channels**-0.5 if scale is None else scale)
    middle = keys.quantizer.scores(queries, keys.middle, keys.layer)
    scores = torch.cat([queries @ keys.prefix.float().mT, middle, queries @ keys.recent.float().mT], -1)
    if attn_mask is not None:
        scores.view(*query.shape[:3], -1).add_(_bias(attn_mask, keys.prefix_places))
    on_prefix, on_middle, on_recent = scores.softmax(-1).split_with_sizes(keys.lengths, -1)
    result = values.quantizer.weighted_sum(on_middle, values.middle, values.layer)
    result += on_prefix @ values.prefix.float() + on_recent @ values.recent.float()
    return result.reshape(query.shape).to(query.dtype)


def _still_packed(tensor: Tensor) -> Rows | None:
    """A tensor that was unpacked may have been written to."""
    return tensor.rows if isinstance(tensor, PackedTensor) and tensor._unpacked is None else None


def _bias(mask: Tensor, prefix_places: Tensor | None) -> Tensor:
    """The mask as a term to add to the scores, in the order in which the rows are stored."""
    hidden = torch.finfo(torch.float32).min
    bias = torch.where(mask, 0.0, hidden) if mask.dtype == torch.bool else mask.float()
    if prefix_places is None:
        return bias
    # A padded sequence's prefix is stored first. Its own places hold padding or quantized copies, which must not count.
    bias = bias.expand(len(prefix_places), *bias.shape[1:])
    places = prefix_places[:, None].expand(*bias.shape[:3], -1)
    return torch.cat([bias.gather(3, places), bias.scatter(3, places, hidden)[..., places.shape[3] :]], 3)
