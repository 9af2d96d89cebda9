"""JSON as clients and engines really write it.

msgspec is fast and strict. What it refuses goes to the standard library: JavaScript leaves a lone surrogate when it
cuts an emoji in half, and Python writes a logprob of `-Infinity`.
"""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


def decoder(shape: type[T]) -> Callable[[bytes], T]:
    """Makes a function that decodes JSON of one shape. It raises `msgspec.DecodeError` for anything else."""
    decode_strictly = msgspec.json.Decoder(shape).decode

    def decode(data: bytes) -> T:
        try:
            return decode_strictly(data)
        except (ValueError, msgspec.DecodeError, RecursionError):
            pass
        try:
            return msgspec.convert(json.loads(str(data, "utf-8-sig", "replace")), shape)
        except (ValueError, RecursionError) as error:
            raise msgspec.DecodeError(str(error)) from None

    return decode


decode: Callable[[bytes], Any] = decoder(object)
decode_object = decoder(dict[str, Any])


def encode(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, default=decode).encode()  # the default is for fields that were left as `Raw`
