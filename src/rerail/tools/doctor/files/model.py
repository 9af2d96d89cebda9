"""A checkpoint in terms that hold for a Hugging Face folder, a GGUF file and what Ollama tells."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import text_of
from rerail.tools.doctor.files.template import render

_TAKES_PARTS = re.compile(r"""for \w+ in message(?:\[.content.\]|\.content)""")  # as some vision models' do
_TAKES_STRINGS = re.compile(r"is (?:not )?(?:string|iterable|sequence)")


class Tensor(NamedTuple):
    type: str
    size: int = 0  # in bytes


@dataclass
class Model:
    name: str = ""
    path: Path | None = None
    config: Json = field(default_factory=dict)  # by Hugging Face's names, with `text_config` and RoPE's folded in
    metadata: Json = field(default_factory=dict)  # a GGUF's own
    source: Json = field(default_factory=dict)  # the config.json beside a GGUF
    sampling: Json = field(default_factory=dict)  # the defaults that come with it
    templates: dict[str, str] = field(default_factory=dict)  # by file, and the one in force first
    go_template: str = ""  # on Ollama, unless it renders this model in code
    tokens: dict[str, int] = field(default_factory=dict)
    special: Json = field(default_factory=dict)  # `bos_token` and its like, as text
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
        """Raises TemplateError if the template refuses these messages, or is broken."""
        if _TAKES_PARTS.search(self.template) and not _TAKES_STRINGS.search(self.template):
            messages = [m | {"content": [{"type": "text", "text": text_of(m.get("content"))}]} for m in messages]
        variables = {"messages": messages, "add_generation_prompt": opening_a_reply, "tools": None, "documents": None}
        return render(self.template, self.special | variables)

    @property
    def family(self) -> str:
        return str(self.config.get("model_type", ""))

    @property
    def quantization(self) -> Json:
        return dict(self.config.get("quantization_config") or {})


def flattened(config: Json) -> Json:
    config = config | (config.get("text_config") or {})
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    rope = dict(rope.get("full_attention") or rope)
    return {"dtype": config.get("torch_dtype")} | rope | config
