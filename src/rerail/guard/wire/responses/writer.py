import contextlib
import json
import time
from collections.abc import Iterable, Iterator

from rerail.guard.wire.codec import Writer, new_id
from rerail.guard.wire.events import Call, Fail, Finish, Frame, Json, Text, Usage
from rerail.guard.wire.framing import MISSHAPEN, named_sse, objects
from rerail.guard.wire.openai.writer import ChatWriter
from rerail.guard.wire.request import ClientRequest, given
from rerail.guard.wire.responses.item import Item
from rerail.guard.wire.responses.reader import item_id
from rerail.guard.wire.responses.request import declared_tools


class ResponsesWriter(Writer):
    def __init__(self, ask: ClientRequest) -> None:
        super().__init__(ask)
        self._response: Json = {}
        self._items: list[Item] = []
        self._sequence = 0  # of the next event
        self._free_form: list[str] | None = None  # a free-form call arrives from chat wrapped in JSON

    def follow(self, frame: Frame) -> None:
        if event := frame.shape:
            self._sequence = (event.get("sequence_number") or self._sequence) + 1
            with contextlib.suppress(*MISSHAPEN, StopIteration):
                self._note(event["type"], event)
        elif self._items and frame.events and isinstance(text := frame.events[0], Text):
            self._sequence += 1
            item = self._items[-1]
            if not item.pieces:
                item.summary = b'"response.reasoning_summary_text.delta"' in frame.raw
            item.pieces.append(text.text)

    def _note(self, kind: str, event: Json) -> None:
        if "response" in event:
            self._response = event["response"]
        elif kind == "response.output_item.added":
            self._items.append(Item(len(self._items), event["item"]))
        elif kind.endswith(".done"):
            wanted = event.get("item_id") or item_id(event["item"])
            item = next(item for item in reversed(self._items) if item_id(item.head) == wanted)
            item.seen.add(kind)
            item.final = event.get("item")

    def _write(self, events: Iterable[Json]) -> bytes:
        data = []
        for event in [*self._start(), *events]:
            data.append(named_sse(event | {"sequence_number": self._sequence}))
            self._sequence += 1
        return b"".join(data)

    def _start(self) -> Iterator[Json]:
        if not self._response:
            self._response = {"id": new_id("resp_"), "object": "response"}
            yield {"type": "response.created", "response": self._snapshot("in_progress")}

    def _snapshot(self, status: str, **fields: object) -> Json:
        required = {"created_at": int(time.time()), "model": self.ask.model}
        output = [item.final for item in self._items if item.final]
        return required | self._response | {"status": status, "output": output} | fields

    def _close_items(self, status: str = "completed") -> Iterator[Json]:
        if self._free_form is not None:
            text, self._free_form = "".join(self._free_form), None
            with contextlib.suppress(*MISSHAPEN):
                text = json.loads(text)["input"]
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
        return self._write([*events, self._items[-1].delta(text.text)])

    def call(self, call: Call) -> bytes:
        tool = declared_tools(self.ask.original.body).get(call.name, {"name": call.name})
        free_form = tool.get("type") == "custom"
        head = {"type": "custom_tool_call", "input": ""} if free_form else {"type": "function_call", "arguments": ""}
        head |= {"id": new_id("fc_"), "call_id": call.id or new_id("call_"), "status": "in_progress"}
        events = self._open_item(
            Item(len(self._items), head | given(name=tool["name"], namespace=tool.get("namespace")))
        )
        self._free_form = [] if free_form else None
        return self._write(events)

    def ping(self) -> bytes:
        return named_sse({"type": "keepalive"})  # Codex's idle timer ignores comments

    def finish(self, finish: Finish) -> bytes:
        cut = self.ends[-1].cut_short
        status = "incomplete" if cut else "completed"
        closing = self._write(self._close_items(status))
        details = {"reason": "max_output_tokens"} if cut else None
        response = self._snapshot(status, incomplete_details=details, usage=_usage(finish.usage), rerail=finish.note)
        return closing + self._write([{"type": f"response.{status}", "response": response, "rerail": finish.note}])

    @staticmethod
    def error(fail: Fail) -> Json:
        return ChatWriter.error(fail)

    def fail(self, fail: Fail) -> bytes:
        opening = self._write(())
        response = self._snapshot("failed", error={"code": "server_error", "message": fail.message})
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
        "input_tokens_details": {"cached_tokens": usage.cached or 0},
        "output_tokens": completion,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": prompt + completion,
    }
