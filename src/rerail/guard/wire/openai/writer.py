"""Writes the chunks of chat and completions, and folds them into whole replies."""

import time
from functools import cached_property
from typing import ClassVar

from rerail.guard.wire.codec import Writer, merge, new_id
from rerail.guard.wire.events import Call, Fail, Finish, Frame, Json, Text, Usage
from rerail.guard.wire.framing import DONE, objects, sse
from rerail.guard.wire.request import ClientRequest, function_call, given

_ENVELOPE = ("id", "created", "model", "system_fingerprint", "service_tier", "metadata")
_JOINED = frozenset(
    {"content", "reasoning", "reasoning_content", "refusal", "arguments", "text"}
    | {"token_ids", "tokens", "token_logprobs", "top_logprobs", "text_offset"}
)


class _ChunkWriter(Writer):
    chunk_object: ClassVar[str]
    id_prefix: ClassVar[str]

    def _no_text(self, index: int) -> Json:
        raise NotImplementedError

    def follow(self, frame: Frame) -> None:
        if not self.original and b'"choices"' in frame.raw:
            self.original = next(objects(frame.raw), {})

    @cached_property
    def _envelope(self) -> Json:
        ours = {"id": new_id(self.id_prefix), "created": int(time.time()), "model": self.request.model}
        theirs = {key: self.original[key] for key in _ENVELOPE if key in self.original}
        return ours | theirs | {"object": self.chunk_object}

    def _chunk(self, index: int, choice: Json, **fields: Json) -> bytes:
        choices = [{"index": index, "logprobs": None, "finish_reason": None} | choice]
        return sse(self._envelope | {"choices": choices} | fields)

    def ping(self) -> bytes:
        return b": keep-alive\n\n"

    def finish(self, finish: Finish) -> bytes:
        note = given(rerail=finish.note)
        chunks = [
            self._chunk(end.choice, self._no_text(end.choice) | {"finish_reason": end.reason}, **note)
            for end in self.ends
        ]
        if not self.request.stream or (self.request.settings.get("stream_options") or {}).get("include_usage"):
            chunks.append(sse(self._envelope | {"choices": [], "usage": _usage(finish.usage)} | note))
        return b"".join([*chunks, DONE])

    @staticmethod
    def error(fail: Fail) -> Json:
        kind = "server_error" if fail.status >= 500 else "invalid_request_error"
        error = {"message": fail.message, "type": kind, "param": None, "code": None} | fail.fields
        return given(error=error, rerail=fail.note)

    def fail(self, fail: Fail) -> bytes:
        return sse(self.error(fail))

    def fold(self, stream: bytes) -> Json:
        whole: Json = {}
        choices: dict[int, Json] = {}
        for chunk in objects(stream):
            for piece in chunk.pop("choices", None) or ():
                self._fold_choice(choices.setdefault(piece.get("index", 0), {}), piece)
            merge(whole, chunk, ())
        whole["object"] = self.chunk_object.removesuffix(".chunk")
        return whole | {"choices": [choices[index] for index in sorted(choices)]}

    def _fold_choice(self, choice: Json, piece: Json) -> None:
        merge(choice, piece, _JOINED)


class CompletionsWriter(_ChunkWriter):
    chunk_object = "text_completion"
    id_prefix = "cmpl-"

    def __init__(self, request: ClientRequest) -> None:
        super().__init__(request)
        self._next_offsets: dict[int, int] = {}  # by choice

    def _no_text(self, index: int) -> Json:
        return {"text": ""}

    def follow(self, frame: Frame) -> None:
        super().follow(frame)
        for event in frame.events:
            if isinstance(event, Text) and event.logprobs:
                self._with_rising_offsets(event)

    def _with_rising_offsets(self, text: Text) -> Json | None:
        """Returns a text's logprobs. A retry counts `text_offset` from its own start, so those are moved up."""
        logprobs: Json | None = text.logprobs
        if not isinstance(logprobs, dict) or not (offsets := logprobs.get("text_offset")) or offsets[0] < 0:
            return logprobs
        start = max(offsets[0], self._next_offsets.get(text.choice, 0))
        self._next_offsets[text.choice] = start + len(text.text)
        return logprobs | {"text_offset": [offset - offsets[0] + start for offset in offsets]}

    def text(self, text: Text) -> bytes:
        if text.channel != "content":  # the reasoning of a retry through the chat template has no place here
            return b""
        return self._chunk(text.choice, {"text": text.text, "logprobs": self._with_rising_offsets(text)})


class ChatWriter(_ChunkWriter):
    chunk_object = "chat.completion.chunk"
    id_prefix = "chatcmpl-"

    def __init__(self, request: ClientRequest) -> None:
        super().__init__(request)
        self._without_role = set(range(request.choices))  # SDKs join the roles of a choice, so each gets one
        self._indices: dict[tuple[int, int], Json] = {}  # while folding, the latest call by choice and index

    def follow(self, frame: Frame) -> None:
        if not self._without_role:
            return
        super().follow(frame)
        if b'"role"' in frame.raw and not frame.unreadable:
            choices = next(objects(frame.raw), {}).get("choices") or ()
            self._without_role -= {choice.get("index", 0) for choice in choices}

    def _delta(self, index: int, fields: Json) -> Json:
        if index in self._without_role:
            self._without_role.remove(index)
            fields = {"role": "assistant"} | fields
        return {"delta": fields}

    def _no_text(self, index: int) -> Json:
        return self._delta(index, {})

    def text(self, text: Text) -> bytes:
        fields: Json = {text.field or text.channel: text.text}
        if text.channel == "tool_args":
            fields = {"tool_calls": [{"index": text.call, "function": {"arguments": text.text}}]}
        return self._chunk(text.choice, self._delta(text.choice, fields) | {"logprobs": text.logprobs})

    def call(self, call: Call) -> bytes:
        entry = {"index": call.call} | function_call(call.id or new_id("call_"), call.name, "")
        return self._chunk(call.choice, self._delta(call.choice, {"tool_calls": [entry]}))

    def _fold_choice(self, choice: Json, piece: Json) -> None:
        message = choice.setdefault("message", {"role": "assistant", "content": None})
        delta = piece.pop("delta", None) or {}
        for position, part in enumerate(delta.pop("tool_calls", None) or ()):
            place = piece.get("index", 0), part.pop("index", position)
            call = self._indices.get(place)
            named = part.get("id") and (part.get("function") or {}).get("name")
            if call is None or (named and part["id"] != call.get("id")):
                call = self._indices[place] = {}
                message.setdefault("tool_calls", []).append(call)
            merge(call, part, _JOINED)
        merge(message, delta, _JOINED)
        merge(choice, piece, _JOINED)
        if (
            choice.get("finish_reason")
            and message["content"] is None
            and not message.keys() & {"tool_calls", "refusal"}
        ):
            message["content"] = ""


def _usage(usage: Usage) -> Json:
    prompt, completion = usage.prompt or 0, usage.completion or 0
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
    return counts | given(prompt_tokens_details=given(cached_tokens=usage.cached) or None)
