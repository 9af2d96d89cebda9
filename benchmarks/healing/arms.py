"""The ladders that were compared: penalties by level, in llama.cpp's words. The first two are those in use."""

from rerail.guard.engines.llamacpp import LlamaCpp
from rerail.guard.engines.vllm import Vllm


def as_on_vllm(*levels):
    """vLLM's repetition penalty sees the whole context, and llama.cpp's only 64 tokens unless told."""
    return tuple(
        {name.replace("repetition", "repeat"): value for name, value in level.items()} | {"repeat_last_n": 1024}
        for level in levels
    )


def with_dry(*levels):
    return tuple(
        {"dry_multiplier": 0.8 + 0.4 * n, "dry_penalty_last_n": 2048} | level for n, level in enumerate(levels)
    )


ARMS = {
    "llamacpp": LlamaCpp.penalties,
    "no-dry": as_on_vllm(*Vllm.penalties),
    "dry": with_dry({}, {"dry_multiplier": 1.6}),
    "dry+1.1": with_dry({"repeat_penalty": 1.1, "repeat_last_n": 128}, {"repeat_penalty": 1.2, "repeat_last_n": 256}),
    "dry+1.15": with_dry({"repeat_penalty": 1.15, "repeat_last_n": 512}, {"repeat_penalty": 1.3, "repeat_last_n": 512}),
    "frequency": as_on_vllm({"frequency_penalty": 0.5}, {"frequency_penalty": 1.0}),
    "frequency+1.1": as_on_vllm(
        {"frequency_penalty": 0.5, "repetition_penalty": 1.1}, {"frequency_penalty": 1.0, "repetition_penalty": 1.2}
    ),
    "1.15": as_on_vllm({"repetition_penalty": 1.15}, {"repetition_penalty": 1.3}),
    "1.2": as_on_vllm({"repetition_penalty": 1.2}, {"repetition_penalty": 1.35}),
}
