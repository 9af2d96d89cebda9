"""Reads a GGUF's header. The `gguf` package's reader takes many seconds, and gives up on a file that is cut short."""

import math
import re
import struct
from pathlib import Path
from typing import Any, BinaryIO

from rerail.guard.wire.events import Json
from rerail.tools.doctor.files.huggingface import read_json, siblings
from rerail.tools.doctor.files.model import Model, Tensor, flattened

_NUMBERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_STRING = 8
_LONGEST_STRING = 2**26
# A GGUF's keys after the architecture, and their names in config.json.
_CONFIG_NAMES = {
    "context_length": "max_position_embeddings",
    "rope.freq_base": "rope_theta",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "attention.sliding_window": "sliding_window",
    "expert_gating_func": "scoring_func",
}
# llama.cpp ends a turn at these, whatever the metadata says.
_ENDS_BY_SPELLING = """<|eot_id|> <|im_end|> <|end|> <|return|> <|call|> <end_of_turn> <turn|> <|endoftext|> <|eom_id|>
    <EOT> <|end_of_text|> <end_of_utterance> <｜end▁of▁sentence｜> </s>"""


def read_gguf(path: Path, overrides: str = "") -> Model:
    """`overrides` is llama.cpp's --override-kv, of which the tokenizer's count."""
    given = re.findall(r"(tokenizer\.[\w.]+)=(?:int|bool):(\d+|true|false)", overrides)
    metadata: Json = {key: int(value) if value.isdigit() else value == "true" for key, value in given}
    tensors: dict[str, Tensor] = {}
    damage = [fault for shard in siblings(path) if (fault := _add_shard(shard, metadata, tensors))]
    model = described_by(metadata, path.name)
    model.path, model.tensors, model.damage = path, tensors, damage
    model.source = flattened(read_json(path.with_name("config.json"), []))
    return model


def described_by(metadata: Json, name: str) -> Model:
    model = Model(name, metadata=metadata, adds_bos=metadata.get("tokenizer.ggml.add_bos_token"))
    family = metadata.get("general.architecture", "")
    model.config = {theirs: metadata.get(f"{family}.{ours}") for ours, theirs in _CONFIG_NAMES.items()}
    model.config |= {
        "model_type": family,
        "scoring_func": {1: "softmax", 2: "sigmoid"}.get(model.config["scoring_func"]),
    }
    if template := metadata.get("tokenizer.chat_template"):
        model.templates = {"tokenizer.chat_template": template}
    tokens = dict(enumerate(metadata.get("tokenizer.ggml.tokens") or ()))
    model.tokens = {token: id for id, token in tokens.items()}
    ids = {kind: metadata.get(f"tokenizer.ggml.{kind}_token_id", -1) for kind in ("bos", "eos", "eot", "eom")}
    model.special = {f"{kind}_token": tokens[id] for kind, id in ids.items() if id in tokens}
    model.stops = {token for kind, token in model.special.items() if kind != "bos_token"}
    model.implied_stops = set(_ENDS_BY_SPELLING.split())
    return model


def _add_shard(path: Path, metadata: Json, tensors: dict[str, Tensor]) -> str:
    """Gives what is wrong with the file, if anything."""
    if not path.is_file():
        return f"{path.name} is missing."
    size = path.stat().st_size
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            return f"{path.name} does not begin as a GGUF file does. It may be a Git LFS pointer or an error page."
        try:
            whole = _Header(file).read_into(metadata, tensors)
        except (struct.error, KeyError, ValueError, RecursionError):
            return f"{path.name} has a header that is broken or cut short, in {size:,} bytes."
    return f"{path.name} is cut short: it has {size:,} bytes, and its header needs {whole:,}." if size < whole else ""


class _Header:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def read_into(self, metadata: Json, tensors: dict[str, Tensor]) -> int:
        """Gives the size that the file must have."""
        from gguf import GGML_QUANT_SIZES

        kinds = {kind.value: (kind.name, *sizes) for kind, sizes in GGML_QUANT_SIZES.items()}
        _, tensor_count, key_count = self._unpack("IQQ")
        own = {self._string(): self._value(*self._unpack("I")) for _ in range(key_count)}
        end = 0
        for _ in range(tensor_count):
            name, (dimensions,) = self._string(), self._unpack("I")
            *shape, kind, offset = self._unpack("Q" * min(dimensions, 8) + "IQ")
            type, weights, block_bytes = kinds.get(kind, (f"type {kind}", 1, 0))  # forks have types of their own
            tensors[name] = Tensor(type, math.prod(shape) // weights * block_bytes)
            end = max(end, offset + tensors[name].size)
        metadata |= own | metadata
        padding = -self._file.tell() % int(own.get("general.alignment") or 32)
        return self._file.tell() + padding + end if tensor_count else 0

    def _unpack(self, format: str) -> tuple[Any, ...]:
        return struct.unpack("<" + format, self._file.read(struct.calcsize("<" + format)))

    def _string(self) -> str:
        (length,) = struct.unpack("<Q", self._file.read(8))
        if length > _LONGEST_STRING:
            raise ValueError(length)
        return self._file.read(length).decode(errors="replace")

    def _value(self, kind: int) -> Any:
        if kind in _NUMBERS:
            return self._unpack(_NUMBERS[kind])[0]
        if kind == _STRING:
            return self._string()
        kind, length = self._unpack("IQ")
        if length > _LONGEST_STRING:
            raise ValueError(length)
        return (
            self._unpack(f"{length}{_NUMBERS[kind]}")
            if kind in _NUMBERS
            else [self._value(kind) for _ in range(length)]
        )
