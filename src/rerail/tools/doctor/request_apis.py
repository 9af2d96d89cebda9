"""Which API a logged request belongs to, and an agent's transcript back on the API that the agent speaks."""

from collections.abc import Iterator
from itertools import groupby

from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Json
from rerail.guard.wire.ollama import API_CHAT, API_GENERATE
from rerail.guard.wire.request import CHAT, COMPLETIONS, Request, given, text_of
from rerail.tools.logs.values import embedded

_MESSAGES, _RESPONSES = "/v1/messages", "/v1/responses"
_OF_OLLAMA = ("options", "keep_alive", "raw", "think", "format")
_OF_MESSAGES = ("system", "stop_sequences", "output_config", "context_management")
_BLOCKS_OF_MESSAGES = ("tool_use", "tool_result", "thinking", "image")
_CLAUDE_CODES_LIMIT = 32_000  # Messages requires one


def api_of(body: Json, url: str = "") -> str:
    """By the URL if there is one, and else by the fields. Nothing if this is no request."""
    has_messages = isinstance(body.get("messages"), list) and bool(body["messages"])
    if not (has_messages or body.get("prompt") or body.get("input")):
        return ""
    if named := next((path for path in CODECS if url.partition("?")[0].rstrip("/").endswith(path)), ""):
        return named
    is_ollama = any(key in body for key in _OF_OLLAMA)
    if not has_messages:
        return _RESPONSES if body.get("input") else API_GENERATE if is_ollama else COMPLETIONS
    blocks = (block for m in body["messages"] if isinstance(m.get("content"), list) for block in m["content"])
    is_messages = (
        any(key in body for key in _OF_MESSAGES)
        or any("input_schema" in tool for tool in body.get("tools") or ())
        or any(block.get("type") in _BLOCKS_OF_MESSAGES for block in blocks)
    )
    return API_CHAT if is_ollama else _MESSAGES if is_messages else CHAT


def on_agents_api(agent: str, chat: Json) -> Request:
    if agent not in ("Claude Code", "Codex"):
        return Request(CHAT, chat)
    system = text_of([message["content"] for message in chat["messages"] if message["role"] == "system"])
    turns = [message for message in chat["messages"] if message["role"] != "system"]
    if agent == "Codex":
        items = [item for message in turns for item in _items(message)]
        return Request(_RESPONSES, given(model=chat.get("model"), instructions=system or None, input=items))
    messages = [
        {"role": "assistant" if is_reply else "user", "content": [block for one in run for block in _blocks(one)]}
        for is_reply, run in groupby(turns, lambda message: message["role"] == "assistant")
    ]
    functions = [tool["function"] for tool in chat.get("tools", ())]
    tools = [given(name=f["name"], description=f.get("description"), input_schema=f["parameters"]) for f in functions]
    body = given(model=chat.get("model"), system=system or None, messages=messages, tools=tools or None)
    return Request(_MESSAGES, body | {"max_tokens": _CLAUDE_CODES_LIMIT})


def _blocks(message: Json) -> Iterator[Json]:
    text = text_of(message.get("content"))
    if thinking := message.get("reasoning_content"):
        yield {"type": "thinking", "thinking": thinking, "signature": ""}
    if message["role"] == "tool":
        yield {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text}
    elif text:
        yield {"type": "text", "text": text}
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], embedded(call["function"]["arguments"])
        yield {"type": "tool_use", "id": call["id"], "name": name, "input": arguments if arguments != "{}" else {}}


def _items(message: Json) -> Iterator[Json]:
    role, text = message["role"], text_of(message.get("content"))
    if thinking := message.get("reasoning_content"):
        yield {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": thinking}]}
    if role == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": text}
    elif text:
        part = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
        yield {"type": "message", "role": role, "content": [part]}
    for call in message.get("tool_calls", ()):
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}
