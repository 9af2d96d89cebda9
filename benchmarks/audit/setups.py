"""Servers whose truth is known. None of the quiet faults was used to set the audit's limits."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from testbed.lab import lab
from testbed.servers import llamacpp, sglang, vllm

SHORT_RUN = ("--samples", "16", "--context", "512")
IN_16_BITS = ("--dtype", "bfloat16")


class Setup(NamedTuple):
    server: Callable
    reference: Callable | None = None
    flags: tuple = ()
    runs: int = 1


def _faulty(fault, *flags):
    """A fault that the prefill shares is audited against a sound lab."""
    is_shared = fault.startswith(("weight-quantization", "long-context"))
    return Setup(partial(lab, fault), lab if is_shared else None, flags)


def _llamacpp(flags="", variant="Q8_0"):
    return partial(llamacpp, variant, *flags.split())


_QUIET = (
    "kv-quantization:bits=2",
    "kv-quantization:bits=4,recent=32",
    "slot-reuse:first=1",
    "slot-reuse:first=2,pages=1,rate=0.3",
    "stale-prefix:loaded=0.9",
    "stale-prefix:loaded=0.8,rate=0.3",
    "speculation:top=2",
    "speculation:top=3,ngram=3",
    "weight-quantization:format=int5,group=32",
    "weight-quantization:format=int6,group=64",
    "long-context:tokens=512,factor=1.1",
    "long-context:tokens=1024,factor=1.5",
)
_PLAIN = ("kv-quantization", "slot-reuse", "stale-prefix", "speculation", "weight-quantization", "long-context")

SETUPS = {
    "quiet": {fault: _faulty(fault) for fault in _QUIET},
    "plain": {
        **{fault: _faulty(fault, "--samples", "16") for fault in _PLAIN},
        "llama.cpp, 4-bit cache": Setup(_llamacpp("-ctk q4_0 -ctv q4_0"), llamacpp, SHORT_RUN),
    },
    "sound": {
        "vLLM, bfloat16": Setup(partial(vllm, *IN_16_BITS), None, SHORT_RUN, 4),
        "SGLang, bfloat16": Setup(partial(sglang, *IN_16_BITS), None, SHORT_RUN, 4),
        "vLLM, bfloat16, against the lab in float32": Setup(partial(vllm, *IN_16_BITS), lab, SHORT_RUN, 2),
        "llama.cpp, F16": Setup(_llamacpp(variant="F16"), None, SHORT_RUN, 2),
        "llama.cpp, Q8_0": Setup(llamacpp, None, SHORT_RUN, 2),
        "llama.cpp, Q4_0": Setup(_llamacpp(variant="Q4_0"), None, SHORT_RUN, 2),
        "llama.cpp, n-gram drafts": Setup(_llamacpp("--spec-type ngram-simple"), None, SHORT_RUN, 2),
        "The lab, correct drafts": Setup(partial(lab, "speculation:verifier=correct"), None, SHORT_RUN, 2),
    },
}
