"""Server-sent events and JSON lines: bytes to frames, and objects to bytes."""

import json
import re
from collections.abc import Iterator
from typing import ClassVar

import msgspec

from rerail.guard.wire.events import Frame, Json, Opaque

MAX_FRAME = 32 * 2**20
DONE = b"data: [DONE]\n\n"
_DATA_LINE = re.compile(rb"^data:(.*)", re.MULTILINE)
_CR, _LF = b"\r\n"
# What a message of an unexpected shape raises while it is read.
MISSHAPEN = (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Reader:
    """Reads one upstream reply. Subclasses parse the payload of a message."""

    json_lines: ClassVar[bool] = False

    def __init__(self) -> None:
        self._rest = b""

    def parse(self, raw: bytes, payload: bytes) -> Frame:
        raise NotImplementedError

    def parse_whole(self, body: bytes) -> Frame:
        return self.parse(body, body)

    def feed(self, chunk: bytes) -> list[Frame]:
        data = self._rest + chunk
        end = b"\n" if self.json_lines else b"\r\n\r\n" if _CR in data else b"\n\n"
        messages = data.split(end)
        self._rest = messages.pop()
        frames = [self._frame(message + end, message) for message in messages]
        if len(self._rest) > MAX_FRAME:
            frames.append(Frame(self._rest, (Opaque(),)))
            self._rest = b""
        return frames

    def close(self) -> list[Frame]:
        """A last message that lacks only its line end. Half a message is dropped."""
        frames = self.feed(b"\n" if self.json_lines else b"\n\n") if self._rest.strip() else []
        return [frame for frame in frames if frame.events and Opaque() not in frame.events]

    def whole(self, body: bytes) -> Frame:
        """A reply that was not streamed, as one frame."""
        try:
            return self.parse_whole(body)
        except MISSHAPEN:
            return Frame(body, (Opaque(),))

    def _frame(self, raw: bytes, message: bytes) -> Frame:
        payload = message if self.json_lines else _payload(message)
        try:
            return self.parse(raw, payload) if payload else Frame(raw)
        except MISSHAPEN:
            return Frame(raw, (Opaque(),))


def _payload(message: bytes) -> bytes:
    data = message.partition(b"data:")[2]
    return b"\n".join(_DATA_LINE.findall(message)) if _LF in data else data


def objects(stream: bytes, *, json_lines: bool = False) -> Iterator[Json]:
    """The JSON objects of a complete stream, read as leniently as a client would."""
    messages = stream.split(b"\n") if json_lines else map(_payload, re.split(rb"\r?\n\r?\n", stream))
    for message in messages:
        try:
            value = json.loads(message.decode(errors="replace"))
        except ValueError:
            continue
        if isinstance(value, dict):
            yield value


def sse(data: Json) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(data)


def named_sse(data: Json) -> bytes:
    return b"event: %b\n%b" % (data["type"].encode(), sse(data))


def json_line(data: Json) -> bytes:
    return msgspec.json.encode(data) + b"\n"
