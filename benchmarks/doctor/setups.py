"""Servers whose truth is known: the cause that should rank first, or None if healthy, and how to start it."""

from functools import partial

from testbed.lab import lab
from testbed.servers import NO_STOP, llamacpp, ollama

_ONE_SLOT = ("-np", "1")

SETUPS = {
    "lab, 2-bit KV cache": ("kv-quantization", partial(lab, "kv-quantization")),
    "lab, slot reuse": ("concurrency", partial(lab, "slot-reuse")),
    "lab, stale prefix": ("prefix-cache", partial(lab, "stale-prefix")),
    "lab, long context": ("context-length", partial(lab, "long-context")),
    "lab, weights": ("weight-quantization", partial(lab, "weight-quantization")),
    "lab, faulty verifier": ("speculation", partial(lab, "speculation")),
    "lab, stop set": ("stop-set", partial(lab, "stop-set")),
    "lab, template": ("chat-template", partial(lab, "template")),
    "lab, overflow": ("overflow-fp16", partial(lab, "overflow")),
    "llama.cpp, no stop": ("stop-set", partial(llamacpp, *NO_STOP)),
    "llama.cpp, Gemma's template": (
        "chat-template",
        partial(llamacpp, "Q8_0", "--no-jinja", "--chat-template", "gemma"),
    ),
    "llama.cpp, TQ2_0": ("weight-quantization", partial(llamacpp, "TQ2_0")),
    "llama.cpp, RoPE base 1000": ("context-length", partial(llamacpp, "Q8_0", "--rope-freq-base", "1000")),
    "llama.cpp, temperature 2": (
        "sampling",
        partial(llamacpp, "Q8_0", "--temp", "2", "--top-k", "0", "--top-p", "1", "--min-p", "0"),
    ),
    "Ollama, num_ctx 512": ("context-length", partial(ollama, smol="PARAMETER num_ctx 512")),
    "llama.cpp": (None, llamacpp),
    "llama.cpp, Q4_0": (None, partial(llamacpp, "Q4_0")),
    "lab": (None, lab),
    "Ollama": (None, partial(ollama, smol="")),
}
