"""A Hugging Face model, and chat requests as its tokens."""

from dataclasses import dataclass
from typing import Any

import torch
import transformers

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import text_of
from rerail.lab.errors import LabError
from rerail.tools.logs.values import embedded

# Dense decoders in which every layer attends to the whole context, with rotary positions.
_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "smollm3", "granite", "olmo2")


@dataclass(frozen=True)
class Model:
    name: str
    network: Any  # a transformers causal language model, which the lab never changes
    tokenizer: Any

    @property
    def context(self) -> int:
        return int(self.network.config.max_position_embeddings)

    @property
    def head_dim(self) -> int:
        return int(self.network.model.layers[0].self_attn.head_dim)

    @property
    def stops(self) -> frozenset[int]:
        """The tokens that end a reply."""
        listed = self.network.generation_config.eos_token_id
        found = [*(listed if isinstance(listed, list) else [listed]), self.tokenizer.eos_token_id]
        return frozenset(token for token in found if token is not None)

    def check_tokens(self, tokens: list[int]) -> None:
        size = self.network.config.vocab_size
        if unknown := [token for token in tokens if not 0 <= token < size]:
            raise LabError(f"Token id {unknown[0]} is out of vocabulary, which has {size} tokens.")

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False))

    def chat(self, messages: list[dict[str, Any]], /, **options: Any) -> list[int]:
        """The prompt for a conversation. The options are those of transformers' `apply_chat_template`."""
        if not (self.tokenizer.chat_template or options.get("chat_template")):
            raise LabError(f"{self.name} has no chat template. Use an instruct model, or send raw completions.")
        try:
            text = self.tokenizer.apply_chat_template(
                messages, **{"add_generation_prompt": True, **options, "tokenize": False}
            )
        except Exception as error:  # a template can raise anything
            raise LabError(f"The chat template refused these messages: {_first_line(error)}") from error
        return self.encode(text, add_special_tokens=False)


def load(name: str) -> Model:
    """Loads from the hub or a folder: onto a GPU in the checkpoint's own type, or else onto the CPU in float32."""
    transformers.logging.disable_progress_bar()
    gpu = torch.accelerator.current_accelerator(check_available=True)
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        _check_support(name, config)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        network, loading = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype="auto" if gpu else torch.float32, trust_remote_code=False, output_loading_info=True
        )
    except LabError:
        raise
    except Exception as error:  # the hub, JSON and safetensors each have errors of their own
        raise LabError(
            f"Cannot load {name}: {_first_line(error)} Give --model the name of a model on the Hugging Face hub, "
            "or a folder with its config.json, tokenizer and weights."
        ) from error
    if missing := sorted(loading["missing_keys"]):
        raise LabError(f"{name} lacks weights, such as {missing[0]}. Download it again.")
    return Model(name, network.to(gpu or "cpu").eval().requires_grad_(False), tokenizer)


def _check_support(name: str, config: Any) -> None:
    if config.model_type not in _FAMILIES:
        raise LabError(f"{name} is a {config.model_type} model. The lab runs these: {', '.join(_FAMILIES)}.")
    if getattr(config, "quantization_config", None):
        raise LabError(f"{name} is quantized already. Give the lab the original checkpoint, which it quantizes itself.")
    if getattr(config, "sliding_window", None) and getattr(config, "use_sliding_window", True):
        raise LabError(f"{name} uses sliding-window attention. The lab needs a model with full attention.")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") + "."


def tokens_of(model: Model, request: Json, template: str | None = None) -> list[int]:
    """Renders a chat request as a prompt. A model with no chat template gets the bare text."""
    messages = [_for_template(message) for message in request["messages"]]
    if not (template or model.tokenizer.chat_template):
        return model.encode("\n\n".join(message["content"] for message in messages))
    asking = messages[-1]["role"] != "assistant"
    return model.chat(messages, tools=request.get("tools"), chat_template=template, add_generation_prompt=asking)


def _for_template(message: Json) -> Json:
    """Gives a message its content as text, and a call's arguments as an object, as templates want them."""
    plain = message | {"content": text_of(message.get("content"))}
    if functions := [call.get("function", call) for call in message.get("tool_calls") or ()]:
        plain["tool_calls"] = [
            call | {"function": function | {"arguments": embedded(function.get("arguments") or {})}}
            for call, function in zip(message["tool_calls"], functions, strict=True)
        ]
    return plain
