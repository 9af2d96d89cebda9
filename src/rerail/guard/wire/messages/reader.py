from collections.abc import Iterator

import msgspec
from msgspec import Struct

from rerail.guard.wire.events import Call, Done, End, Error, Event, Frame, Json, Text, Usage
from rerail.guard.wire.framing import Reader

_REASONS = {"end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length", "tool_use": "tool_calls"}


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None


class _Event(Struct, gc=False):
    type: str = "error"  # llama.cpp sends a bare error object
    index: int = 0
    delta: _Delta | None = None


_decode = msgspec.json.Decoder(_Event).decode


class MessagesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[int, int] = {}  # block index to call number

    def parse(self, raw: bytes, payload: bytes) -> Frame:
        event = _decode(payload)
        if delta := event.delta:
            if delta.text is not None:
                return Frame(raw, (Text(delta.text),))
            if delta.thinking is not None:
                return Frame(raw, (Text(delta.thinking, "reasoning"),))
            if delta.partial_json is not None:
                return Frame(raw, (Text(delta.partial_json, "tool_args", 0, self._calls[event.index]),))
        shape = msgspec.json.decode(payload)
        return Frame(raw, list(self._events(event.type, shape)), shape)

    def parse_whole(self, body: bytes) -> Frame:
        message = msgspec.json.decode(body)
        events = [event for entry in enumerate(message["content"]) for event in self._block(*entry)]
        return Frame(body, [*events, _usage(message.get("usage")), _end(message)])

    def _events(self, kind: str, event: Json) -> Iterator[Event]:
        if kind == "message_start":
            yield _usage((event["message"].get("usage") or {}) | {"output_tokens": None})
        elif kind == "content_block_start":
            yield from self._block(event["index"], event["content_block"])
        elif kind == "message_delta":
            yield _usage(event.get("usage"))
            yield _end(event["delta"])
        elif kind == "message_stop":
            yield Done()
        elif kind.endswith("error"):
            yield Error.of(event.get("error", event))

    def _block(self, index: int, block: Json) -> Iterator[Event]:
        if block["type"] == "text":
            yield Text(block.get("text", ""))
        elif block["type"] == "thinking":
            yield Text(block.get("thinking", ""), "reasoning")
        elif block["type"] == "tool_use":
            call = self._calls.setdefault(index, len(self._calls))
            yield Call(block["id"], block["name"], 0, call)
            if block.get("input"):
                yield Text(msgspec.json.encode(block["input"]).decode(), "tool_args", 0, call)


def _usage(usage: Json | None) -> Usage:
    counts = usage or {}
    prompt = sum(count or 0 for name, count in counts.items() if name.endswith("input_tokens"))
    return Usage(prompt or None, counts.get("output_tokens"), counts.get("cache_read_input_tokens"))


def _end(ending: Json) -> End:
    reason = ending.get("stop_reason") or "end_turn"
    return End(_REASONS.get(reason, reason), 0, ending.get("stop_sequence"))
