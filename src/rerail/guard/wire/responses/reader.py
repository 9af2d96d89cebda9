from collections.abc import Iterator

import msgspec
from msgspec import Struct

from rerail.guard.wire.events import Call, Channel, Done, End, Error, Event, Frame, Json, Text, Usage
from rerail.guard.wire.framing import Reader
from rerail.guard.wire.request import text_of
from rerail.guard.wire.responses.request import name_in_chat

_DELTAS: dict[str, Channel] = {
    "response.output_text.delta": "content",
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


class _Event(Struct, gc=False):
    type: str = "error"  # llama.cpp sends its errors as in chat
    delta: str = ""
    item_id: str = ""


_decode = msgspec.json.Decoder(_Event).decode


class ResponsesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[str, int] = {}  # item id to call number
        self._streamed: set[str] = set()  # items whose text came in deltas

    def parse(self, raw: bytes, payload: bytes) -> Frame:
        event = _decode(payload)
        if channel := _DELTAS.get(event.type):
            self._streamed.add(event.item_id)
            call = self._calls.get(event.item_id, len(self._calls) - 1) if channel == "tool_args" else 0
            return Frame(raw, (Text(event.delta, channel, 0, call),))
        shape = msgspec.json.decode(payload)
        return Frame(raw, list(self._events(event.type.removeprefix("response."), shape)), shape)

    def parse_whole(self, body: bytes) -> Frame:
        response = msgspec.json.decode(body)
        events = [event for item in response["output"] for event in self._whole_item(item)]
        return Frame(body, [*events, *self._ending(response)])

    def _events(self, kind: str, event: Json) -> Iterator[Event]:
        if kind == "output_item.added":
            yield from self._opening(event["item"])
        elif kind == "output_item.done" and not self._streamed & {item_id(event["item"]), ""}:
            yield from self._whole_item(event["item"])
        elif kind in ("completed", "incomplete", "failed"):
            yield from self._ending(event["response"])
        elif kind == "error":
            yield Error.of(event.get("error", event))

    def _opening(self, item: Json) -> Iterator[Event]:
        channel = CHANNELS.get(item["type"])
        if channel == "tool_args" and item_id(item) not in self._calls:
            call = self._calls.setdefault(item_id(item), len(self._calls))
            yield Call(item.get("call_id", ""), name_in_chat(item), 0, call)
        elif channel in ("content", "reasoning"):
            yield Text("", channel)

    def _whole_item(self, item: Json) -> Iterator[Event]:
        fields = ("content", "summary", "arguments", "input")
        text = next(filter(None, (text_of(item.get(field)) for field in fields)), "")
        if (channel := CHANNELS.get(item["type"])) and (text or channel == "tool_args"):
            yield from self._opening(item)
            yield Text(text, channel, 0, self._calls.get(item_id(item), 0))

    def _ending(self, response: Json) -> Iterator[Event]:
        if error := response.get("error"):
            yield Error.of(error)
            return
        usage = response.get("usage") or {}
        cached = (usage.get("input_tokens_details") or {}).get("cached_tokens")
        yield Usage(usage.get("input_tokens"), usage.get("output_tokens"), cached)
        status: str = response.get("status", "completed")
        yield End({"incomplete": "length", "completed": "tool_calls" if self._calls else "stop"}.get(status, status))
        yield Done()


def item_id(item: Json) -> str:
    return str(item.get("id") or item.get("call_id") or "")  # llama.cpp gives a call no id of its own
