"""Reads the events and whole replies of the Responses API."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from rerail.guard.wire.encoding import decode_object, decoder
from rerail.guard.wire.events import Call, Channel, Done, End, Error, Event, Frame, Opaque, Text, Usage
from rerail.guard.wire.framing import Reader
from rerail.guard.wire.responses.request import name_in_chat

_DELTAS: dict[str, Channel] = {
    "response.output_text.delta": "content",
    "response.refusal.delta": "content",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.function_call_arguments.delta": "tool_args",
    "response.custom_tool_call_input.delta": "tool_args",
}
CHANNELS: dict[str, Channel] = {
    "message": "content",
    "reasoning": "reasoning",
    "function_call": "tool_args",
    "custom_tool_call": "tool_args",
}


class _Part(Struct, gc=False):
    text: str = ""
    refusal: str = ""
    logprobs: list[Any] | None = None


class _Item(Struct, gc=False):
    type: str
    id: str | None = None
    call_id: str | None = None
    name: str = ""
    namespace: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    arguments: Any = None
    input: Any = None

    @property
    def key(self) -> str:
        return self.id or self.call_id or ""  # llama.cpp gives a call no id of its own


class _InputDetails(Struct, gc=False):
    cached_tokens: int | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _InputDetails | None = None


class _Ending(Struct, gc=False):
    status: str | None = None
    error: Any = None
    usage: _Usage | None = None


class _Response(_Ending, kw_only=True):
    output: list[_Item]


class _Event(Struct, gc=False):
    type: str = "error"  # llama.cpp sends its errors as in chat
    sequence_number: int | None = None
    delta: str = ""
    logprobs: list[Any] | None = None
    item_id: str = ""
    item: _Item | None = None
    response: _Ending | None = None


_decode_event, _decode_response = decoder(_Event), decoder(_Response)


class ResponsesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[str, int] = {}  # item id to call number
        self._streamed: set[str] = set()  # items whose text came in deltas

    def parse(self, raw: bytes, payload: bytes) -> Frame:
        event = _decode_event(payload)
        if channel := _DELTAS.get(event.type):
            self._streamed.add(event.item_id)
            call = self._calls.get(event.item_id, len(self._calls) - 1) if channel == "tool_args" else 0
            return Frame(raw, (Text(event.delta, channel, 0, call, event.logprobs or None),))
        shape = decode_object(payload)
        if event.type == "error":
            return Frame(raw, (Error.of(shape.get("error", shape)),))
        return Frame(raw, list(self._events(event)), shape)

    def parse_whole(self, body: bytes) -> Frame:
        response = _decode_response(body)
        events = [event for item in response.output for event in self._whole_item(item)]
        return Frame(body, [*events, *self._ending(response)])

    def _events(self, event: _Event) -> Iterator[Event]:
        kind, item = event.type.removeprefix("response."), event.item
        if kind == "output_item.added" and item:
            yield from self._opening(item)
        elif kind == "output_item.done" and item and not self._streamed & {item.key, ""}:
            yield from self._whole_item(item)
        elif kind in ("completed", "incomplete", "failed") and event.response:
            yield from self._ending(event.response)

    def _opening(self, item: _Item) -> Iterator[Event]:
        channel = CHANNELS.get(item.type)
        if channel is None:
            yield Opaque()
        elif channel != "tool_args":
            yield Text("", channel)
        elif item.key not in self._calls:
            call = self._calls[item.key] = len(self._calls)
            yield Call(item.call_id or "", name_in_chat(item.name, item.namespace), 0, call)

    def _whole_item(self, item: _Item) -> Iterator[Event]:
        channel, parts = CHANNELS.get(item.type), item.content or item.summary or ()
        text = "\n".join(part.text or part.refusal for part in parts)
        if channel == "tool_args":
            text = str(item.arguments or item.input or "")
        if text or channel not in ("content", "reasoning"):
            yield from self._opening(item)
        if text and channel:
            logprobs = [entry for part in parts for entry in part.logprobs or ()]
            yield Text(text, channel, 0, self._calls.get(item.key, 0), logprobs or None)

    def _ending(self, response: _Ending) -> Iterator[Event]:
        if response.error:
            yield Error.of(response.error)
            return
        if usage := response.usage:
            yield Usage(
                usage.input_tokens, usage.output_tokens, (usage.input_tokens_details or _InputDetails()).cached_tokens
            )
        status = response.status or "completed"
        yield End({"incomplete": "length", "completed": "tool_calls" if self._calls else "stop"}.get(status, status))
        yield Done()
