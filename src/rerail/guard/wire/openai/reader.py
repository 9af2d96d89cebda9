"""Reads the chunks and whole replies of chat and completions."""

from typing import Any

from msgspec import Struct

from rerail.guard.wire.encoding import decode_object, decoder
from rerail.guard.wire.events import Call, ChoiceUsage, Done, End, Error, Event, Frame, Opaque, Text, Usage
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
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: Any = None
    audio: Any = None
    images: Any = None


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


_decode = decoder(_Chunk)


class ChunkReader(Reader):
    """`hidden` is `usage` or `timings`, if only the guard asked for it in every chunk. It is taken out again."""

    def __init__(self, hidden: str = "") -> None:
        super().__init__()
        self._hidden = hidden
        self._open_calls: dict[tuple[int, int], Call] = {}  # by choice and the upstream's index
        self._calls_made: dict[int, int] = {}  # by choice

    def parse(self, raw: bytes, payload: bytes) -> Frame:
        if len(payload) < 9 and payload.strip() == b"[DONE]":
            return Frame(raw, (Done(),))
        chunk = _decode(payload)
        if error := chunk.error:
            return Frame(raw, (Error.of(error),))
        if chunk.choices is None and not chunk.usage:
            return Frame(raw, (Opaque(raw),))
        events: list[Event] = []
        if timings := chunk.timings:
            prompt, cached = timings.prompt_n + timings.cache_n, timings.cache_n
            events.append(Usage(prompt, timings.predicted_n, cached, timings.draft_n, timings.draft_n_accepted))
        choices = chunk.choices or ()
        if (usage := chunk.usage) and usage.prompt_tokens:  # Ollama sends zeros until the end
            details = usage.prompt_tokens_details
            counts = usage.prompt_tokens, usage.completion_tokens, details.cached_tokens if details else None
            events.append(ChoiceUsage(*counts, choice=choices[0].index) if len(choices) == 1 else Usage(*counts))
        for choice in choices:
            self._read_choice(choice, events)
        return Frame(self._without_hidden(raw, payload, chunk) if self._hidden else raw, events)

    def _read_choice(self, choice: _Choice, events: list[Event]) -> None:
        index, logprobs = choice.index, choice.logprobs
        if choice.text:
            events.append(Text(choice.text, "content", index, 0, logprobs))
        elif delta := choice.delta or choice.message:
            if thought := delta.reasoning_content or delta.reasoning:
                field = "reasoning_content" if delta.reasoning_content else "reasoning"
                events.append(Text(thought, "reasoning", index, 0, None if delta.content else logprobs, field))
            if delta.content:
                events.append(Text(delta.content, "content", index, 0, logprobs))
            if delta.refusal:
                events.append(Text(delta.refusal, "content", index, field="refusal"))
            if delta.tool_calls:
                self._read_calls(delta.tool_calls, index, None if thought or delta.content else logprobs, events)
            if delta.function_call or delta.audio or delta.images:
                events.append(Opaque())
        if choice.finish_reason:
            events.append(End(choice.finish_reason, index))

    def _read_calls(self, pieces: list[_ToolCall], choice: int, logprobs: Any, events: list[Event]) -> None:
        for position, piece in enumerate(pieces):
            function = piece.function or _Function()
            place = choice, position if piece.index is None else piece.index
            call = self._open_calls.get(place)
            # Some servers give every call the index 0, so a new id with a name begins a new call too.
            if call is None or (piece.id and function.name and piece.id != call.id):
                number = self._calls_made.get(choice, 0)
                self._calls_made[choice] = number + 1
                call = self._open_calls[place] = Call(piece.id or "", function.name or "", choice, number)
                events.append(call)
            events.append(Text(function.arguments or "", "tool_args", choice, call.call, logprobs))
            logprobs = None

    def _without_hidden(self, raw: bytes, payload: bytes, chunk: _Chunk) -> bytes:
        if not chunk.choices or not getattr(chunk, self._hidden):
            return raw
        if self._hidden == "timings" and chunk.choices[0].finish_reason:  # the last chunk has them in any case
            return raw
        fields = decode_object(payload)
        if self._hidden == "usage" and chunk.choices[0].delta is None:  # in completions, SGLang writes a null
            fields["usage"] = None
        else:
            del fields[self._hidden]
        return sse(fields)
