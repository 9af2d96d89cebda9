"""Writes the events of the Messages API, and folds them into whole replies."""

import contextlib
import json

from rerail.guard.wire.codec import Writer, merge, new_id
from rerail.guard.wire.events import Call, Fail, Finish, Frame, Json, Text
from rerail.guard.wire.framing import named_sse, objects
from rerail.guard.wire.request import ClientRequest, given

_ERRORS = {400: "invalid_request_error", 413: "request_too_large", 504: "timeout_error"}
# Channel: the type of its block, and the type and field of its deltas.
_BLOCKS = {
    "content": ("text", "text_delta", "text"),
    "reasoning": ("thinking", "thinking_delta", "thinking"),
    "tool_args": ("tool_use", "input_json_delta", "partial_json"),
}


class MessagesWriter(Writer):
    def __init__(self, request: ClientRequest) -> None:
        super().__init__(request)
        self._started = False
        self._blocks: list[str] = []  # their types, by index
        self._open: list[int] = []  # llama.cpp keeps several open

    def follow(self, frame: Frame) -> None:
        if frame.shape:
            self._note(frame.shape)

    def _note(self, event: Json) -> None:
        kind = event.get("type")
        self._started |= kind == "message_start"
        if kind == "content_block_start" and event.get("content_block"):
            self._blocks.append(event["content_block"]["type"])
            self._open.append(event.get("index", 0))
        elif kind == "content_block_stop" and event.get("index") in self._open:
            self._open.remove(event["index"])

    def _event(self, kind: str, **fields: object) -> bytes:
        event = {"type": kind, **fields}
        opening = b"" if self._started or kind == "message_start" else self._start()
        self._note(event)
        return opening + named_sse(event)

    def _start(self) -> bytes:
        message_id = self.original.get("id") or new_id("msg_")
        message = {"id": message_id, "type": "message", "role": "assistant", "model": self.request.model}
        unfinished: Json = {
            "content": [],
            "stop_reason": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }
        return self._event("message_start", message=message | unfinished)

    def _close_blocks(self) -> bytes:
        return b"".join(self._event("content_block_stop", index=index) for index in list(self._open))

    def _open_block(self, block: Json) -> bytes:
        return self._close_blocks() + self._event("content_block_start", index=len(self._blocks), content_block=block)

    def text(self, text: Text) -> bytes:
        kind, delta_type, field = _BLOCKS[text.channel]
        opening = b""
        if not self._open or self._blocks[-1] != kind:
            opening = self._open_block({"type": kind, field: ""} | ({"signature": ""} if kind == "thinking" else {}))
        delta = {"type": delta_type, field: text.text}
        return opening + self._event("content_block_delta", index=self._open[-1], delta=delta)

    def call(self, call: Call) -> bytes:
        return self._open_block({"type": "tool_use", "id": call.id or new_id("toolu_"), "name": call.name, "input": {}})

    def ping(self) -> bytes:
        return named_sse({"type": "ping"})

    def finish(self, finish: Finish) -> bytes:
        end, usage = self.ends[-1], finish.usage
        stop = "tool_use" if "tool_use" in self._blocks else "stop_sequence" if end.stop_sequence else "end_turn"
        delta = {"stop_reason": "max_tokens" if end.cut_short else stop, "stop_sequence": end.stop_sequence}
        cached = usage.cached or 0
        counts = {
            "input_tokens": (usage.prompt or 0) - cached,
            "cache_read_input_tokens": cached,
            "output_tokens": usage.completion,
        }
        closing = self._close_blocks()
        ending = self._event("message_delta", **given(delta=delta, usage=counts, rerail=finish.note))
        return closing + ending + self._event("message_stop")

    @staticmethod
    def error(fail: Fail) -> Json:
        error = {"type": _ERRORS.get(fail.status, "api_error"), "message": fail.message} | fail.fields
        return given(type="error", error=error, rerail=fail.note)

    def fail(self, fail: Fail) -> bytes:
        return named_sse(self.error(fail))  # the open block stays open: Claude Code keeps a closed one

    def fold(self, stream: bytes) -> Json:
        message: Json = {}
        blocks: dict[int, Json] = {}
        for event in objects(stream):
            kind = event.pop("type", None)
            if kind == "message_start":
                message = event["message"]
            elif kind == "content_block_start":
                blocks[event["index"]] = event["content_block"]
            elif kind == "content_block_delta":
                del event["delta"]["type"]
                merge(blocks[event["index"]], event["delta"], ("text", "thinking", "partial_json", "signature"))
            elif kind == "message_delta":
                merge(message, event.pop("delta") | event, ())
        for block in blocks.values():
            if block["type"] == "tool_use":
                block.setdefault("input", {})
                with contextlib.suppress(ValueError):  # a call that met the token limit
                    block["input"] = json.loads(block.pop("partial_json", ""))
        return message | {"content": list(blocks.values())}
