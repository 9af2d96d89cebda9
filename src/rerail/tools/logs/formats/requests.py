"""A logged request of any API, as chat messages."""

from typing import Any

from rerail.guard.wire import messages as messages_api
from rerail.guard.wire import responses as responses_api
from rerail.guard.wire.events import Json
from rerail.guard.wire.framing import MISSHAPEN
from rerail.guard.wire.request import given, text_of
from rerail.tools.logs.history import Context, History, asked
from rerail.tools.logs.values import embedded

_MESSAGES_BLOCKS = ("tool_use", "tool_result", "thinking")
_OFTEN_LEFT_OUT = {"id": "", "tool_use_id": "", "call_id": "", "name": "", "input": {}}
_ROLES = {"human": "user", "observation": "tool", "developer": "system"}
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "bot", "model", "ai", "bard", "bing", "function_call"), "assistant")


def context_of(request: Any) -> Context:
    """Empty if the request makes no sense, since its reply is still worth reading."""
    try:
        if isinstance(request, str):
            return asked(request)
        body = {"messages": request} if isinstance(request, list) else request
        if isinstance(embedded(body.get("messages")), list):
            return History(*as_chat(body)).context()
        if body.get("input"):
            chat = responses_api.CODEC.request(body).as_chat.body
            return History(chat["messages"], chat.get("tools")).context()
        return asked(text_of(body.get("prompt") or body.get("messages")))
    except MISSHAPEN:
        return Context()


def as_chat(body: Json) -> tuple[list[Json], list[Json]]:
    """The messages and tools of a Chat Completions, Messages or ShareGPT conversation."""
    messages = [_with_role(message) for message in embedded(body["messages"])]
    tools = embedded(body.get("tools"))
    tools = [tool for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else []
    blocks = (block for m in messages if isinstance(m.get("content"), list) for block in m["content"])
    if any(isinstance(block, dict) and block.get("type") in _MESSAGES_BLOCKS for block in blocks) or any(
        "input_schema" in tool for tool in tools
    ):
        return from_messages_api(messages, body.get("system"), tools)
    system = text_of(body.get("system"))
    return [{"role": "system", "content": system}] * bool(system) + messages, tools


def from_messages_api(messages: list[Json], system: Any = None, tools: Any = None) -> tuple[list[Json], list[Json]]:
    whole = [message | {"content": completed(message["content"] or "")} for message in messages]
    chat = messages_api.CODEC.request({"messages": whole, "system": system, "tools": tools}).as_chat.body
    return chat["messages"], chat.get("tools", [])


def completed(items: Any) -> Any:
    """Blocks or items with the fields that an API requires and a trimmed log may lack."""
    return [_OFTEN_LEFT_OUT | given(**item) for item in items] if isinstance(items, list) else items


def _with_role(message: Json) -> Json:
    role = (message.get("role") or message["from"]).lower()
    spoken = {"content": message["value"]} if "value" in message else message
    return spoken | {"role": _ROLES.get(role, role)}
