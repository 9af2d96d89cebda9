"""Faster matrices on x86. Decoding waits for memory, and FBGEMM reads 16-bit weights but computes in float32."""

from functools import partial
from typing import Any

import torch
from torch.utils.weak import WeakTensorKeyDictionary

_SMALLEST_FLOAT16 = 2.0**-24
_packed = WeakTensorKeyDictionary()  # packing takes seconds, so engines share it


def speed_up(network: Any) -> None:
    """Leaves alone any matrix that float16 cannot hold. It holds those of a bfloat16 checkpoint."""
    if network.device.type != "cpu" or torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return
    for linear in network.modules():
        if not isinstance(linear, torch.nn.Linear):
            continue
        weight = linear.weight
        if weight not in _packed:
            exact = (weight - weight.half()).abs_().max() <= _SMALLEST_FLOAT16
            _packed[weight] = torch.ops.quantized.linear_prepack_fp16(weight, linear.bias) if exact else None
        if _packed[weight] is not None:
            forward = partial(torch.ops.quantized.linear_dynamic_fp16, W_prepack=_packed[weight])
            linear.forward = forward  # type: ignore[method-assign]
