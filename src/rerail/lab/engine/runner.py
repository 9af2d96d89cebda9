"""One forward pass over the new tokens of many sequences, laid end to end, through the model's own layers."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from rerail.lab.engine.linear import speed_up
from rerail.lab.engine.pages import PAGE
from rerail.lab.engine.sequence import Sequence
from rerail.lab.model import Model

_ATTENTION = "rerail-paged"
_CACHE_BYTES = 3 << 30  # reserved at once, but touched only as it fills
_MOST_CONTEXTS = 16


class Piece(NamedTuple):
    """The tokens that a sequence adds in this pass."""

    sequence: Sequence
    tokens: list[int]
    wanted: int  # how many of the last need logits


class _Batch(NamedTuple):
    cache: torch.Tensor
    written: torch.Tensor  # the slot of each new token
    spans: list[tuple[slice, torch.Tensor, torch.Tensor | None]]  # a piece's place, the slots that it reads, its mask


class Runner:
    def __init__(self, model: Model, alterations: list[Callable[[Any], None]], context: int) -> None:
        # The copy shares the weights, so a fault replaces one and never writes to it.
        network = copy.deepcopy(model.network, {id(weight): weight for weight in model.network.parameters()})
        network.set_attn_implementation(_ATTENTION)
        for alter in alterations:
            alter(network)
        speed_up(network)
        self.network = network
        layers, heads = network.config.num_hidden_layers, network.config.num_key_value_heads
        affordable = _CACHE_BYTES // (layers * 2 * heads * model.head_dim * network.dtype.itemsize)
        self.pages = min(max(affordable, context), _MOST_CONTEXTS * context) // PAGE + 1
        shape = (layers, self.pages * PAGE, 2, heads, model.head_dim)  # keys and values lie side by side
        self.cache = torch.empty(shape, dtype=network.dtype, device=network.device)

    def slots(self, pages: list[int]) -> torch.Tensor:
        """The rows of the cache that these pages hold."""
        starts = torch.tensor(pages, dtype=torch.long)[:, None] * PAGE
        return (starts + torch.arange(PAGE)).flatten().to(self.cache.device)

    def run(self, pieces: list[Piece]) -> tuple[torch.Tensor, ...]:
        """The wanted logits of each piece, in float32 on the CPU."""
        tokens: list[int] = []
        positions: list[int] = []
        wanted: list[int] = []
        written, spans = [], []
        for sequence, new, rows in pieces:
            start, end = sequence.computed, sequence.computed + len(new)
            slots = self.slots(sequence.pages[: end // PAGE + 1])[:end]
            mask = self.cache.new_full((len(new), end), -torch.inf).triu(start + 1) if len(new) > 1 else None
            spans.append((slice(len(tokens), len(tokens) + len(new)), slots, mask))
            written.append(slots[start:])
            tokens += new
            positions += range(start, end)
            wanted += range(len(tokens) - rows, len(tokens))
        device = self.cache.device
        logits: torch.Tensor = self.network(
            input_ids=torch.tensor([tokens], device=device),
            position_ids=torch.tensor([positions], device=device),
            logits_to_keep=torch.tensor(wanted or [0], device=device),
            use_cache=False,
            batch=_Batch(self.cache, torch.cat(written), spans),
        ).logits
        return logits[0, : len(wanted)].float().cpu().split_with_sizes([piece.wanted for piece in pieces])


def _attend(
    layer: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any, batch: _Batch, **more: Any
) -> tuple[torch.Tensor, None]:
    """Takes [1, heads, tokens, channels] and gives [1, tokens, heads, channels], as transformers expects."""
    cache = batch.cache[layer.layer_idx]
    cache.index_copy_(0, batch.written, torch.cat([key, value]).permute(2, 0, 1, 3))
    results = []
    for place, slots, mask in batch.spans:
        keys, values = cache.index_select(0, slots).permute(1, 2, 0, 3).chunk(2)
        queries = query[:, :, place]
        # For one token, the heads that share keys are taken as rows of one head, which reads those keys once.
        rows = queries.reshape(1, keys.shape[1], -1, keys.shape[3]) if mask is None else queries
        result = scaled_dot_product_attention(rows, keys, values, mask, scale=more["scaling"], enable_gqa=True)
        results.append(result.reshape(queries.shape))
    return torch.cat(results, dim=2).transpose(1, 2), None


AttentionInterface.register(_ATTENTION, _attend)
