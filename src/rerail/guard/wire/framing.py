"""Server-sent events and JSON lines: bytes to frames, and objects to bytes."""

import re
from collections.abc import Iterator
from typing import ClassVar

import msgspec

from rerail.guard.wire.encoding import decode_object, encode
from rerail.guard.wire.events import Frame, Json, Opaque

MAX_FRAME = 32 * 2**20
DONE = b"data: [DONE]\n\n"
_DATA_LINE = re.compile(rb"^data:(.*)", re.MULTILINE)
_END_OF_EVENT = re.compile(rb"(\n\r?\n)")
_END_OF_LINE = re.compile(rb"(\n)")
_LF = ord("\n")


class Reader:
    """Reads one upstream reply. Subclasses parse a message's payload, or raise `msgspec.DecodeError`."""

    json_lines: ClassVar[bool] = False

    def __init__(self) -> None:
        self.unread = bytearray()  # received, and in no frame yet
        self._end = _END_OF_LINE if self.json_lines else _END_OF_EVENT

    def parse(self, raw: bytes, payload: bytes) -> Frame:
        raise NotImplementedError

    def parse_whole(self, body: bytes) -> Frame:
        return self.parse(body, body)

    def feed(self, chunk: bytes) -> list[Frame]:
        """Returns the frames that a piece of the stream completes."""
        searched = len(self.unread) - 2
        self.unread += chunk
        if searched < 0 or self._end.search(self.unread, searched):  # a long message is split only once
            pieces = self._end.split(bytes(self.unread))
            frames = list(map(self._frame, pieces[:-1:2], pieces[1::2]))
            self.unread[:] = pieces[-1]
            return frames
        if len(self.unread) <= MAX_FRAME:
            return []
        frames, self.unread = [_unreadable(bytes(self.unread))], bytearray()
        return frames

    def close(self) -> list[Frame]:
        """Returns a last message that lacks only its line end. Half a message is dropped."""
        frames = self.feed(b"\n" if self.json_lines else b"\n\n") if self.unread.strip() else []
        return [frame for frame in frames if frame.events and not frame.unreadable]

    def whole(self, body: bytes) -> Frame:
        """Reads a reply that was not streamed, as one frame."""
        try:
            return self.parse_whole(body)
        except msgspec.DecodeError:
            return _unreadable(body)

    def _frame(self, message: bytes, end: bytes) -> Frame:
        raw, payload = message + end, message.strip() if self.json_lines else _payload(message)
        try:
            return self.parse(raw, payload) if payload else Frame(raw)
        except msgspec.DecodeError:
            return _unreadable(raw)


def _unreadable(raw: bytes) -> Frame:
    return Frame(raw, (Opaque(raw),))


def _payload(message: bytes) -> bytes:
    data = message.partition(b"data:")[2]
    return b"\n".join(_DATA_LINE.findall(message)) if _LF in data else data


def objects(stream: bytes, *, json_lines: bool = False) -> Iterator[Json]:
    """The JSON objects of a complete stream, without whatever else it holds."""
    for message in stream.split(b"\n") if json_lines else map(_payload, _END_OF_EVENT.split(stream)[::2]):
        try:
            yield decode_object(message)
        except msgspec.DecodeError:
            continue


def sse(data: Json) -> bytes:
    return b"data: %b\n\n" % encode(data)


def named_sse(data: Json) -> bytes:
    return b"event: %b\n%b" % (data["type"].encode(), sse(data))


def json_line(data: Json) -> bytes:
    return encode(data) + b"\n"
