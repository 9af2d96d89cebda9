"""The requests, with the fields of vLLM's that the lab acts on. Others are ignored, as vLLM ignores unknown ones."""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from rerail.guard.wire.request import text_of
from rerail.lab.errors import LabError

T = TypeVar("T")

# To ignore these would give a reply of the wrong shape.
_UNSUPPORTED = ("suffix", "use_beam_search", "structured_outputs", "allowed_token_ids", "bad_words")
_ONLY_BY_DEFAULT = {"response_format": {"type": "text"}}
_MOST_STOPS, _MOST_CHOICES, _MOST_LOGPROBS = 4, 64, 20

Alternatives = Annotated[int, Meta(ge=0, le=_MOST_LOGPROBS)]
Text = Annotated[str, Meta(min_length=1)]


class StreamOptions(Struct):
    include_usage: bool | None = False
    continuous_usage_stats: bool | None = False


class Options(Struct, kw_only=True):
    """What chat and completions share, besides their sampling."""

    n: Annotated[int, Meta(ge=1, le=_MOST_CHOICES)] = 1
    stream: bool = False
    stream_options: StreamOptions | None = None
    stop: Text | Annotated[list[Text], Meta(max_length=_MOST_STOPS)] = []
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True
    echo: bool = False
    prompt_logprobs: Alternatives | None = None
    return_token_ids: bool = False
    return_tokens_as_token_ids: bool = False
    cache_salt: str = ""

    def __post_init__(self) -> None:
        if self.stream_options and not self.stream:
            raise ValueError("Stream options can only be defined when `stream=True`.")
        if self.stream and self.prompt_logprobs:
            raise ValueError("`prompt_logprobs` are not available when `stream=True`.")
        if self.stream and self.echo:
            raise ValueError("The lab does not support `echo` in a stream. Leave out one of them.")


class Chat(Struct, kw_only=True):
    messages: Annotated[list[dict[str, Any]], Meta(min_length=1)]
    tools: list[dict[str, Any]] = []
    tool_choice: Any = "auto"
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, Any] = {}
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    echo: bool = False

    def __post_init__(self) -> None:
        if self.echo:
            raise ValueError("The lab supports `echo` only for completions. Leave it out.")
        if self.add_generation_prompt and self.continue_final_message:
            raise ValueError("Cannot set both `continue_final_message` and `add_generation_prompt` to True.")
        if self.top_logprobs and not self.logprobs:
            raise ValueError("when using `top_logprobs`, `logprobs` must be set to true.")
        for message in self.messages:
            if not isinstance(message.get("role"), str):
                raise ValueError("Each message needs a `role`.")
            if not isinstance(message.get("content"), str | list | None):
                raise ValueError("A message's `content` must be text, or a list of parts.")
            message["content"] = text_of(message.get("content"))


class Completion(Struct, kw_only=True):
    prompt: str | Annotated[list[str | int | list[int]], Meta(min_length=1)]
    add_special_tokens: bool = True
    logprobs: Alternatives | None = None


class Detokenize(Struct):
    tokens: list[int]


def decode(raw: bytes) -> dict[str, Any]:
    """Decodes a body and drops its nulls, which mean the default."""
    try:
        body = msgspec.json.decode(raw, type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise LabError(f"The body must be a JSON object: {error}") from None
    body = {field: value for field, value in body.items() if value is not None}
    refused = [field for field in _UNSUPPORTED if body.get(field)]
    refused += [field for field, default in _ONLY_BY_DEFAULT.items() if body.get(field, default) != default]
    if refused:
        raise LabError(f"The lab does not support `{refused[0]}`. Leave it out.")
    return body


def read(body: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(body, kind, strict=False, str_keys=True)
    except msgspec.ValidationError as error:
        raise LabError(str(error)) from None
