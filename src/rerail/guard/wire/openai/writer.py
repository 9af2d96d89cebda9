import time
from functools import cached_property
from typing import ClassVar

from rerail.guard.wire.codec import Writer, merge, new_id
from rerail.guard.wire.events import Call, Fail, Finish, Frame, Json, Text, Usage
from rerail.guard.wire.framing import DONE, objects, sse
from rerail.guard.wire.request import ClientRequest, given

_ENVELOPE = ("id", "created", "model", "system_fingerprint", "service_tier")
_JOINED = frozenset(
    {"content", "reasoning", "reasoning_content", "refusal", "arguments", "text"}
    | {"token_ids", "tokens", "token_logprobs", "top_logprobs", "text_offset"}
)


class _ChunkWriter(Writer):
    chunk_object: ClassVar[str]
    id_prefix: ClassVar[str]

    def __init__(self, ask: ClientRequest) -> None:
        super().__init__(ask)
        self._first = b""

    def _no_text(self, index: int) -> Json:
        raise NotImplementedError

    def follow(self, frame: Frame) -> None:
        if not self._first and b'"choices"' in frame.raw:
            self._first = frame.raw

    @cached_property
    def _envelope(self) -> Json:
        ours = {"id": new_id(self.id_prefix), "created": int(time.time()), "model": self.ask.model}
        theirs = next(objects(self._first), {})
        return ours | {key: theirs[key] for key in _ENVELOPE if key in theirs} | {"object": self.chunk_object}

    def _chunk(self, index: int, choice: Json, **fields: Json) -> bytes:
        choices = [{"index": index, "logprobs": None, "finish_reason": None} | choice]
        return sse(self._envelope | {"choices": choices} | fields)

    def ping(self) -> bytes:
        return b": keep-alive\n\n"

    def finish(self, finish: Finish) -> bytes:
        chunks = [
            self._chunk(end.choice, self._no_text(end.choice) | {"finish_reason": end.reason}, rerail=finish.note)
            for end in self.ends
        ]
        if not self.ask.stream or (self.ask.original.body.get("stream_options") or {}).get("include_usage"):
            chunks.append(sse(self._envelope | {"choices": [], "usage": _usage(finish.usage), "rerail": finish.note}))
        return b"".join([*chunks, DONE])

    @staticmethod
    def error(fail: Fail) -> Json:
        kind = "server_error" if fail.status >= 500 else "invalid_request_error"
        return given(error={"message": fail.message, "type": kind, "param": None, "code": None}, rerail=fail.note)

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

    def _no_text(self, index: int) -> Json:
        return {"text": ""}

    def text(self, text: Text) -> bytes:
        if text.channel != "content":  # the reasoning of a retry through the chat template has no place here
            return b""
        return self._chunk(text.choice, {"text": text.text, "logprobs": text.logprobs})


class ChatWriter(_ChunkWriter):
    chunk_object = "chat.completion.chunk"
    id_prefix = "chatcmpl-"

    def __init__(self, ask: ClientRequest) -> None:
        super().__init__(ask)
        self._introduced: set[int] = set()

    def _delta(self, index: int, fields: Json) -> Json:
        if index not in self._introduced and not (self._first and self.ask.choices == 1):
            fields = {"role": "assistant"} | fields
        self._introduced.add(index)
        return {"delta": fields}

    def _no_text(self, index: int) -> Json:
        return self._delta(index, {})

    def text(self, text: Text) -> bytes:
        fields: Json = {text.field or "reasoning" if text.channel == "reasoning" else "content": text.text}
        if text.channel == "tool_args":
            fields = {"tool_calls": [{"index": text.call, "function": {"arguments": text.text}}]}
        return self._chunk(text.choice, self._delta(text.choice, fields) | {"logprobs": text.logprobs})

    def call(self, call: Call) -> bytes:
        function = {"name": call.name, "arguments": ""}
        entry = {
            "index": call.call,
            "id": call.id or new_id("call_"),
            "type": "function",
            "function": function,
        }
        return self._chunk(call.choice, self._delta(call.choice, {"tool_calls": [entry]}))

    def _fold_choice(self, choice: Json, piece: Json) -> None:
        message = choice.setdefault("message", {"role": "assistant", "content": None})
        delta = piece.pop("delta", None) or {}
        for position, call in enumerate(delta.pop("tool_calls", None) or ()):
            calls, index = message.setdefault("tool_calls", []), call.pop("index", position)
            if index >= len(calls):
                calls.append({})
            merge(calls[min(index, len(calls) - 1)], call, _JOINED)
        merge(message, delta, _JOINED)
        merge(choice, piece, _JOINED)
        if choice.get("finish_reason") and message["content"] is None and "tool_calls" not in message:
            message["content"] = ""


def _usage(usage: Usage) -> Json:
    prompt, completion = usage.prompt or 0, usage.completion or 0
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
    return counts | given(prompt_tokens_details=given(cached_tokens=usage.cached) or None)
