"""Ollama's requests as chat or completions requests."""

from typing import Any

import msgspec
from msgspec import Struct

from rerail.guard.wire.encoding import decode, encode
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import (
    CHAT,
    COMPLETIONS,
    Dialect,
    Request,
    Translation,
    function_call,
    given,
    image_part,
    schema_format,
)

API_CHAT = "/api/chat"
API_GENERATE = "/api/generate"
SAME_IN_CHAT = ("temperature", "top_p", "top_k", "seed", "stop", "frequency_penalty", "presence_penalty")


class _Function(Struct, gc=False):
    name: str
    arguments: Any = None


class ToolCall(Struct, gc=False):
    function: _Function
    id: str = ""

    @property
    def arguments(self) -> str:
        return encode(self.function.arguments or {}).decode()


class Message(Struct, gc=False):
    role: str = "assistant"
    content: str | None = None
    thinking: str | None = None
    images: list[str] | None = None
    tool_calls: list[ToolCall] | None = None


class _Chat(Struct):
    messages: list[Message]


class _Generate(Struct):
    prompt: str
    system: str | None = None
    suffix: str | None = None
    images: list[str] | None = None


def chat_to_chat(body: Json, dialect: Dialect) -> Translation:
    messages: list[Json] = []
    unanswered: list[str] = []  # Ollama pairs calls and results by order, chat by id
    for turn, original in enumerate(msgspec.convert(body, _Chat).messages):
        message = _message(original)
        if calls := original.tool_calls:
            unanswered = [f"call_{turn}_{number}" for number in range(len(calls))]
            pairs = zip(unanswered, calls, strict=True)
            message["tool_calls"] = [function_call(id_, call.function.name, call.arguments) for id_, call in pairs]
        elif original.role == "tool" and unanswered:
            message["tool_call_id"] = unanswered.pop(0)
        messages.append(message)
    return _translation(CHAT, body, given(messages=messages, tools=body.get("tools") or None))


def generate_to_chat(body: Json, dialect: Dialect) -> Translation:
    request = msgspec.convert(body, _Generate)
    if body.get("raw") or request.suffix:
        return _translation(COMPLETIONS, body, given(prompt=request.prompt, suffix=request.suffix))
    system = [{"role": "system", "content": request.system}] if request.system else []
    user = _message(Message("user", request.prompt, images=request.images))
    return _translation(CHAT, body, {"messages": [*system, user]})


def native_message(chat: Json) -> Json:
    """Turns a chat message of text and calls into Ollama's."""
    functions = (call["function"] for call in chat.get("tool_calls") or ())
    calls = [{"function": f | {"arguments": decode(f["arguments"].encode(errors="replace"))}} for f in functions]
    thinking = chat.get("reasoning_content")
    return given(role=chat["role"], content=chat["content"], thinking=thinking, tool_calls=calls or None)


def _translation(path: str, body: Json, fields: Json) -> Translation:
    options = msgspec.convert(body.get("options") or {}, dict[str, Any])
    fields |= {key: options[key] for key in SAME_IN_CHAT if key in options}
    fields |= given(model=body.get("model"), logprobs=body.get("logprobs") or None)
    if isinstance(limit := options.get("num_predict"), int) and limit > 0:
        fields["max_tokens"] = limit
    if schema := body.get("format"):
        fields["response_format"] = {"type": "json_object"} if schema == "json" else schema_format(schema)
    return Translation(Request(path, fields))


def _message(message: Message) -> Json:
    content: str | list[Json] = message.content or ""
    if message.images:
        images = [image_part(f"data:image/png;base64,{image}") for image in message.images]
        content = [{"type": "text", "text": content}, *images]
    return given(role=message.role, content=content, reasoning_content=message.thinking or None)
