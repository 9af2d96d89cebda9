"""Writes the events of the Responses API."""

import contextlib
import time
from collections.abc import Iterable, Iterator

import msgspec

from rerail.guard.wire.codec import Writer, new_id
from rerail.guard.wire.encoding import decode_object
from rerail.guard.wire.events import Call, Fail, Finish, Frame, Json, Text, Usage
from rerail.guard.wire.framing import named_sse, objects
from rerail.guard.wire.openai.writer import ChatWriter
from rerail.guard.wire.request import ClientRequest, given
from rerail.guard.wire.responses.item import Item, item_id
from rerail.guard.wire.responses.request import declared_tool


class ResponsesWriter(Writer):
    def __init__(self, request: ClientRequest) -> None:
        super().__init__(request)
        self._started = False
        self._items: list[Item] = []
        self._sequence = 0  # of the next event
        self._free_form: list[str] | None = None  # a free-form call arrives from chat wrapped in JSON

    def follow(self, frame: Frame) -> None:
        if event := frame.shape:
            self._sequence = (event.get("sequence_number") or self._sequence) + 1
            self._note(event["type"], event)
        elif self._items and frame.events and isinstance(text := frame.events[0], Text):
            self._sequence += 1
            item = self._items[-1]
            if not item.pieces:
                item.summary = b'"response.reasoning_summary_text.delta"' in frame.raw
            item.add(text.text, text.logprobs)

    def _note(self, kind: str, event: Json) -> None:
        if event.get("response"):
            self.original, self._started = event["response"], True
        elif kind == "response.output_item.added" and event.get("item"):
            self._items.append(Item(len(self._items), event["item"]))
        elif kind.endswith(".done"):
            wanted = event.get("item_id") or item_id(event.get("item") or {})
            if item := next((item for item in reversed(self._items) if item_id(item.head) == wanted), None):
                item.seen.add(kind)
                item.final = event.get("item")

    def _write(self, events: Iterable[Json]) -> bytes:
        data = []
        for event in [*self._start(), *events]:
            data.append(named_sse(event | {"sequence_number": self._sequence}))
            self._sequence += 1
        return b"".join(data)

    def _start(self) -> Iterator[Json]:
        if not self._started:
            self.original, self._started = self.original or {"id": new_id("resp_"), "object": "response"}, True
            yield {"type": "response.created", "response": self._snapshot("in_progress")}

    def _snapshot(self, status: str, **fields: object) -> Json:
        asked = self.request.sent.body
        required = {
            "created_at": int(time.time()),
            "model": self.request.model,
            "tools": asked.get("tools") or [],
            "tool_choice": asked.get("tool_choice") or "auto",
            "parallel_tool_calls": asked.get("parallel_tool_calls") is not False,
        }
        output = [item.final for item in self._items if item.final]
        return required | self.original | {"status": status, "output": output} | fields

    def _close_items(self, status: str = "completed") -> Iterator[Json]:
        if self._free_form is not None:
            text, self._free_form = "".join(self._free_form), None
            with contextlib.suppress(msgspec.DecodeError):  # a call that met the token limit
                text = str(decode_object(text.encode(errors="replace")).get("input", text))
            yield self._items[-1].delta(text)
        for item in self._items:
            if not item.final:
                yield from item.closing(status if item is self._items[-1] else "completed")

    def _open_item(self, item: Item) -> list[Json]:
        events = [*self._close_items(), *item.opening()]
        self._items.append(item)
        return events

    def text(self, text: Text) -> bytes:
        if self._free_form is not None and text.channel == "tool_args":
            self._free_form.append(text.text)
            return b""
        events = []
        last = self._items[-1] if self._items else None
        if not last or last.channel != text.channel or last.seen or last.final:
            events = self._open_item(Item.for_text(len(self._items), text.channel))
        return self._write([*events, self._items[-1].delta(text.text, text.logprobs)])

    def call(self, call: Call) -> bytes:
        tool = declared_tool(self.request.sent.body, call.name)
        free_form = tool.type == "custom"
        head = {"type": "custom_tool_call", "input": ""} if free_form else {"type": "function_call", "arguments": ""}
        head |= {"id": new_id("fc_"), "call_id": call.id or new_id("call_"), "status": "in_progress"}
        events = self._open_item(Item(len(self._items), head | given(name=tool.name, namespace=tool.namespace)))
        self._free_form = [] if free_form else None
        return self._write(events)

    def ping(self) -> bytes:
        """Codex's idle timer ignores comments. The number is the last event's, since held events have the next."""
        opening = self._write(())
        event = {"type": "response.in_progress", "response": self._snapshot("in_progress")}
        return opening + named_sse(event | {"sequence_number": self._sequence - 1})

    def finish(self, finish: Finish) -> bytes:
        cut = self.ends[-1].cut_short
        status = "incomplete" if cut else "completed"
        closing = self._write(self._close_items(status))
        details = {"reason": "max_output_tokens"} if cut else None
        note = given(rerail=finish.note)
        response = self._snapshot(status, incomplete_details=details, usage=_usage(finish.usage), **note)
        return closing + self._write([{"type": f"response.{status}", "response": response} | note])

    @staticmethod
    def error(fail: Fail) -> Json:
        return ChatWriter.error(fail)

    def fail(self, fail: Fail) -> bytes:
        opening = self._write(())
        response = self._snapshot(
            "failed", error={"code": fail.fields.get("code") or "server_error", "message": fail.message}
        )
        return opening + self._write([given(type="response.failed", response=response, rerail=fail.note)])

    def fold(self, stream: bytes) -> Json:
        response: Json = {}
        for event in objects(stream):
            response = event.get("response", response)
        return response


def _usage(usage: Usage) -> Json:
    prompt, completion = usage.prompt or 0, usage.completion or 0
    return {
        "input_tokens": prompt,
        "input_tokens_details": {"cached_tokens": usage.cached or 0, "cache_write_tokens": 0},
        "output_tokens": completion,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": prompt + completion,
    }
