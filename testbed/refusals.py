"""The requests that each engine refuses. tests/real/test_scripted.py checks these rules against the engines."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, NotRequired, TypedDict

import msgspec
from msgspec import Meta

CHAT, COMPLETIONS, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/messages", "/v1/responses"
API_CHAT, API_GENERATE = "/api/chat", "/api/generate"


@dataclass(frozen=True)
class Route:
    required: tuple = ()
    types: dict = field(default_factory=dict)  # of the fields that the engine checks. It ignores the others
    conflicts: tuple = ()  # functions of the body, each true of a combination of fields that the engine refuses


class Part(TypedDict):
    type: Literal["text", "image_url", "input_audio", "audio_url", "video_url", "file", "refusal", "thinking"]


class OllamaMessage(TypedDict):
    content: NotRequired[str | list[Part] | None]


class Message(OllamaMessage):
    role: str


class SglangPart(TypedDict):
    type: Literal["text", "image_url", "audio_url", "video_url", "thinking", "tool_reference"]


class SglangMessage(TypedDict):
    content: NotRequired[str | list[SglangPart] | None]
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]


class AnthropicMessage(TypedDict):
    role: Literal["system", "user", "assistant"]
    content: str | list[dict]


class Tool(TypedDict):
    function: dict


class StreamOptions(TypedDict, total=False):
    include_usage: bool | None
    continuous_usage_stats: bool | None


def optional(kind, **limits):
    return Annotated[kind, Meta(**limits)] | None


def non_empty(kind):
    return Annotated[kind, Meta(min_length=1)]


def stream_options_without_a_stream(body):
    return body.get("stream_options") and not body.get("stream")


def continuation_with_a_generation_prompt(body):
    return body.get("continue_final_message") and body.get("add_generation_prompt", True)


def tool_choice_without_tools(body):
    return body.get("tool_choice") not in (None, "none", "auto") and not body.get("tools")


def top_k_of_zero(body):
    return body.get("top_k") == 0


def two_final_assistant_messages(body):
    return [message["role"] for message in body["messages"][-2:]] == ["assistant", "assistant"]


def raw_prompt_with_a_system_prompt(body):
    return body.get("raw") and body.get("system")


SAMPLING = {
    "stream_options": StreamOptions | None,
    "max_tokens": optional(int, ge=1),
    "seed": optional(int, ge=-(2**63), le=2**63 - 1),
    "top_p": optional(float, gt=0, le=1),
    "frequency_penalty": optional(float, ge=-2, le=2),
    "presence_penalty": optional(float, ge=-2, le=2),
}
VLLM_SAMPLING = SAMPLING | {
    "temperature": optional(float, ge=0, le=2),
    "top_k": optional(int, ge=-1),
    "repetition_penalty": optional(float, gt=0),
    "cache_salt": optional(str, pattern=r"^[^@/\\\x00]{1,128}$"),
    "stop": str | optional(list[str], max_length=4),
}
SGLANG_SAMPLING = SAMPLING | {
    "stream": bool,
    "temperature": optional(float, ge=0),
    "repetition_penalty": optional(float, gt=0, le=2),
    "cache_salt": str | list[str] | None,
    "stop": str | optional(list[str], max_length=32),
    "top_k": optional(int, ge=-1),
}
OLLAMA_SAMPLING = {"stream_options": StreamOptions | None, "max_tokens": int | None, "seed": SAMPLING["seed"]}
TOOLS = {"tools": list[Tool] | None}
TEMPLATING = TOOLS | {"continue_final_message": bool}
PROMPT = {"prompt": non_empty(str) | non_empty(list)}
INPUT = {"input": str | list[dict]}
OPTIONS = {"options": dict | None}
ANTHROPIC = Route(("model", "messages", "max_tokens"), {"messages": list[AnthropicMessage]})


ROUTES = {
    "vllm": {
        CHAT: Route(
            ("messages",),
            VLLM_SAMPLING | TEMPLATING | {"messages": non_empty(list[Message])},
            (stream_options_without_a_stream, continuation_with_a_generation_prompt, tool_choice_without_tools),
        ),
        COMPLETIONS: Route(("prompt",), VLLM_SAMPLING | PROMPT, (stream_options_without_a_stream,)),
        MESSAGES: ANTHROPIC,
        RESPONSES: Route(("input",), INPUT),
    },
    "sglang": {
        CHAT: Route(
            ("messages",),
            SGLANG_SAMPLING | TEMPLATING | {"messages": non_empty(list[SglangMessage])},
            (top_k_of_zero, tool_choice_without_tools),
        ),
        COMPLETIONS: Route(("prompt",), SGLANG_SAMPLING | PROMPT, (top_k_of_zero,)),
        MESSAGES: ANTHROPIC,
        RESPONSES: Route(("model", "input"), INPUT),
        API_CHAT: Route(("model", "messages"), OPTIONS | {"messages": list[Message]}),
        API_GENERATE: Route(("model", "prompt"), OPTIONS | {"prompt": str}),
    },
    "llamacpp": {
        CHAT: Route(
            ("messages",),
            TOOLS | {"messages": list[Message]},
            (continuation_with_a_generation_prompt, two_final_assistant_messages),
        ),
        COMPLETIONS: Route(("prompt",), {"prompt": str | list | dict}),
        MESSAGES: Route(("messages",)),
        RESPONSES: Route(("input",), INPUT),
    },
    "ollama": {
        CHAT: Route(("model", "messages"), OLLAMA_SAMPLING | TOOLS | {"messages": non_empty(list[OllamaMessage])}),
        COMPLETIONS: Route(("model",), OLLAMA_SAMPLING | {"prompt": str}),
        MESSAGES: Route(ANTHROPIC.required, {"messages": list[dict]}),
        RESPONSES: Route(("model",), INPUT),
        API_CHAT: Route(("model",), OPTIONS | {"messages": list[dict]}),
        API_GENERATE: Route(("model",), OPTIONS | {"prompt": str}, (raw_prompt_with_a_system_prompt,)),
    },
}
# An engine that cannot run here takes any object on any API.
LENIENT = dict.fromkeys((CHAT, COMPLETIONS, MESSAGES, RESPONSES, API_CHAT, API_GENERATE), Route())


def serves(engine, path):
    return path in ROUTES.get(engine, LENIENT)


def refusal(engine, path, content_type, body):
    """Why the engine refuses this request on a path that it serves, or None if it takes it."""
    if engine in ("vllm", "sglang") and content_type != "application/json":
        return "Unsupported Media Type: Only 'application/json' is allowed"
    if not isinstance(body, dict):
        return "The body is not a JSON object"
    route = ROUTES.get(engine, LENIENT)[path]
    for name in route.required:
        if name not in body:
            return f"{name}: Field required"
    for name in sorted(route.types.keys() & body.keys()):
        try:
            msgspec.convert(body[name], route.types[name])
        except msgspec.ValidationError as error:
            return f"{name}: {error}"
    for conflict in route.conflicts:
        if conflict(body):
            return conflict.__name__.replace("_", " ")
    return None
