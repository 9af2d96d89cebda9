"""The spans of calls to a model, by OpenTelemetry's conventions for generative AI, as OTLP JSON or Jaeger's."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from rerail.guard.wire.events import Json, Usage
from rerail.guard.wire.request import function_call, text_of
from rerail.tools.logs.apis import objects_in
from rerail.tools.logs.formats.format import Format, id_of
from rerail.tools.logs.history import History, chat_message
from rerail.tools.logs.reply import Passage, Reply, ending_of, reply_of
from rerail.tools.logs.values import count_of, embedded, time_of

_ABOVE_SPANS = ("resourceSpans", "batches", "data", "scopeSpans", "instrumentationLibrarySpans")
_CALLS = ("chat", "text_completion", "generate_content")  # an agent's span only repeats those of its calls
_NUMBERED = re.compile(r"gen_ai\.(prompt|completion)\.(\d+)\.(?:tool_calls\.(\d+)\.)?(\w+)")


class OpenTelemetry(Format):
    name = "OpenTelemetry"

    def matches(self, record: Json) -> bool:
        return not record.keys().isdisjoint(_ABOVE_SPANS) and any(_spans(record))

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        spans = list(_spans(record))
        parents = {text_of(span.get("parentSpanId")) for span in spans} - {""}
        for span in spans:
            attributes = _values(span.get("attributes") or span.get("tags"))
            outputs = attributes.get("gen_ai.output.messages") or _numbered(attributes, "completion")
            operation = attributes.get("gen_ai.operation.name", "chat" if outputs else None)
            only_wraps = not outputs and text_of(span.get("spanId")) in parents  # as a framework's span does an SDK's
            if operation in _CALLS and not only_wraps:
                yield from _replies(span, attributes, outputs, line)


def _replies(span: Json, attributes: Json, outputs: Any, line: int) -> Iterator[Reply]:
    def first(*names: str) -> Any:
        return next((attributes[f"gen_ai.{name}"] for name in names if f"gen_ai.{name}" in attributes), None)

    inputs = objects_in(embedded(first("input.messages"))) or _numbered(attributes, "prompt")
    context = History(map(_as_chat, inputs)).context()
    nanoseconds = count_of(span.get("startTimeUnixNano")) or 1000 * (count_of(span.get("startTime")) or 0)
    counts = first("usage.input_tokens", "usage.prompt_tokens"), first("usage.output_tokens", "usage.completion_tokens")
    facts: Json = {
        "id": id_of(attributes | span, "gen_ai.response.id", "spanId", "spanID"),
        "model": text_of(first("response.model", "request.model")),
        "time": time_of(nanoseconds // 10**9),
        "usage": Usage(*map(count_of, counts)),
    }
    messages = objects_in(embedded(outputs))
    for sample, message in enumerate(messages):
        reply = reply_of(_as_chat({"role": "assistant"} | message), line, context, **facts)
        reply.ending, reply.sample = ending_of(message.get("finish_reason")), sample if messages[1:] else None
        yield reply
    if not messages and (text := text_of(outputs)):  # a limit on the length of attributes cuts their JSON
        yield Reply(line, [Passage("content", text, line)], context, gap="shortened" if text[0] == "[" else "", **facts)
    elif not messages:
        yield Reply(line, None, context, **facts)


def _spans(node: Json) -> Iterator[Json]:
    yield from objects_in(node.get("spans"))
    for key in _ABOVE_SPANS:
        for child in objects_in(node.get(key)):
            yield from _spans(child)


def _values(pairs: Any) -> Json:
    return {text_of(pair.get("key")): _value(pair.get("value")) for pair in objects_in(pairs)}


def _value(typed: Any) -> Any:
    """OTLP wraps each value in the name of its type."""
    match typed:
        case {"arrayValue": dict(array)}:
            return [_value(item) for item in objects_in(array.get("values"))]
        case {"kvlistValue": dict(pairs)}:
            return _values(pairs.get("values"))
    return next(iter(typed.values()), None) if isinstance(typed, dict) else typed


def _numbered(attributes: Json, side: str) -> list[Json]:
    """Reads messages by the earlier convention, which has an attribute for each field."""
    messages = defaultdict[int, Json](dict)
    calls = defaultdict[int, defaultdict[str, Json]](lambda: defaultdict(dict))
    for name, value in attributes.items():
        if (match := _NUMBERED.fullmatch(name)) and match[1] == side and len(match[2]) < 9:
            message = messages[number := int(match[2])]
            (calls[number][match[3]] if match[3] else message)[match[4]] = value
    return [
        message | {"parts": [call | {"type": "tool_call"} for call in calls[number].values()]}
        for number, message in sorted(messages.items())
    ]


def _as_chat(message: Json) -> Json:
    def parts(kind: str) -> list[Json]:
        return [part for part in objects_in(message.get("parts")) if part.get("type") == kind]

    def as_text(value: Any) -> str:
        return value if isinstance(value, str) else msgspec.json.encode(value).decode()

    texts = [part.get("content") for part in parts("text")]
    results = [as_text(part.get("response")) for part in parts("tool_call_response")]
    calls = [
        function_call(text_of(p.get("id")), text_of(p.get("name")), as_text(p.get("arguments")))
        for p in parts("tool_call")
    ]
    return chat_message(
        {
            "role": message.get("role") or "user",
            "content": text_of([message.get("content"), texts, results]),
            "reasoning_content": text_of([part.get("content") for part in parts("reasoning")]),
            "tool_calls": calls or message.get("tool_calls"),
        }
    )
