"""Tells which API a logged request or reply belongs to, and reads it with that API's codec."""

from collections.abc import Sequence
from typing import Any

import msgspec

from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Event, Json
from rerail.guard.wire.framing import Reader, json_line, sse
from rerail.guard.wire.ollama import API_CHAT, API_GENERATE
from rerail.guard.wire.request import CHAT, COMPLETIONS, ClientRequest, Dialect

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
_OLLAMA_FIELDS = ("options", "keep_alive", "raw", "think", "format")
_MESSAGES_FIELDS = ("system", "stop_sequences", "output_config", "context_management")
_MESSAGES_BLOCKS = ("tool_use", "tool_result", "thinking")
_MESSAGES_EVENTS = ("message_start", "message_delta", "message_stop", "content_block_")


def api_of(body: Json, url: str = "") -> str:
    """The path of a request's API, by its URL or else by its fields. It is empty if the body is no request."""
    has_messages = isinstance(body.get("messages"), list) and bool(body["messages"])
    if not (has_messages or body.get("prompt") or body.get("input")):
        return ""
    if named := next((path for path in CODECS if url.partition("?")[0].rstrip("/").endswith(path)), ""):
        return named
    if not has_messages and body.get("input"):
        return RESPONSES
    if any(key in body for key in _OLLAMA_FIELDS):
        return API_CHAT if has_messages else API_GENERATE
    if not has_messages:
        return COMPLETIONS
    return MESSAGES if any(key in body for key in _MESSAGES_FIELDS) or has_messages_blocks(body) else CHAT


def has_messages_blocks(body: Json) -> bool:
    """Whether the request has tools or blocks in a form that only Messages uses."""
    blocks = (block for message in objects_in(body.get("messages")) for block in objects_in(message.get("content")))
    has_tools = any("input_schema" in tool for tool in objects_in(body.get("tools")))
    return has_tools or any(block.get("type") in _MESSAGES_BLOCKS or "source" in block for block in blocks)


def api_of_reply(body: Json) -> str:
    """The path of the API whose codec reads this reply or chunk. It is empty if the body is neither."""
    match body:
        case {"type": str(event)} if event.startswith("response."):
            return RESPONSES
        case {"type": str(event)} if event.startswith(_MESSAGES_EVENTS):
            return MESSAGES
        case {"choices": [{"message": _} | {"delta": _}, *_]} | {"choices": [], "usage": _}:
            return CHAT
        case {"choices": [{"text": _} as choice, *_]} if "label" not in choice:  # which a quiz's choices have
            return CHAT
        case {"role": "assistant", "content": list(), "stop_reason": _}:
            return MESSAGES
        case {"done": bool(), "message": _} | {"done": bool(), "response": _}:
            return API_CHAT
    has_items = any(item.get("type") in ("message", "function_call") for item in objects_in(body.get("output")))
    return RESPONSES if has_items or (body.get("object") == "response" and "output" in body) else ""


def is_chunk(body: Json, *, stream_is_open: bool) -> bool:
    """Whether a reply is part of a stream. A completion's last chunk, and Ollama's, look just like whole replies."""
    match body:
        case {"choices": [{"message": _}, *_]}:
            return False
        case {"done": False} | {"choices": [] | [{"delta": _} | {"finish_reason": None}, *_]}:
            return True
        case {"done": True} | {"choices": list()}:
            return stream_is_open
    return str(body.get("type")).startswith(("response.", *_MESSAGES_EVENTS))


def read_request(api: str, body: Json) -> ClientRequest:
    """Raises a `msgspec.MsgspecError` if the body is malformed."""
    request = CODECS[api].request(body)
    request.translate(Dialect())
    return request


def read_events(reader: Reader, body: Json, *, whole: bool) -> Sequence[Event]:
    """The events of a whole reply or of one chunk. Raises a `msgspec.MsgspecError` if the body is malformed."""
    framed = json_line if whole or reader.json_lines else sse
    (frame,) = [reader.whole(framed(body))] if whole else reader.feed(framed(body))
    if frame.unreadable:
        raise msgspec.ValidationError("The API's codec cannot read it")
    return frame.events


def objects_in(value: Any) -> list[Json]:
    """The JSON objects in a value that should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
