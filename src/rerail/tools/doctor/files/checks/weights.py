"""The weights: whether they are whole, how coarse they are, and whether the config describes them."""

import re
from collections.abc import Iterator
from fnmatch import fnmatch
from statistics import median
from typing import Any

from msgspec import Struct, ValidationError, convert

from rerail.report.words import counted
from rerail.tools.doctor.files.model import Model
from rerail.tools.doctor.files.setup import Setup
from rerail.tools.doctor.findings import HINT, LIKELY, SHOWN, Cause, CauseId, NotTested

_LINEAR = re.compile(r"(?!.*(?:vis|audio|mtp|indexer|eh_proj))(.*layers\.\d+\..*(?:_proj\w*|\.w[123]))\.weight")
_IGNORE_LISTS = ("ignore", "ignored_layers", "modules_to_not_convert", "exclude_modules", "exclude")
_PER_MODULE_RULES = ("dynamic", "extra_config", "quantized_layers", "modules_in_block_to_quantize")
_CONVERTED: dict[str, CauseId] = {
    "max_position_embeddings": "context-length",
    "rope_theta": "rope",
    "original_max_position_embeddings": "rope",
    "scoring_func": "checkpoint-mismatch",
}
_FINER = "Compare with a checkpoint of 4 bits or more, with a scale for each group of 64 or 128 weights."


class _Scheme(Struct):
    bits: float | None = None
    num_bits: float | None = None
    group_size: Any = None
    strategy: Any = None


class _Group(Struct):
    weights: _Scheme | None = None
    targets: Any = None


def check(setup: Setup) -> Iterator[Cause | NotTested]:
    model = setup.model
    if model.damage:
        more = f" In all, {len(model.damage)} files are damaged." if len(model.damage) > 3 else ""
        fix = "Download these files again, and check them all with --verify."
        yield Cause("corrupt-files", SHOWN, " ".join(model.damage[:3]) + more, fix)
    try:
        groups = list(convert(model.config.quantization_config.get("config_groups") or {}, dict[str, _Group]).values())
        if coarse := _coarseness(model, groups):
            yield Cause("weight-quantization", HINT, f"The weights have {coarse}.", _FINER)
        yield from _against_ignore_list(model, groups)
    except (ValidationError, re.error) as error:
        yield NotTested("quantization config", f"It has an unexpected value, so it was not checked: {error}")
    yield from _against_source(model)


def _coarseness(model: Model, groups: list[_Group]) -> str:
    """Says how the weights are quantized, if that is coarse enough to do harm."""
    overall = convert(model.config.quantization_config, _Scheme, strict=False)
    for scheme in [overall, *(group.weights for group in groups if group.weights)]:
        bits = scheme.bits or scheme.num_bits or 16
        if bits <= 3:
            return f"{bits:g} bits each"
        if bits == 4 and (scheme.group_size == -1 or scheme.strategy == "channel"):
            return "4 bits with one scale per row, so one outlier coarsens the whole row"
    tensors = model.tensors
    # colibri keeps the float32 scales of NAME in NAME.qs, and two weights in a byte.
    scaled = [(tensor, tensors[f"{name}.qs"]) for name, tensor in tensors.items() if f"{name}.qs" in tensors]
    per_scale = [8 * weights.size / (scales.size or 1) for weights, scales in scaled]
    is_by_row = per_scale and median(per_scale) > 256
    return "one scale per row, so one outlier coarsens the whole row" if is_by_row else ""


def _against_ignore_list(model: Model, groups: list[_Group]) -> Iterator[Cause]:
    """Checks that the config's list of unquantized modules agrees with the types of the tensors."""
    quantization = model.config.quantization_config
    is_selective = any(map(quantization.get, _PER_MODULE_RULES)) or any(g.targets != ["Linear"] for g in groups)
    if not quantization or not model.tensors or is_selective or quantization.get("quant_method") == "bitsandbytes":
        return
    ignored = {entry for key in _IGNORE_LISTS for entry in convert(quantization.get(key) or [], list[str])}
    patterns = [entry for entry in ignored if "*" in entry or entry.startswith("re:") or "layers." not in entry]
    whole = [name for name, tensor in model.tensors.items() if tensor.type in ("BF16", "F16", "F32")]
    plain = [found[1] for name in whole if (found := _LINEAR.fullmatch(name))]
    tails = {entry.rpartition("layers.")[2] for entry in ignored}  # loaders rename what comes before
    unlisted = [name for name in plain if not (_is_within(name, tails) or any(_matches(p, name) for p in patterns))]
    fix = "Correct the ignore list in the quantization config, or serve another producer's build."
    layers = sorted(entry for entry in ignored if "layers." in entry)
    if unlisted:
        evidence = f"The ignore list lacks {counted(len(unlisted), 'unquantized module')}, such as {unlisted[0]}."
        yield Cause("checkpoint-mismatch", LIKELY, evidence, fix)
    elif layers and not (plain or any(_is_within(name, tails) for name in whole) or {*layers} & {*patterns}):
        evidence = f"The ignore list names no tensor of the checkpoint: it has {layers[0]}, for example."
        yield Cause("checkpoint-mismatch", HINT, evidence, fix)


def _is_within(module: str, tails: set[str]) -> bool:
    parts = module.rpartition("layers.")[2].split(".")
    return any(".".join(parts[:length]) in tails for length in range(1, len(parts) + 1))


def _matches(entry: str, module: str) -> bool:
    if entry.startswith("re:"):
        return re.match(entry[3:], module) is not None
    return f".{entry}." in f".{module}." or fnmatch(module, entry)


def _against_source(model: Model) -> Iterator[Cause]:
    """Checks a GGUF against the config.json beside it."""
    for name, cause in _CONVERTED.items():
        ours, theirs = getattr(model.config, name), getattr(model.source, name)
        is_scaled = name == "max_position_embeddings" and model.config.original_max_position_embeddings
        if ours and theirs and not is_scaled and ours != theirs and (name == "scoring_func" or abs(ours - theirs) > 1):
            evidence = f"The GGUF has {ours} where the config.json beside it has {name} {theirs}."
            yield Cause(cause, LIKELY, evidence, "Convert it again, or set the key with --override-kv.")
