"""Reads a Hugging Face folder. Of the weights it reads only the headers."""

import re
from pathlib import Path

import jmespath
from msgspec import DecodeError, Struct, convert, json

from rerail.guard.wire.events import Json
from rerail.tools.doctor.files.model import Model, Tensor, config_from
from rerail.tools.logs.values import decode

_LARGEST_JSON = 2**28
_SHARD = re.compile(r"(.+-)(\d+)(-of-(\d{1,6})\.\w+)")
_LFS_POINTER = b"version "


class _Token(Struct):
    content: str
    id: int = -1


class _TensorEntry(Struct):
    dtype: str
    data_offsets: tuple[int, int]


def read_folder(folder: Path) -> Model:
    """Raises msgspec.ValidationError if a file is sound JSON of the wrong shape."""
    model = Model(_name_of(folder), folder)

    def read(name: str) -> Json:
        return read_json(folder / f"{name}.json", model.damage)

    model.config = config_from({"quantization_config": read("hf_quant_config").get("quantization")} | read("config"))
    model.sampling, settings = read("generation_config"), read("tokenizer_config")
    _add_tokenizer(model, read("special_tokens_map") | settings, read("tokenizer"))
    declared = model.sampling.get("eos_token_id", model.config.eos_token_id)
    ids = [str(id) for id in (declared if isinstance(declared, list) else [declared])]
    model.implied_stops = {model.special.get("eos_token", "")}
    model.stops = {token for token, id in model.tokens.items() if str(id) in ids} or model.implied_stops
    jinja = folder / "chat_template.jinja"
    templates = {
        jinja.name: jinja.read_text("utf-8-sig", "replace") if jinja.is_file() else "",
        "tokenizer_config.json": _default_template(settings),
        "chat_template.json": _default_template(read("chat_template")),
    }
    model.templates = {name: template for name, template in templates.items() if template.strip()}
    shard_names = convert(read("model.safetensors.index").get("weight_map", {}), dict[str, str]).values()
    listed = {folder / Path(name).name for name in shard_names}
    present = sorted(folder.glob("*.safetensors"))
    # A folder with no weights at all is a copy of the small files, which is enough for the other checks.
    for shard in sorted(listed or {*present, *siblings(present[0])}) if present else ():
        if fault := _add_shard(model, shard):
            model.damage.append(fault)
    return model


def _name_of(path: Path) -> str:
    """Names the model after its folder, or after its repository if the folder is in the hub's cache."""
    path = path.absolute()
    cached = next((part for part in path.parts if part.startswith("models--")), "")
    return cached.removeprefix("models--").replace("--", "/") or path.name


def siblings(shard: Path) -> list[Path]:
    """Lists all the shards that a name such as model-00002-of-00005.safetensors implies."""
    if not (found := _SHARD.fullmatch(shard.name)):
        return [shard]
    start, number, end, count = found.groups()
    named = [shard.with_name(f"{start}{n:0{len(number)}}{end}") for n in range(int(count) + 1)]
    return named[:-1] if named[0].exists() else named[1:]


def read_json(path: Path, damage: list[str]) -> Json:
    """Returns the object in a file. One that is absent counts as empty, and a broken one is added to `damage`."""
    if not path.is_file():
        return {}
    try:
        with path.open(encoding="utf-8-sig") as file:
            return convert(decode(file.read(_LARGEST_JSON)), Json)
    except (ValueError, DecodeError, RecursionError) as error:
        damage.append(f"{path.name} is not a JSON object in UTF-8 ({error}).")
        return {}


def _add_tokenizer(model: Model, settings: Json, tokenizer: Json) -> None:
    vocabulary = convert(jmespath.search("model.vocab", tokenizer) or {}, dict[str, int] | list[tuple[str, float]])
    if isinstance(vocabulary, list):  # a Unigram model's, with a score for each token
        vocabulary = {token: id for id, (token, _) in enumerate(vocabulary)}
    added = convert(tokenizer.get("added_tokens") or [], list[_Token])
    by_id = convert(settings.get("added_tokens_decoder") or {}, dict[int, _Token], str_keys=True)
    model.tokens = vocabulary | {token.content: token.id for token in added}
    model.tokens |= {token.content: id for id, token in by_id.items()}
    for name, value in settings.items():
        if name.endswith("_token") and isinstance(value, str | dict):
            model.special[name] = value if isinstance(value, str) else convert(value, _Token).content
    if settings.get("add_bos_token"):
        model.adds_bos = True
    elif tokenizer and "bos_token" in model.special:
        first = jmespath.search(
            "(post_processor.processors || [post_processor])[].single[0].SpecialToken.id", tokenizer
        )
        model.adds_bos = model.special["bos_token"] in (first or ())
    model.tokenizer_class = str(settings.get("tokenizer_class"))
    model.is_byte_level = "ByteLevel" in str(tokenizer.get("decoder"))


def _default_template(settings: Json) -> str:
    """Returns the chat template, or the default one where there is a list of named ones."""
    template = convert(settings.get("chat_template") or "", str | list[dict[str, str]])
    if isinstance(template, str):
        return template
    return next((named.get("template", "") for named in template if named.get("name") == "default"), "")


def _add_shard(model: Model, path: Path) -> str:
    """Adds the tensors of a safetensors file, and returns what is wrong with the file, if anything."""
    if not path.is_file():
        return f"{path.name} is missing."
    size = path.stat().st_size
    with path.open("rb") as file:
        if (opening := file.read(8)) == _LFS_POINTER:
            return f"{path.name} is a Git LFS pointer, and not the weights."
        length = int.from_bytes(opening, "little")
        try:
            header = json.decode(file.read(min(length, size, _LARGEST_JSON)), type=Json)
            header.pop("__metadata__", None)
            entries = convert(header, dict[str, _TensorEntry])
        except (DecodeError, UnicodeDecodeError, RecursionError):
            return f"{path.name} has a broken header, in {size:,} bytes."
    for name, entry in entries.items():
        model.tensors[name] = Tensor(entry.dtype, entry.data_offsets[1] - entry.data_offsets[0])
    whole = 8 + length + max((entry.data_offsets[1] for entry in entries.values()), default=0)
    fault = "is cut short" if size < whole else "is too long"
    return "" if size == whole else f"{path.name} {fault}: it has {size:,} bytes, and its header needs {whole:,}."
