"""The facts of a setup by name, and the tables' conditions on them. data/known_causes.toml describes both."""

import re
from operator import attrgetter

from msgspec import Struct

from rerail.tools.doctor.data import table
from rerail.tools.doctor.files.launch import is_on, name_of
from rerail.tools.doctor.files.setup import Setup

Conditions = dict[str, str]
_ROPE_BASE = re.compile(r"(?:rope_theta\W+|freq_base=float:)(\d+(?:\.\d+)?(?:e\d+)?)")


class _Table(Struct):
    attributes: dict[str, str]
    traits: dict[str, list[Conditions]]


TABLE = table("facts", _Table)


class Facts:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._known = {name: attrgetter(path)(setup) for name, path in TABLE.attributes.items()} | _computed(setup)

    def __getitem__(self, name: str) -> str:
        """Returns a fact as text, which is empty if the setup does not tell it."""
        setup = self._setup
        match name.split(":"):
            case ["gguf", key]:
                return str(setup.model.metadata.get(key, ""))
            case ["resolved", key]:
                return setup.setting(key)
            case ["default", key]:
                number = setup.stated(key)
                return str(setup.model.sampling.get(key, "")) if number is None else f"{number:g}"
        if name.startswith("--"):
            logged = [value for value in setup.log.arguments.get(name_of(name), ()) if value != "None"]
            return setup.launch.flags.get(name_of(name)) or next(iter(logged), "")
        if name.isupper():
            return setup.variable(name) or ""
        if name in TABLE.traits:
            return "on" if any(map(self.meet, TABLE.traits[name])) else ""
        return str(self._known[name] or "")

    def meet(self, conditions: Conditions) -> bool:
        """Whether all hold. `a|b` holds if either fact fits, and with a leading `!` if neither does."""
        for names, wanted in conditions.items():
            fits = any(_fits(self[name], wanted.removeprefix("!")) for name in names.split("|"))
            if fits == wanted.startswith("!"):
                return False
        return True


def _fits(value: str, wanted: str) -> bool:
    if wanted == "on":
        return is_on(value)
    if wanted.startswith(("< ", "> ")):
        if not re.fullmatch(r"\d{0,20}\.?\d{1,20}", value):
            return False
        return float(value) < float(wanted[2:]) if wanted[0] == "<" else float(value) > float(wanted[2:])
    return bool(value and re.search(wanted, value, re.I))


def _computed(setup: Setup) -> dict[str, object]:
    model, config, flags = setup.model, setup.model.config, setup.launch.flags
    context, trained, kv_heads = setup.context_per_request, config.max_position_embeddings, config.num_key_value_heads
    base, base_flag = setup.stated("rope_freq_base"), "--rope-freq-base"
    for option in setup.launch.options:
        if found := _ROPE_BASE.search(" ".join(option)):
            base, base_flag = float(found[1]), option[0]
    return {
        "model": " ".join([setup.names, flags.get("model", ""), flags.get("served_model_name", ""), model.family]),
        "text": f"{setup.launch.script}\n{setup.log.opening}",
        "foreign_tokenizer": flags.get("tokenizer") != flags.get("model") and flags.get("tokenizer"),
        "query_heads_per_kv_head": kv_heads and config.num_attention_heads // kv_heads,
        "kv_heads_per_gpu": kv_heads / (setup.stated("tensor_parallel_size") or 1),
        "tensor_names": " ".join(model.tensors),
        "tensor_types": {tensor.type for tensor in model.tensors.values()},
        "attention_types": {tensor.type for name, tensor in model.tensors.items() if ".attn_" in name},
        "has_vocabulary": bool(model.special or model.tokens),
        "is_fine_tune": bool(config.unsloth_version or (model.path and (model.path / "adapter_config.json").exists())),
        "pads_with_eos": model.special.get("pad_token", "") == model.special.get("eos_token"),
        "excess_context": 0 < trained < context and not config.factor and context - trained,
        "rope_base": config.rope_theta and f"{config.rope_theta:.0f}",
        "other_rope_base": base and base != config.rope_theta and f"{base:.0f}",
        "rope_base_flag": base_flag,
    }
