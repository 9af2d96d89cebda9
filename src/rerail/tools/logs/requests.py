"""Logged conversations as chat requests that a server will take."""

import json
from collections.abc import Iterator, Sequence

import msgspec

from rerail.guard.masking import masked, masked_json
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import given, text_of
from rerail.tools.logs.history import texts_of
from rerail.tools.logs.reading import Logs
from rerail.tools.logs.reply import Reply
from rerail.tools.logs.values import embedded


def requests_in(logs: Logs, *, with_answers: bool = False) -> Iterator[tuple[Json, int | None]]:
    """Gives each request, with the length in its log. A record that holds a whole conversation is one request."""
    for reply in logs.replies():
        if not reply.followed and (reply.context.messages or reply.usage.prompt):
            messages = [*reply.context.messages, *(_answer(reply) if with_answers else ())]
            request = given(model=reply.model or None, messages=messages, tools=reply.context.tools or None)
            yield request, reply.usage.prompt


def _answer(reply: Reply) -> Iterator[Json]:
    for channel, text, *_ in reply.passages or ():
        said = {"tool_calls": [{"arguments": text}]} if channel == "tool_args" else {"content": text}
        yield {"role": "assistant", **said}


def ready_to_send(request: Json) -> Json:
    """Makes a request that has only text, has its secrets masked, and asks for a prefill alone."""
    messages = list(_in_order(request["messages"]))
    return request | given(messages=messages, tools=masked_json(request.get("tools")), max_tokens=1)


def _in_order(messages: Sequence[Json]) -> Iterator[Json]:
    """Mends a session that lacks its opening: chat templates want a user to begin, and a call before its result."""
    begun, called = False, False
    for original in messages:
        message = _plain(original)
        if message["role"] == "tool" and not (called and "tool_call_id" in message):
            message = {"role": "user", "content": message["content"]}
        if message["role"] == "assistant":
            called = "tool_calls" in message
            if not begun:
                yield {"role": "user", "content": "Continue."}
        begun |= message["role"] != "system"
        yield message


def _plain(message: Json) -> Json:
    calls = [_call(call) for call in message.get("tool_calls") or ()]
    return given(
        role=message["role"] if message["role"] in ("system", "assistant", "tool") else "user",
        content=_masked_text(text_of(message.get("content"))),
        reasoning_content=masked_json(dict(texts_of(message)).get("reasoning")),
        tool_calls=calls or None,
        tool_call_id=message.get("tool_call_id"),
    )


def _masked_text(text: str) -> str:
    """Masks a text that is JSON, as a tool's result often is, by the names of its fields too."""
    data = embedded(text)
    if isinstance(data, str) or (safe := masked_json(data)) == data:
        return masked(text)
    return json.dumps(safe, ensure_ascii=False)


def _call(call: Json) -> Json:
    """Masks a call's arguments as data, so that they stay valid JSON."""
    function = call.get("function", call)
    arguments = masked_json(embedded(function.get("arguments") or {}))
    encoded = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
    function = {"name": function.get("name"), "arguments": encoded}
    return {"id": call.get("id", ""), "type": "function", "function": function}
