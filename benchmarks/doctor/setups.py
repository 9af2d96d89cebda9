"""Servers whose truth is known: the cause that should rank first, or None if healthy, and how to start each.

Those that are held out must not be used to tune the doctor.
"""

from functools import partial

from testbed.lab import lab
from testbed.servers import NO_STOP, llamacpp, ollama


def _llamacpp(flags, variant="Q8_0"):
    return partial(llamacpp, variant, *flags.split())


SETUPS = {
    "lab, 2-bit KV cache": ("kv-quantization", partial(lab, "kv-quantization")),
    "lab, slot reuse": ("concurrency", partial(lab, "slot-reuse")),
    "lab, stale prefix": ("prefix-cache", partial(lab, "stale-prefix")),
    "lab, long context": ("context-length", partial(lab, "long-context")),
    "lab, int4 weights by row": ("weight-quantization", partial(lab, "weight-quantization")),
    "lab, faulty verifier": ("speculation", partial(lab, "speculation")),
    "lab, stop set": ("stop-set", partial(lab, "stop-set")),
    "lab, template": ("chat-template", partial(lab, "template")),
    "lab, overflow": ("overflow-fp16", partial(lab, "overflow")),
    "llama.cpp, no stop token": ("stop-set", partial(llamacpp, *NO_STOP)),
    "llama.cpp, Zephyr's template": ("chat-template", _llamacpp("--no-jinja --chat-template zephyr")),
    "llama.cpp, TQ2_0": ("weight-quantization", _llamacpp("", "TQ2_0")),
    "llama.cpp, RoPE base 2000": ("context-length", _llamacpp("--rope-freq-base 2000")),
    "llama.cpp, temperature 2": ("sampling", _llamacpp("--temp 2 --top-k 0 --top-p 1 --min-p 0")),
    "llama.cpp, repeat penalty 2": ("sampling", _llamacpp("--repeat-penalty 2 --repeat-last-n -1")),
    "llama.cpp, special tokens shown": ("parser", _llamacpp("--special")),
    "Ollama, num_ctx 512": ("context-length", partial(ollama, smol="PARAMETER num_ctx 512")),
    "held out: lab, half the hits stale": ("prefix-cache", partial(lab, "stale-prefix:rate=0.5")),
    "held out: lab, Gemma's template": ("chat-template", partial(lab, "template:family=gemma")),
    "held out: lab, int3 weights in groups": (
        "weight-quantization",
        partial(lab, "weight-quantization:format=int3,group=64"),
    ),
    "held out: llama.cpp, RoPE base 4000": ("context-length", _llamacpp("--rope-freq-base 4000")),
    "held out: llama.cpp, Llama 2's template": ("chat-template", _llamacpp("--no-jinja --chat-template llama2")),
    "held out: llama.cpp, EOS ignored": ("stop-set", _llamacpp("--ignore-eos")),
    "llama.cpp": (None, llamacpp),
    "llama.cpp, Q4_0": (None, _llamacpp("", "Q4_0")),
    "llama.cpp, F16 in one slot": (None, _llamacpp("-np 1", "F16")),
    "llama.cpp, 8-bit KV cache": (None, _llamacpp("-ctk q8_0 -ctv q8_0")),
    "llama.cpp, n-gram drafts": (None, _llamacpp("--spec-type ngram-simple")),
    "llama.cpp, greedy": (None, _llamacpp("--temp 0")),
    "llama.cpp, small context and a mild penalty": (None, _llamacpp("-c 2048 --repeat-penalty 1.1")),
    "lab": (None, lab),
    "lab, correct verifier": (None, partial(lab, "speculation:verifier=correct")),
    "Ollama": (None, partial(ollama, smol="")),
}
