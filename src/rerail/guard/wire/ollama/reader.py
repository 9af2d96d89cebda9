"""Reads the lines and whole replies of Ollama's API."""

from typing import Any

from msgspec import Struct

from rerail.guard.wire.encoding import decoder
from rerail.guard.wire.events import Call, Done, End, Error, Event, Frame, Opaque, Text, Usage
from rerail.guard.wire.framing import Reader
from rerail.guard.wire.ollama.request import Message


class _Line(Struct, gc=False):
    message: Message | None = None
    response: str | None = None
    thinking: str | None = None
    logprobs: Any = None
    done: bool | None = None
    done_reason: str | None = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None
    error: str = ""


_decode = decoder(_Line)


class OllamaReader(Reader):
    json_lines = True

    def __init__(self) -> None:
        super().__init__()
        self._calls = 0

    def parse(self, raw: bytes, payload: bytes) -> Frame:
        line = _decode(payload)
        if line.error:
            return Frame(raw, (Error(line.error),))
        if line.done is None and line.message is None and line.response is None:
            return Frame(raw, (Opaque(raw),))
        message = line.message or Message(content=line.response, thinking=line.thinking)
        events: list[Event] = []
        if message.thinking:
            events.append(Text(message.thinking, "reasoning", 0, 0, None if message.content else line.logprobs))
        if message.content:
            events.append(Text(message.content, "content", 0, 0, line.logprobs))
        for call in message.tool_calls or ():
            events.append(Call(call.id, call.function.name, 0, self._calls))
            events.append(Text(call.arguments, "tool_args", 0, self._calls))
            self._calls += 1
        if line.done:
            events += [Usage(line.prompt_eval_count, line.eval_count), End(line.done_reason or "stop"), Done()]
        return Frame(raw, events)
