"""One output item of a response, and the events that open, extend and close it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rerail.guard.wire.codec import new_id
from rerail.guard.wire.events import Channel, Json
from rerail.guard.wire.logprobs import token_entries
from rerail.guard.wire.responses.reader import CHANNELS

_TEXT_EVENTS = {
    "message": "output_text",
    "reasoning": "reasoning_text",
    "function_call": "function_call_arguments",
    "custom_tool_call": "custom_tool_call_input",
}


@dataclass
class Item:
    index: int
    head: Json  # as announced
    pieces: list[str] = field(default_factory=list)
    logprobs: list[Json] = field(default_factory=list)
    summary: bool = False  # some engines stream reasoning as its summary
    seen: set[str] = field(default_factory=set)  # the closing events that the client has, by type
    final: Json | None = None

    @classmethod
    def for_text(cls, index: int, channel: Channel) -> "Item":
        head: Json = {"id": new_id("rs_"), "type": "reasoning", "summary": []}
        if channel == "content":
            head = {"id": new_id("msg_"), "type": "message", "role": "assistant"}
        return cls(index, head | {"status": "in_progress", "content": []})

    @property
    def channel(self) -> Channel | None:
        return CHANNELS.get(self.head["type"])

    def opening(self) -> Iterator[Json]:
        yield {"type": "response.output_item.added", "output_index": self.index, "item": self.head}
        if self.channel == "content":
            yield self._event("content_part.added", part=self._part(""))

    def add(self, text: str, logprobs: Any = None) -> None:
        self.pieces.append(text)
        for entry in token_entries(logprobs):  # a final part must have these two fields, which a delta may lack
            self.logprobs.append({"bytes": list(entry["token"].encode(errors="replace")), "top_logprobs": []} | entry)

    def delta(self, text: str, logprobs: Any = None) -> Json:
        self.add(text, logprobs)
        return self._text_event("delta", token_entries(logprobs), delta=text)

    def closing(self, status: str) -> Iterator[Json]:
        """Every closing event repeats the text, and Codex keeps that copy, not the deltas."""
        text = "".join(self.pieces)
        body: Json
        if self.channel == "tool_args":
            key = "arguments" if self.head["type"] == "function_call" else "input"
            events, body = [self._text_event("done", [], name=self.head["name"], **{key: text})], {key: text}
        else:
            events = [self._text_event("done", self.logprobs, text=text)]
            body = {"summary" if self.summary else "content": [self._part(text)]}
        if self.channel == "content":
            events.append(self._event("content_part.done", part=self._part(text)))
        self.final = self.head | {"status": status}
        if self.channel:
            self.final |= body
            yield from (event for event in events if event["type"] not in self.seen)
        yield {"type": "response.output_item.done", "output_index": self.index, "item": self.final}

    def _part(self, text: str) -> Json:
        if self.channel == "content":
            return {"type": "output_text", "text": text, "annotations": [], "logprobs": list(self.logprobs)}
        return {"type": "summary_text" if self.summary else "reasoning_text", "text": text}

    def _text_event(self, step: str, logprobs: list[Json], **fields: object) -> Json:
        name = "reasoning_summary_text" if self.summary else _TEXT_EVENTS.get(self.head["type"])
        if self.channel == "content":
            fields["logprobs"] = logprobs
        return self._event(f"{name}.{step}", **fields)

    def _event(self, kind: str, **fields: object) -> Json:
        if self.channel != "tool_args":
            fields["summary_index" if self.summary else "content_index"] = 0
        return {
            "type": f"response.{kind}",
            "item_id": item_id(self.head),
            "output_index": self.index,
            **fields,
        }


def item_id(item: Json) -> str:
    return str(item.get("id") or item.get("call_id") or "")  # llama.cpp gives a call no id of its own
