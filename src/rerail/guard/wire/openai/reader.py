from typing import Any

import msgspec
from msgspec import Raw, Struct

from rerail.guard.wire.events import Call, Done, End, Error, Event, Frame, Text, Usage
from rerail.guard.wire.framing import Reader, sse


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | None = None


class _ToolCall(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(Struct, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(Struct, gc=False):
    index: int = 0
    delta: _Delta | None = None
    message: _Delta | None = None
    text: str | None = None
    logprobs: Any = None
    finish_reason: str | None = None


class _PromptDetails(Struct, gc=False):
    cached_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _Timings(Struct, gc=False):
    prompt_n: int = 0
    cache_n: int = 0
    predicted_n: int = 0
    draft_n: int | None = None
    draft_n_accepted: int | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    timings: _Timings | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class ChunkReader(Reader):
    """`unasked` names figures that only the guard requested. They are read, then taken out of the frames."""

    def __init__(self, unasked: frozenset[str] = frozenset()) -> None:
        super().__init__()
        self._unasked = unasked
        self._calls: set[tuple[int, int]] = set()

    def parse(self, raw: bytes, payload: bytes) -> Frame:
        if len(payload) < 9 and payload.strip() == b"[DONE]":
            return Frame(raw, (Done(),))
        chunk = _decode(payload)
        if error := chunk.error:
            return Frame(raw, (Error.of(error),))
        events: list[Event] = []
        if timings := chunk.timings:
            prompt, cached = timings.prompt_n + timings.cache_n, timings.cache_n
            events.append(Usage(prompt, timings.predicted_n, cached, timings.draft_n, timings.draft_n_accepted))
        if (usage := chunk.usage) and usage.prompt_tokens:  # Ollama sends zeros until the end
            details = usage.prompt_tokens_details
            events.append(
                Usage(usage.prompt_tokens, usage.completion_tokens, details.cached_tokens if details else None)
            )
        for choice in chunk.choices or ():
            self._read_choice(choice, events)
        return Frame(self._as_asked(raw, payload, chunk) if self._unasked else raw, events)

    def _read_choice(self, choice: _Choice, events: list[Event]) -> None:
        index, logprobs = choice.index, choice.logprobs
        content = choice.text
        if delta := choice.delta or choice.message:
            content = delta.content
            if thought := delta.reasoning_content or delta.reasoning:
                field = "reasoning_content" if delta.reasoning_content else "reasoning"
                events.append(Text(thought, "reasoning", index, 0, None if content else logprobs, field))
        if content:
            events.append(Text(content, "content", index, 0, logprobs))
        if delta and delta.tool_calls:
            for position, call in enumerate(delta.tool_calls):
                number, function = (
                    position if call.index is None else call.index,
                    call.function or _Function(),
                )
                if (index, number) not in self._calls:
                    self._calls.add((index, number))
                    events.append(Call(call.id or "", function.name or "", index, number))
                events.append(Text(function.arguments or "", "tool_args", index, number, logprobs))
                logprobs = None
        if choice.finish_reason:
            events.append(End(choice.finish_reason, index))

    def _as_asked(self, raw: bytes, payload: bytes, chunk: _Chunk) -> bytes:
        if not chunk.choices:
            return b"" if chunk.usage and "final usage" in self._unasked else raw
        if chunk.usage and "usage" in self._unasked:
            unasked = "usage"
        elif chunk.timings and "timings" in self._unasked and not chunk.choices[0].finish_reason:
            unasked = "timings"
        else:
            return raw
        fields = _decode_fields(payload)
        del fields[unasked]
        return sse(fields)
