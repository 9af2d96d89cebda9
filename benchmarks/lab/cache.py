"""OscarCache beside transformers' plain cache and its 2-bit QuantizedCache: divergence, bytes and speed at 4K tokens.

    pip install optimum-quanto hqq
    python -m benchmarks.lab.cache CORPUS_FOLDER WORK_FOLDER

Each cache is filled with the same keys and values of a real conversation, and is then fed that conversation's next
tokens one at a time. The caches take turns at each token, and time is the CPU time of one thread. The model decodes in
bfloat16 and again in float32, since PyTorch's own attention is slow in bfloat16 on a CPU without instructions for it.
QuantizedCache keeps exact only what came after its last flush, so it is filled in two pieces: it ends with as many
exact tokens as OscarCache, and never pays for a flush.
"""

import argparse
import copy
import time
from collections import defaultdict
from itertools import islice
from pathlib import Path
from statistics import fmean, median

import torch
from transformers import DynamicCache, QuantizedCache

from benchmarks.lab.texts import conversations, exchanges, fitted
from rerail.cli.lab import DEFAULT_MODEL
from rerail.lab import OscarCache
from rerail.lab.model import load
from rerail.lab.sweep.measure import divergence

LENGTH, EXACT = 4096, 64 + 256
PLAIN = "Plain"
DTYPES = torch.bfloat16, torch.float32


def contenders(config, shared, per_head):
    def peer(backend, axis_key, axis_value):
        return QuantizedCache(backend, config, 2, axis_key, axis_value, q_group_size=64, residual_length=EXACT + 1)

    return {
        PLAIN: DynamicCache(),
        "OscarCache, fitted": OscarCache(config, rotation=shared),
        "OscarCache, fitted for each head": OscarCache(config, rotation=per_head),
        "OscarCache, Hadamard": OscarCache(config),
        "QuantizedCache, quanto": peer("quanto", 0, 0),
        "QuantizedCache, quanto, keys by channel": peer("quanto", -1, 0),
        "QuantizedCache, HQQ": peer("hqq", 0, 0),
        "QuantizedCache, HQQ, by token": peer("hqq", 1, 1),
    }


def storages(value):
    """The address and size of each tensor's memory, found in the same way for every cache. Rotations count too."""
    if type(value) is torch.Tensor:
        return {value.untyped_storage().data_ptr(): value.untyped_storage().nbytes()}
    if isinstance(value, type):
        return {}
    inner = value if isinstance(value, list | tuple) else value.values() if isinstance(value, dict) else None
    parts = getattr(value, "__dict__", {}).values() if inner is None else inner
    return {address: size for part in parts for address, size in storages(part).items()}


def megabytes(caches):
    return {name: sum(storages(cache).values()) / 1e6 for name, cache in caches.items()}


def fill(caches, read, dtype):
    for index, layer in enumerate(read.layers):
        for piece in (slice(LENGTH - EXACT), slice(LENGTH - EXACT, None)):
            for cache in caches.values():
                cache.update(layer.keys[:, :, piece].to(dtype), layer.values[:, :, piece].to(dtype), index)


def decode(network, caches, tokens, divergences, seconds):
    for token in tokens.split(1, dim=1):
        logits = {}
        for name, cache in caches.items():
            start = time.process_time()
            logits[name] = network(token, cache=cache).logits
            seconds[name].append(time.process_time() - start)
            divergences[name].append(float(divergence(logits[PLAIN], logits[name])))


def print_table(divergences, seconds, held, fixed, steps):
    print("| Cache | KL | KL by text | MB | Of plain | MB when empty | Speed, of plain |\n|---" + "|--:" * 6 + "|")
    for name, each in divergences.items():
        by_text = ", ".join(f"{fmean(each[at : at + steps]):.2f}" for at in range(0, len(each), steps))
        size = f"{held[name]:.3f} | {held[name] / held[PLAIN]:.1%} | {fixed[name]:.3f}"
        speed = median(plain / own for plain, own in zip(seconds[PLAIN], seconds[name], strict=True))
        print(f"| {name} | {fmean(each):.3f} | {by_text} | {size} | {speed:.2f} |")


@torch.no_grad()
def main(corpus, work, texts, steps):
    torch.set_num_threads(1)
    model = load(DEFAULT_MODEL)
    rotations = fitted(model, corpus, work), fitted(model, corpus, work, per_head=True)
    networks = {dtype: copy.deepcopy(model.network).to(dtype) for dtype in DTYPES}
    divergences = {dtype: defaultdict(list) for dtype in DTYPES}
    seconds = {dtype: defaultdict(list) for dtype in DTYPES}
    held = {}
    for text in islice(conversations(model, exchanges(corpus, "chat", held_out=True), LENGTH), texts):
        tokens = torch.tensor([text])
        # The prompt is read once, in float32, which a CPU does many times faster.
        read = model.network.model(tokens[:, :-steps], use_cache=True).past_key_values
        for dtype, network in networks.items():
            caches = contenders(network.config, *rotations)
            fill(caches, read, dtype)
            decode(network, caches, tokens[:, -steps:], divergences[dtype], seconds[dtype])
            held[dtype] = megabytes(caches)

    fixed = megabytes(contenders(model.network.config, *rotations))
    for dtype in DTYPES:
        print(f"\nIn {dtype}, the plain cache decodes {1 / median(seconds[dtype][PLAIN]):.1f} tokens a second.\n")
        print_table(divergences[dtype], seconds[dtype], held[dtype], fixed, steps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--texts", type=int, default=3)
    parser.add_argument("--steps", type=int, default=32)
    main(**vars(parser.parse_args()))
