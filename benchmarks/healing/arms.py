"""The ladders that were compared: penalties by level, in llama.cpp's words, and options of the guard."""

from rerail.engines.llamacpp import LlamaCpp
from rerail.engines.vllm import Vllm


def as_on_vllm(*levels):
    """vLLM's repetition penalty sees the whole context, and llama.cpp's only 64 tokens unless told."""
    return tuple(
        {name.replace("repetition", "repeat"): value for name, value in level.items()} | {"repeat_last_n": 1024}
        for level in levels
    )


DRY = {"dry_multiplier": 0.8, "dry_penalty_last_n": 1024}
ARMS = {
    "llamacpp": (LlamaCpp.penalties, {}),
    "no-dry": (as_on_vllm(*Vllm.penalties), {}),
    "keep-sampling": (LlamaCpp.penalties, {"keep_sampling": True}),
    "dry": ((DRY, DRY | {"dry_multiplier": 1.6}), {}),
    "frequency": (as_on_vllm({"frequency_penalty": 0.5}, {"frequency_penalty": 1.0}), {}),
    "repetition": (as_on_vllm({"repetition_penalty": 1.15}, {"repetition_penalty": 1.3}), {}),
}
