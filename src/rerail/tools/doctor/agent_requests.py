"""Turns the chat that was read from an agent's transcript back into a request of the API that the agent uses."""

from collections.abc import Iterator
from itertools import groupby

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import CHAT, Request, given, text_of
from rerail.tools.logs.apis import MESSAGES, RESPONSES
from rerail.tools.logs.values import embedded

_CLAUDE_CODES_LIMIT = 32_000  # Messages requires one


def on_api(api: str, chat: Json) -> Request:
    if api not in (MESSAGES, RESPONSES):
        return Request(CHAT, chat)
    system = text_of([message["content"] for message in chat["messages"] if message["role"] == "system"])
    turns = [message for message in chat["messages"] if message["role"] != "system"]
    if api == RESPONSES:
        items = [item for message in turns for item in _items(message)]
        return Request(RESPONSES, given(model=chat.get("model"), instructions=system or None, input=items))
    messages = [
        {"role": "assistant" if is_reply else "user", "content": [block for one in run for block in _blocks(one)]}
        for is_reply, run in groupby(turns, lambda message: message["role"] == "assistant")
    ]
    functions = [tool["function"] for tool in chat.get("tools", ())]
    tools = [given(name=f["name"], description=f.get("description"), input_schema=f["parameters"]) for f in functions]
    body = given(model=chat.get("model"), system=system or None, messages=messages, tools=tools or None)
    return Request(MESSAGES, body | {"max_tokens": _CLAUDE_CODES_LIMIT})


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
