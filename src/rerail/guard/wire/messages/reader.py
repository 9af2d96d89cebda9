"""Reads the events and whole replies of the Messages API."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from rerail.guard.wire.encoding import decode_object, decoder, encode
from rerail.guard.wire.events import Call, Done, End, Error, Event, Frame, Opaque, Text, Usage
from rerail.guard.wire.framing import Reader

_REASONS = {"end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length", "tool_use": "tool_calls"}


class _Block(Struct, gc=False):
    type: str
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Any = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None

    @property
    def prompt(self) -> int | None:
        parts = self.input_tokens, self.cache_read_input_tokens, self.cache_creation_input_tokens
        return sum(filter(None, parts)) or None


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None
    stop_sequence: str | None = None


class _Opening(Struct, gc=False):
    usage: _Usage | None = None


class _Message(_Delta, kw_only=True):
    content: list[_Block]
    usage: _Usage | None = None


class _Event(Struct, gc=False):
    type: str = "error"  # llama.cpp sends a bare error object
    index: int = 0
    delta: _Delta | None = None
    message: _Opening | str | None = None
    content_block: _Block | None = None
    usage: _Usage | None = None


_decode_event, _decode_message = decoder(_Event), decoder(_Message)


class MessagesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[int, int] = {}  # block index to call number

    def parse(self, raw: bytes, payload: bytes) -> Frame:
        event = _decode_event(payload)
        if delta := event.delta:
            if delta.text is not None:
                return Frame(raw, (Text(delta.text),))
            if delta.thinking is not None:
                return Frame(raw, (Text(delta.thinking, "reasoning"),))
            if delta.partial_json is not None and event.index in self._calls:
                return Frame(raw, (Text(delta.partial_json, "tool_args", 0, self._calls[event.index]),))
        shape = decode_object(payload)
        if event.type.endswith("error"):
            return Frame(raw, (Error.of(shape.get("error", shape)),))
        return Frame(raw, list(self._events(event)), shape)

    def parse_whole(self, body: bytes) -> Frame:
        message = _decode_message(body)
        events = [event for index, block in enumerate(message.content) for event in self._block(index, block)]
        return Frame(body, [*events, *_ending(message, message.usage)])

    def _events(self, event: _Event) -> Iterator[Event]:
        if event.type == "message_start" and isinstance(event.message, _Opening) and (usage := event.message.usage):
            yield Usage(usage.prompt, None, usage.cache_read_input_tokens)
        elif event.type == "content_block_start" and event.content_block:
            yield from self._block(event.index, event.content_block)
        elif event.type == "message_delta" and event.delta:
            yield from _ending(event.delta, event.usage)
        elif event.type == "message_stop":
            yield Done()

    def _block(self, index: int, block: _Block) -> Iterator[Event]:
        if block.type == "text":
            yield Text(block.text)
        elif block.type == "thinking":
            yield Text(block.thinking, "reasoning")
        elif block.type == "tool_use":
            call = self._calls.setdefault(index, len(self._calls))
            yield Call(block.id, block.name, 0, call)
            if block.input:
                yield Text(encode(block.input).decode(), "tool_args", 0, call)
        else:
            yield Opaque()


def _ending(ending: _Delta, usage: _Usage | None) -> Iterator[Event]:
    if usage:
        yield Usage(usage.prompt, usage.output_tokens, usage.cache_read_input_tokens)
    reason = ending.stop_reason or "abort"  # vLLM gives no reason for an abort, or for its own repetition stop
    yield End(_REASONS.get(reason, reason), 0, ending.stop_sequence)
