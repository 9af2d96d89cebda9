"""What the files tell of a server. A part that was not given is empty."""

import re
from dataclasses import dataclass, field, replace

from jinja2 import TemplateError

from rerail.guard.wire.events import Json
from rerail.tools.doctor.files.launch import Launch, is_on
from rerail.tools.doctor.files.log import Log
from rerail.tools.doctor.files.model import Model

_IMAGE_VERSION = re.compile(r"(?:vllm/vllm-openai|lmsysorg/sglang|ollama/ollama):v?(\d[\d.]+)|llama\.cpp:\S*b(\d{4,})")
_FINE_TYPES = {"F32", "F16", "BF16", "Q8_0"}
_SPECULATES = re.compile(r"speculative_(?:config|algo\w*|model)|spec_(?:type|method|default|(?:draft_)?(?:model|hf))")


@dataclass
class Setup:
    model: Model = field(default_factory=Model)
    launch: Launch = field(default_factory=Launch)
    log: Log = field(default_factory=Log)
    served_by: str = ""  # the engine, if a server told it
    served_name: str = ""
    served_version: str = ""
    shown: Model | None = None  # by Ollama

    @property
    def as_served(self) -> "Setup":
        """The setup with Ollama's own copy of the model, whose template and stops may differ from the files'."""
        return replace(self, model=replace(self.shown, damage=self.model.damage)) if self.shown else self

    @property
    def engine(self) -> str:
        return self.served_by or self.launch.engine or self.log.engine

    @property
    def version(self) -> str:
        """The engine's release as numbers with dots between, if the server, the log or the image's tag tells it."""
        tags = _IMAGE_VERSION.findall("".join(self.launch.container[-1:]))
        told = re.search(
            r"\d+(?:\.\d+)*", self.served_version or self.log.told("version") or "".join(tags[0] if tags else "")
        )
        return told[0] if told else ""

    def is_at_least(self, release: str) -> bool:
        ours, theirs = ([int(part[:9]) for part in text.split(".") if part] for text in (self.version, release))
        return ours >= theirs

    @property
    def names(self) -> str:
        """Everything that the checkpoint is called."""
        launched = self.launch.flags.get("model", self.log.told("model")).rstrip("/").rpartition("/")[2]
        return " ".join(filter(None, (self.model.name, launched))) or self.served_name

    def setting(self, name: str) -> str:
        """Returns a setting as the log has it, or else as it was launched."""
        logged = [value for value in self.log.settings.get(name, ()) if value not in ("auto", "None")]
        return next(iter(logged), self.launch.flags.get(name, ""))

    def stated(self, name: str) -> float | None:
        """Returns a number from the launch, or else from the model's defaults."""
        overridden = re.search(rf'"{name}": *([\d.]+)', self.launch.flags.get("override_generation_config", ""))
        value = overridden[1] if overridden else self.launch.flags.get(name, self.model.sampling.get(name))
        found = re.fullmatch(r"(\d{0,20}\.?\d{1,20}(?:e[+-]?\d\d?)?)([kK]?)", str(value))
        return float(found[1]) * {"": 1, "k": 1000, "K": 1024}[found[2]] if found else None

    @property
    def context_per_request(self) -> int:
        """In tokens, or zero if it is not stated. llama.cpp shares its context between its slots."""
        is_shared = self.engine == "llamacpp" and not self.launch.flags.keys() & {"kv_unified", "kvu"}
        context = self.stated("num_ctx") or self.stated("context_length") or 0
        return int(context / ((is_shared and self.stated("parallel")) or 1))

    def variable(self, name: str) -> str | None:
        return self.launch.env.get(name) or next(iter(self.log.settings.get(name, ())), None)

    @property
    def kv_type(self) -> str:
        """The type of the KV cache if it is quantized, and otherwise empty."""
        types = (self.setting(name) for name in ("kv_cache_dtype", "cache_type_k", "cache_type_v"))
        types_and_ollamas = (*types, self.variable("OLLAMA_KV_CACHE_TYPE") or "")
        return next((type for type in types_and_ollamas if not re.fullmatch(r"|auto|b?f(p|loat)?(16|32)", type)), "")

    @property
    def has_exact_cache(self) -> bool:
        """Whether the files show a KV cache of 16 bits or more. In vLLM and SGLang, a checkpoint can quantize it."""
        if not self._is_launch_understood or self.kv_type:
            return False
        by_checkpoint = not self.model.tensors or self.model.config.quantization_config
        return self.engine in ("llamacpp", "ollama") or not by_checkpoint

    @property
    def has_fine_weights(self) -> bool:
        """Whether the files show weights of 8 bits or more, which the launch does not quantize further."""
        types = {tensor.type for tensor in self.model.tensors.values()}
        is_quantized_later = self.setting("quantization") or self.setting("torchao_config")
        return bool(types) and types <= _FINE_TYPES and self._is_launch_understood and not is_quantized_later

    @property
    def _is_launch_understood(self) -> bool:
        return bool(self.launch.engine) and not self.launch.unread

    @property
    def speculation(self) -> str:
        """How the server drafts, in the words of its launch, its log or its Modelfile. Empty if it does not."""
        given = [value for name, value in self.launch.flags.items() if _SPECULATES.fullmatch(name) and is_on(value)]
        return " ".join(given) or self.log.told("speculation") or str(self.model.sampling.get("draft_num_predict", ""))

    @property
    def sliding_window(self) -> int:
        return self.model.config.sliding_window if self.model.config.use_sliding_window else 0

    def templated(self, messages: list[Json]) -> str | None:
        """Applies the publisher's template, if there is one, without the BOS that the server will add."""
        try:
            prompt = self.model.render(messages)
        except TemplateError:
            return None
        return prompt.removeprefix(self.model.special.get("bos_token", "") if self.model.adds_bos else "") or None
