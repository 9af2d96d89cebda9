"""Reads a Hugging Face folder. Of the weights it reads only the headers."""

import re
from pathlib import Path
from typing import Any

from rerail.guard.wire.events import Json
from rerail.tools.doctor.files.model import Model, Tensor, flattened
from rerail.tools.logs.values import decode

_LARGEST_JSON = 2**28
_SHARD = re.compile(r"(.+-)(\d+)(-of-(\d{1,6})\.\w+)")
_LFS_POINTER = b"version "


def read_folder(folder: Path) -> Model:
    model = Model(name_of(folder), folder)
    config, generation, settings, tokenizer, special, quantization, index, processor = (
        read_json(folder / f"{name}.json", model.damage)
        for name in (
            *("config", "generation_config", "tokenizer_config", "tokenizer", "special_tokens_map"),
            *("hf_quant_config", "model.safetensors.index", "chat_template"),
        )
    )
    model.config = flattened({"quantization_config": quantization.get("quantization")} | config)
    model.sampling = generation
    _add_tokenizer(model, special | settings, tokenizer)
    spellings = {str(id): token for token, id in model.tokens.items()}
    declared = generation.get("eos_token_id", model.config.get("eos_token_id"))
    ids = [*map(str, declared if isinstance(declared, list) else [declared])]
    model.implied_stops = {model.special.get("eos_token", "")}
    model.stops = {spellings[id] for id in ids if id in spellings} or model.implied_stops
    jinja = folder / "chat_template.jinja"
    templates = {
        jinja.name: jinja.read_text("utf-8-sig", "replace") if jinja.is_file() else "",
        "tokenizer_config.json": _default(settings.get("chat_template")),
        "chat_template.json": _default(processor.get("chat_template")),
    }
    model.templates = {name: template for name, template in templates.items() if template.strip()}
    listed = [folder / Path(name).name for name in set(index.get("weight_map", {}).values())]
    present = sorted(folder.glob("*.safetensors"))
    # A folder with no weights at all is a copy of the small files, which is enough for the other checks.
    for shard in sorted(listed or {*present, *siblings(present[0])}) if present else ():
        model.damage += _add_shard(model, shard)
    return model


def name_of(path: Path) -> str:
    """In the hub's cache, the folder itself is named after a commit."""
    path = path.absolute()
    cached = next((part for part in path.parts if part.startswith("models--")), "")
    return cached.removeprefix("models--").replace("--", "/") or path.name


def siblings(shard: Path) -> list[Path]:
    """All the files that a name such as model-00002-of-00005.safetensors speaks of."""
    if not (found := _SHARD.fullmatch(shard.name)):
        return [shard]
    start, number, end, count = found.groups()
    named = [shard.with_name(f"{start}{n:0{len(number)}}{end}") for n in range(int(count) + 1)]
    return named[:-1] if named[0].exists() else named[1:]


def read_json(path: Path, damage: list[str]) -> Json:
    if not path.is_file():
        return {}
    try:
        with path.open(encoding="utf-8-sig") as file:
            return dict(decode(file.read(_LARGEST_JSON)))
    except (ValueError, TypeError, RecursionError) as error:
        damage.append(f"{path.name} is not a JSON object in UTF-8 ({error}).")
        return {}


def _add_tokenizer(model: Model, settings: Json, tokenizer: Json) -> None:
    vocabulary = tokenizer.get("model", {}).get("vocab", {})
    model.tokens = (
        vocabulary if isinstance(vocabulary, dict) else {token: id for id, (token, _) in enumerate(vocabulary)}
    )
    model.tokens |= {added["content"]: added["id"] for added in tokenizer.get("added_tokens", ())}
    model.tokens |= {added["content"]: int(id) for id, added in settings.get("added_tokens_decoder", {}).items()}
    named = {
        name: value for name, value in settings.items() if name.endswith("_token") and isinstance(value, str | dict)
    }
    model.special = {name: value["content"] if isinstance(value, dict) else value for name, value in named.items()}
    bos, processor = model.special.get("bos_token"), tokenizer.get("post_processor") or {}
    first = (step["single"][0] for step in processor.get("processors", [processor]) if step.get("single"))
    added = any(piece.get("SpecialToken", {}).get("id") == bos for piece in first) if tokenizer and bos else None
    model.adds_bos = settings.get("add_bos_token") or added
    model.tokenizer_class = settings.get("tokenizer_class") or ""
    model.is_byte_level = "ByteLevel" in str(tokenizer.get("decoder"))


def _default(template: Any) -> str:
    if isinstance(template, list):
        template = next((named["template"] for named in template if named["name"] == "default"), "")
    return str(template or "")


def _add_shard(model: Model, path: Path) -> list[str]:
    if not path.is_file():
        return [f"{path.name} is missing."]
    size = path.stat().st_size
    with path.open("rb") as file:
        opening = file.read(8)
        length = int.from_bytes(opening, "little")
        if opening == _LFS_POINTER:
            return [f"{path.name} is a Git LFS pointer, and not the weights."]
        try:
            header = decode(file.read(min(length, size, _LARGEST_JSON)).decode())
            spans = {name: entry["data_offsets"] for name, entry in header.items() if name != "__metadata__"}
            model.tensors |= {name: Tensor(header[name]["dtype"], end - start) for name, (start, end) in spans.items()}
        except (ValueError, LookupError, TypeError, AttributeError):
            return [f"{path.name} has a broken header, in {size:,} bytes."]
    whole = 8 + length + max((end for _, end in spans.values()), default=0)
    fault = "is cut short" if size < whole else "is too long"
    return [f"{path.name} {fault}: it has {size:,} bytes, and its header needs {whole:,}."] * (size != whole)
