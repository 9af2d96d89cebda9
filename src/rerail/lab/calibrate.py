"""Fits OSCAR's rotations to what attention is sensitive to, from running sums over a set of prompts."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from rerail.guard.wire.events import Json
from rerail.lab.errors import LabError
from rerail.lab.kv import rotations
from rerail.lab.model import Model, tokens_of
from rerail.tools.logs import files
from rerail.tools.logs.formats.flat import Fields
from rerail.tools.logs.reading import Logs
from rerail.tools.logs.requests import ready_to_send, requests_in
from rerail.tools.logs.source import Source, nothing_read

_EXAMPLE = '{"messages": [{"role": "user", "content": "Hi"}]}'
_TAPPED = "rerail_tapped"
_Tap = Callable[[int, Tensor, Tensor, Tensor], None]


def requests_of(path: Path) -> tuple[list[Json], list[Source]]:
    """Reads requests as `rerail coverage` does, with any final answer. The sources tell what was skipped."""
    logs = Logs(files.find([path]), Fields(prompts_suffice=True))
    requests = [ready_to_send(request) for request, _ in requests_in(logs, with_answers=True) if request["messages"]]
    if not requests:
        raise nothing_read("request", list(logs.sources.values()), f"Each line should be a chat request: {_EXAMPLE}")
    return requests, list(logs.sources.values())


def prompts_of(model: Model, requests: Sequence[Json], budget: int | None) -> list[list[int]]:
    """Renders the prompts, each cut to the model's context, and the last to what is left of the budget."""
    prompts, left = [], budget or sys.maxsize
    for request in requests:
        if prompt := tokens_of(model, request)[: min(left, model.context)]:
            prompts.append(prompt)
        if not (left := left - len(prompt)):
            break
    return prompts


def calibrate(
    model: Model,
    prompts: Sequence[Sequence[int]],
    folder: Path,
    advance: Callable[[int], None] = lambda _: None,
    *,
    per_head: bool = False,
) -> list[Path]:
    """Writes the checkpoints for keys and values. `advance` is told of tokens, each of which is read in both passes."""
    rotations.hadamard(model.head_dim)  # refuses an unsuitable model before the work
    try:
        folder.mkdir(parents=True, exist_ok=True)
        keys, values = targets(model, prompts, advance, per_head=per_head)
        if not (keys.isfinite().all() and values.isfinite().all()):
            raise LabError(f"The activations of {model.name} are not finite. Use a checkpoint in bfloat16 or float32.")
        return [
            rotations.save(folder, "k", [rotations.fit(target) for target in keys]),
            rotations.save(folder, "v", [rotations.fit(target) for target in values]),
        ]
    except OSError as error:
        raise LabError(f"Cannot write to {folder}: {error.strerror}. Choose another folder with --output.") from None


def targets(
    model: Model, prompts: Sequence[Sequence[int]], advance: Callable[[int], None], *, per_head: bool = False
) -> tuple[Tensor, Tensor]:
    """OSCAR's `qqt` and `sst`, each [layers, channels, channels], or with `per_head` [layers, KV heads, ...].

    A key's error matters along the directions that queries use, and a value's as much as its key draws attention.
    That weight depends on all the queries, hence the second pass.
    """
    config, size = model.network.config, model.head_dim
    layers, heads = config.num_hidden_layers, config.num_key_value_heads
    qqt, sst = torch.zeros(2, layers, heads, size, size, dtype=torch.float64)
    weight_sums = torch.zeros(layers, heads, 1, 1, dtype=torch.float64)
    query_rows = sum(map(len, prompts)) * config.num_attention_heads // heads

    def add_queries(layer: int, queries: Tensor, _keys: Tensor, _values: Tensor) -> None:
        sharing = queries.reshape(heads, -1, size)
        qqt[layer] += sharing.mT @ sharing / query_rows

    def add_values(layer: int, _queries: Tensor, keys: Tensor, values: Tensor) -> None:
        weights = (keys @ qqt[layer] * keys).sum(-1, keepdim=True)
        sst[layer] += (values * weights).mT @ values
        weight_sums[layer] += weights.sum(1, keepdim=True)

    for tap in (add_queries, add_values):
        for prompt in prompts:
            _read(model, prompt, tap)
            advance(len(prompt))
    sst /= weight_sums
    return (qqt, sst) if per_head else (qqt.mean(1), sst.mean(1))


@torch.no_grad()
def _read(model: Model, prompt: Sequence[int], tap: _Tap) -> None:
    network = model.network
    usual = network.config._attn_implementation
    network.set_attn_implementation(_TAPPED)
    try:
        network.model(torch.tensor([prompt], device=network.device), use_cache=False, tap=tap)
    finally:
        network.set_attn_implementation(usual)


def _tapped_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, tap: _Tap, **rest: Any
) -> Any:
    """Shows `tap` the rows as they enter attention, after any norm and the rotary embedding."""
    tap(module.layer_idx, *(rows[0].cpu().double() for rows in (query, key, value)))
    return sdpa_attention_forward(module, query, key, value, mask, **rest)


AttentionInterface.register(_TAPPED, _tapped_attention)
