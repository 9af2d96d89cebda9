"""A client's request, in terms that hold for every API."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from rerail.guard.wire.encoding import decode, decode_object
from rerail.guard.wire.events import Json

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"

_HISTORY_FIELDS = ("messages", "input")
_WANTS_ODD_TEXT = ("suffix", "echo", "ignore_eos", "min_tokens")
_GRAMMARS = ("grammar", "json_schema", "structured_outputs", "regex", "ebnf")
_GRAMMARS_OF_OLDER_VLLM = ("guided_json", "guided_regex", "guided_choice", "guided_grammar")
_FILL_IN_THE_MIDDLE = re.compile(r"<[|｜]?fim[_▁-]|<\|code_(?:prefix|suffix)\|>|<SUF>|\[SUFFIX\]")
_TEMPLATED = re.compile(r"<[|｜]\w|<start_of_turn>|\[INST\]|\[gMASK\]|\]~b\]|^(?:### )?Assistant:", re.M)
_split_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class Request(NamedTuple):
    path: str
    body: Json


class Thinking(NamedTuple):
    """What a Messages request says about reasoning. None is for what it leaves open."""

    type: str | None
    budget: int | None
    effort: str | None


def thinking_switches(thinking: Thinking) -> Json:
    """Switches reasoning through the chat template. Model families name the switch differently."""
    enabled = thinking.type != "disabled"
    return given(
        chat_template_kwargs={"enable_thinking": enabled, "thinking": enabled} if thinking.type else None,
        reasoning_effort=thinking.effort if enabled else "none",
    )


@dataclass(frozen=True)
class Dialect:
    """How an engine itself turns Messages and Responses into chat. A retry does the same, to get the same prompt."""

    system_separator: str = "\n"
    drops_billing_header: bool = False  # Claude Code's first system block, which differs in every request
    keeps_blocks: bool = False  # takes several parts of text, references to tools, and `defer_loading`
    namespace_separator: str = "__"
    thinking: Callable[[Thinking], Json] = thinking_switches


class Translation(NamedTuple):
    request: Request  # for chat or completions
    complete: bool = True  # False if it lacks something that the reply depends on


Translator = Callable[[Json, Dialect], Translation]


class _Function(Struct):
    name: str


class _Tool(Struct):
    function: _Function | None = None


class _Format(Struct):
    type: str = "text"


class _Settings(Struct):
    """The fields of a chat or completions request whose shape the guard relies on."""

    prompt: str | list[Any] = ""
    n: int | None = None
    tools: list[_Tool] | None = None
    response_format: _Format | None = None
    stream_options: Json | None = None


class ClientRequest:
    """The history is decoded and translated only when something needs it, which a healthy reply seldom does.

    Attributes:
        sent: The request as it goes to the engine. Its history may still be `msgspec.Raw`.
        settings: The body of the same request for chat or completions, without its history.
    """

    def __init__(self, sent: Request, to_chat: Translator, *, stream: bool) -> None:
        self.sent, self.path, self.stream = sent, sent.path, stream
        self._to_chat = to_chat
        no_history: Json = {field: [] for field in _HISTORY_FIELDS if field in sent.body}
        self._without_history = to_chat(sent.body | no_history, Dialect()).request
        self.settings = self._without_history.body
        self.model = str(self.settings.get("model") or "").encode(errors="replace").decode()  # it is logged and stored
        self.raw = self._without_history.path == COMPLETIONS  # the model continues a text, and there are no turns
        self._checked = checked = msgspec.convert(self.settings, _Settings)

        is_batch = self.raw and isinstance(checked.prompt, list) and not all(type(p) is int for p in checked.prompt)
        self.choices = (checked.n or 1) * (len(checked.prompt) if is_batch else 1)
        limits = (self.settings.get(key) for key in ("max_completion_tokens", "max_tokens", "n_predict"))
        self.max_tokens: int | None = next((n for n in limits if isinstance(n, int) and n > 0), None)
        callable_tools = () if self.settings.get("tool_choice") == "none" else checked.tools or ()
        self.tools = frozenset(tool.function.name for tool in callable_tools if tool.function)

    @cached_property
    def original(self) -> Request:
        """The request in its own API, wholly decoded."""
        return Request(self.path, with_history(self.sent.body))

    def translate(self, dialect: Dialect) -> Translation:
        """Turns the request into one for chat or completions. Raises `msgspec.DecodeError` for a misshapen history."""
        return self._to_chat(self.original.body, dialect)

    @cached_property
    def _translation(self) -> Translation:
        try:
            return self.translate(Dialect())
        except msgspec.DecodeError:  # the engine has the last word on what a history may look like
            return Translation(self._without_history, complete=False)

    @property
    def as_chat(self) -> Request:
        return self._translation.request

    @property
    def translates(self) -> bool:
        """Whether a chat request can say all that this one does, which a retry needs."""
        return self._translation.complete

    @property
    def messages(self) -> list[Json]:
        return [] if self.raw else self.as_chat.body["messages"]

    @cached_property
    def prompt(self) -> str:
        """System, user and tool-result text. An earlier reply's loop must not excuse a new one."""
        if self.raw:
            return text_of(self._checked.prompt)
        return "\n".join(text_of(m.get("content")) for m in self.messages if m["role"] != "assistant")

    @property
    def last_user_message(self) -> str:
        said = (text_of(message.get("content")) for message in reversed(self.messages) if message["role"] == "user")
        return self.prompt if self.raw else next(filter(None, said), "")

    @property
    def greedy(self) -> bool:
        return self.settings.get("temperature") == 0 or self.settings.get("top_k") == 1

    @property
    def seed(self) -> int | None:
        seed = self.settings.get("seed")
        return seed if isinstance(seed, int) and seed >= 0 else None

    @property
    def structured(self) -> bool:
        """Whether a grammar shapes the answer. It would start again after a prefill."""
        formatted = (self._checked.response_format or _Format()).type != "text"
        return formatted or any(map(self.settings.get, _GRAMMARS + _GRAMMARS_OF_OLDER_VLLM))

    @property
    def wants_odd_text(self) -> bool:
        if any(map(self.settings.get, _WANTS_ODD_TEXT)) or self.settings.get("prompt_logprobs") is not None:
            return True
        return self.raw and _FILL_IN_THE_MIDDLE.search(self.prompt) is not None

    @property
    def bare(self) -> bool:
        """Whether this is a raw prompt in plain words, which an instruct model was never trained to answer."""
        return self.raw and bool(self.prompt) and not _TEMPLATED.search(self.prompt)

    @property
    def prefilled(self) -> bool:
        return any(message["role"] == "assistant" for message in self.messages[-1:])

    @property
    def has_history(self) -> bool:
        return any(message["role"] == "assistant" for message in self.messages)

    @property
    def has_images(self) -> bool:
        parts = (part for m in self.messages if isinstance(m.get("content"), list) for part in m["content"])
        return any(isinstance(part, dict) and "text" not in part for part in parts)

    @property
    def conversation(self) -> str:
        """What every turn of a conversation shares."""
        if key := self.sent.body.get("prompt_cache_key"):
            return f"{self.model} {key}"
        opening = next((m.get("content") for m in self.messages if m["role"] == "user"), None)
        return f"{self.model} {(text_of(opening) or self.prompt)[:10_000]}"

    @property
    def estimated_prompt_tokens(self) -> int:
        body = self.as_chat.body
        strings = _strings([body.get("messages"), body.get("prompt"), body.get("tools")])
        return 1 + sum(len(text.encode(errors="replace")) for text in strings if not text.startswith("data:image")) // 4


def decode_body(data: bytes) -> Json:
    """Decodes a request's fields, but leaves its history as `msgspec.Raw`. Raises `msgspec.DecodeError`."""
    try:
        fields = _split_fields(data)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return decode_object(data)
    return {name: raw if name in _HISTORY_FIELDS else decode(bytes(raw)) for name, raw in fields.items()}


def with_history(body: Json) -> Json:
    """Decodes what `decode_body` left."""
    return {name: decode(bytes(value)) if isinstance(value, Raw) else value for name, value in body.items()}


def text_of(content: Any) -> str:
    """The text of a string, or of a list of strings or content parts."""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    return text_of(content.get("text")) if isinstance(content, dict) else ""


def given(**fields: Any) -> Json:
    """The fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def function_call(call_id: str, name: str, arguments: str) -> Json:
    """A tool call as chat writes it."""
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def schema_format(schema: Any) -> Json:
    return {"type": "json_schema", "json_schema": {"name": "output", "schema": schema}}


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
