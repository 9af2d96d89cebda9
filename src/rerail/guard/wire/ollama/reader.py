from typing import Any

import msgspec
from msgspec import Struct

from rerail.guard.wire.events import Call, Done, End, Error, Event, Frame, Json, Text, Usage
from rerail.guard.wire.framing import Reader


class _Message(Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[Json] | None = None


class _Line(Struct, gc=False):
    message: _Message | None = None
    response: str | None = None
    thinking: str | None = None
    logprobs: Any = None
    done: bool = False
    done_reason: str = "stop"
    prompt_eval_count: int | None = None
    eval_count: int | None = None
    error: str = ""


_decode = msgspec.json.Decoder(_Line).decode


class OllamaReader(Reader):
    json_lines = True

    def __init__(self) -> None:
        super().__init__()
        self._calls = 0

    def parse(self, raw: bytes, payload: bytes) -> Frame:
        line = _decode(payload)
        if line.error:
            return Frame(raw, (Error(line.error),))
        message = line.message or _Message(line.response, line.thinking)
        events: list[Event] = []
        if message.thinking:
            events.append(Text(message.thinking, "reasoning", 0, 0, None if message.content else line.logprobs))
        if message.content:
            events.append(Text(message.content, "content", 0, 0, line.logprobs))
        for call in message.tool_calls or ():
            arguments = msgspec.json.encode(call["function"].get("arguments") or {}).decode()
            events.append(Call(call.get("id", ""), call["function"]["name"], 0, self._calls))
            events.append(Text(arguments, "tool_args", 0, self._calls))
            self._calls += 1
        if line.done:
            events += [Usage(line.prompt_eval_count, line.eval_count), End(line.done_reason), Done()]
        return Frame(raw, events)
