"""Reads a GGUF model's metadata, from its header or from Ollama.

The `gguf` package's reader takes many seconds, and gives up on a file that is cut short.
"""

import math
import re
import struct
from pathlib import Path
from typing import Any, BinaryIO

from msgspec import Struct, ValidationError, convert

from rerail.guard.wire.events import Json
from rerail.tools.doctor.files.huggingface import read_json, siblings
from rerail.tools.doctor.files.launch import NAMES
from rerail.tools.doctor.files.model import Model, Tensor, config_from

_NUMBERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_LONGEST = 2**26  # of a string or an array


class _ShownByOllama(Struct):
    model_info: Json
    tensors: list[Json] | None = None
    parameters: str = ""
    modelfile: str = ""
    template: str | None = None


def read_gguf(path: Path, overrides: str = "") -> Model:
    """Reads all shards. `overrides` is llama.cpp's --override-kv, of which only the tokenizer's keys are applied."""
    given = re.findall(r"(tokenizer\.[\w.]+)=(?:int|bool):(\d+|true|false)", overrides)
    metadata: Json = {key: int(value) if value.isdigit() else value == "true" for key, value in given}
    tensors: dict[str, Tensor] = {}
    damage = [fault for shard in siblings(path) if (fault := _add_shard(shard, metadata, tensors))]
    model = _described_by(metadata, path.name)
    model.path, model.tensors, model.damage = path, tensors, damage
    model.source = config_from(read_json(path.with_name("config.json"), []))
    return model


def shown_by_ollama(answer: Json, name: str) -> Model | None:
    """Reads Ollama's answer to /api/show. Returns None if it has another shape."""
    try:
        shown = convert(answer, _ShownByOllama)
        model = _described_by(shown.model_info, name)
    except ValidationError:
        return None
    model.tensors = {str(tensor.get("name")): Tensor(str(tensor.get("type"))) for tensor in shown.tensors or ()}
    parameters = re.findall(r'^(\w+) +"?(.*?)"?$', shown.parameters, re.M)
    model.sampling = {name: value for name, value in parameters if name != "stop"}
    if re.search(r"^DRAFT ", shown.modelfile, re.M):
        model.sampling.setdefault("draft_num_predict", "4")
    model.stops |= {value for name, value in parameters if name == "stop"}
    model.templates = {}  # the GGUF's is not the one in force
    renders_in_code = re.search(r"^RENDERER ", shown.modelfile, re.M) or model.family == "gptoss"
    model.go_template = "" if renders_in_code else shown.template or "{{ .Prompt }}"
    return model


def _described_by(metadata: Json, name: str) -> Model:
    model = Model(name, metadata=metadata, adds_bos=metadata.get("tokenizer.ggml.add_bos_token"))
    family = metadata.get("general.architecture")
    config = {theirs: metadata.get(f"{family}.{ours}") for ours, theirs in NAMES.gguf_keys.items()}
    scoring = {"1": "softmax", "2": "sigmoid"}.get(str(metadata.get(f"{family}.expert_gating_func")))
    model.config = config_from(config | {"model_type": family, "scoring_func": scoring})
    if template := convert(metadata.get("tokenizer.chat_template") or "", str):
        model.templates = {"tokenizer.chat_template": template}
    tokens = dict(enumerate(convert(metadata.get("tokenizer.ggml.tokens") or [], list[str])))
    model.tokens = {token: id for id, token in tokens.items()}
    ids = {kind: metadata.get(f"tokenizer.ggml.{kind}_token_id", -1) for kind in ("bos", "eos", "eot", "eom")}
    model.special = {f"{kind}_token": tokens[id] for kind, id in convert(ids, dict[str, int]).items() if id in tokens}
    model.stops = {token for kind, token in model.special.items() if kind != "bos_token"}
    model.implied_stops = set(NAMES.llamacpp_ends.split())
    return model


def _add_shard(path: Path, metadata: Json, tensors: dict[str, Tensor]) -> str:
    """Adds a shard's metadata and tensors, and returns what is wrong with the file, if anything."""
    if not path.is_file():
        return f"{path.name} is missing."
    size = path.stat().st_size
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            return f"{path.name} does not begin as a GGUF file does. It may be a Git LFS pointer or an error page."
        try:
            whole = _Header(file).read_into(metadata, tensors)
        except (struct.error, ValidationError, RecursionError):
            return f"{path.name} has a header that is broken or cut short, in {size:,} bytes."
    return f"{path.name} is cut short: it has {size:,} bytes, and its header needs {whole:,}." if size < whole else ""


class _Header:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def read_into(self, metadata: Json, tensors: dict[str, Tensor]) -> int:
        """Reads the header, and returns the size that the file must have."""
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
        padding = -self._file.tell() % convert(own.get("general.alignment") or 32, int)
        return self._file.tell() + padding + end if tensor_count else 0

    def _unpack(self, format: str) -> tuple[Any, ...]:
        return struct.unpack("<" + format, self._file.read(struct.calcsize("<" + format)))

    def _length(self) -> int:
        length: int = struct.unpack("<Q", self._file.read(8))[0]
        if length > _LONGEST:
            raise struct.error(f"a length of {length}")
        return length

    def _string(self) -> str:
        return self._file.read(self._length()).decode(errors="replace")

    def _value(self, kind: int) -> Any:
        if kind in _NUMBERS:
            return self._unpack(_NUMBERS[kind])[0]
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            raise struct.error(f"a value of type {kind}")
        (kind,), length = self._unpack("I"), self._length()
        if kind in _NUMBERS:
            return self._unpack(f"{length}{_NUMBERS[kind]}")
        return [self._value(kind) for _ in range(length)]
