"""A checkpoint in terms that hold for a Hugging Face folder, a GGUF file and what Ollama tells."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct, ValidationError, convert, structs

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import text_of
from rerail.tools.doctor.files.template import render

_TAKES_PARTS = re.compile(r"""for \w+ in message(?:\[.content.\]|\.content)""")  # as some vision models' do
_TAKES_STRINGS = re.compile(r"is (?:not )?(?:string|iterable|sequence)")


class Tensor(NamedTuple):
    type: str
    size: int = 0  # in bytes


class Config(Struct):
    """What the checks need of config.json, or of a GGUF's keys under the same names."""

    model_type: str = ""
    dtype: str = ""
    max_position_embeddings: int = 0
    original_max_position_embeddings: int = 0
    rope_theta: float = 0
    rope_parameters: Json = {}
    factor: float = 0  # of RoPE scaling
    sliding_window: int = 0
    use_sliding_window: bool = True
    layer_types: Any = None
    num_attention_heads: int = 0
    num_key_value_heads: int = 0
    kv_lora_rank: int = 0  # of latent attention
    index_topk: int = 0  # of sparse attention
    scoring_func: str = ""
    quantization_config: Json = {}
    eos_token_id: Any = None
    unsloth_version: Any = None
    odd: list[str] = []  # the fields that were left out for their type, such as a list with a value for each layer


@dataclass
class Model:
    name: str = ""
    path: Path | None = None
    config: Config = field(default_factory=Config)
    metadata: Json = field(default_factory=dict)  # a GGUF's own
    source: Config = field(default_factory=Config)  # the config.json beside a GGUF
    sampling: Json = field(default_factory=dict)  # the defaults that come with it
    templates: dict[str, str] = field(default_factory=dict)  # by file, and the one in force first
    go_template: str = ""  # on Ollama, unless it renders this model in code
    tokens: dict[str, int] = field(default_factory=dict)
    special: dict[str, str] = field(default_factory=dict)  # `bos_token` and its like, as text
    adds_bos: bool | None = None
    stops: set[str] = field(default_factory=set)  # what the model declares
    implied_stops: set[str] = field(default_factory=set)  # what some engines add
    tokenizer_class: str = ""
    is_byte_level: bool = False
    tensors: dict[str, Tensor] = field(default_factory=dict)
    damage: list[str] = field(default_factory=list)  # a sentence for each file that is not whole

    @property
    def template(self) -> str:
        return next(iter(self.templates.values()), "")

    def render(self, messages: list[Json], *, opening_a_reply: bool = True) -> str:
        """Applies the chat template. Raises TemplateError if it refuses these messages, or is broken."""
        if _TAKES_PARTS.search(self.template) and not _TAKES_STRINGS.search(self.template):
            messages = [m | {"content": [{"type": "text", "text": text_of(m.get("content"))}]} for m in messages]
        variables = {"messages": messages, "add_generation_prompt": opening_a_reply, "tools": None, "documents": None}
        return render(self.template, self.special | variables)

    @property
    def family(self) -> str:
        return self.config.model_type


def config_from(fields: Json) -> Config:
    """Decodes a config, with the settings of its text model and of RoPE folded in."""
    fields = fields | convert(fields.get("text_config") or {}, Json)
    rope = convert(fields.get("rope_parameters") or fields.get("rope_scaling") or {}, Json)
    fields = {"dtype": fields.get("torch_dtype")} | convert(rope.get("full_attention") or rope, Json) | fields
    config = Config()
    for wanted in structs.fields(Config):
        if fields.get(wanted.name) is not None:
            try:
                setattr(config, wanted.name, convert(fields[wanted.name], wanted.type, strict=False))
            except ValidationError:
                config.odd.append(wanted.name)
    return config
