"""What every API must provide."""

import contextlib
import uuid
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import msgspec

from rerail.guard.wire.encoding import decode_object
from rerail.guard.wire.events import Call, End, Fail, Finish, Frame, Json, Opaque, Output, Ping, Text
from rerail.guard.wire.framing import Reader
from rerail.guard.wire.request import ClientRequest, Request, Translator


class Writer:
    """Writes one client's stream. It alone knows ids, indices, open blocks and final objects.

    It follows the frames that go out untouched, so that it can take over after any of them.
    """

    content_type: ClassVar[str] = "text/event-stream"

    def __init__(self, request: ClientRequest) -> None:
        self.request = request
        self.original: Json = {}  # the upstream's own object for this reply, as far as it is known
        self.ends: list[End] = []  # wait for `finish`, since the last events carry the usage and the note

    def write(self, outputs: Iterable[Output]) -> bytes:
        data = []
        for output in outputs:
            if isinstance(output, Frame):
                self.follow(output)
                data.append(output.raw)
            else:
                data.append(self._write_own(output))
        return b"".join(data)

    def _write_own(self, output: Text | Call | End | Opaque | Ping | Finish | Fail) -> bytes:
        match output:
            case Text():
                return self.text(output)
            case Call():
                return self.call(output)
            case End():
                self.ends.append(output)
                return b""
            case Opaque():
                return output.raw
            case Ping():
                return self.ping()
            case Finish():
                return self.finish(output)
            case Fail():
                return self.fail(output)

    def follow(self, frame: Frame) -> None:
        """Notes what the client has been sent."""

    def replaces(self, body: bytes) -> None:
        """Keeps the upstream's whole reply, whose id and like fields go into the reply that replaces it."""
        with contextlib.suppress(msgspec.DecodeError):
            self.original = decode_object(body)

    def text(self, text: Text) -> bytes:
        raise NotImplementedError

    def call(self, call: Call) -> bytes:
        raise NotImplementedError

    def ping(self) -> bytes:
        raise NotImplementedError

    def finish(self, finish: Finish) -> bytes:
        raise NotImplementedError

    def fail(self, fail: Fail) -> bytes:
        """Writes the error as the last event of a stream."""
        raise NotImplementedError

    @staticmethod
    def error(fail: Fail) -> Json:
        """Returns the error as a response body."""
        raise NotImplementedError

    def fold(self, stream: bytes) -> Json:
        """Turns a complete stream into the body of a reply that is not streamed."""
        raise NotImplementedError


@dataclass(frozen=True)
class Codec:
    path: str
    to_chat: Translator
    reader: Callable[[], Reader]
    writer: type[Writer]
    streams_by_default: bool = False

    def request(self, body: Json) -> ClientRequest:
        """Raises `msgspec.DecodeError` if the body is not a request of this API."""
        stream = self.streams_by_default if body.get("stream") is None else bool(body["stream"])
        return ClientRequest(Request(self.path, body), self.to_chat, stream=stream)


def new_id(prefix: str) -> str:
    return prefix + uuid.uuid4().hex


def merge(whole: Json, piece: Json, joined: Container[str]) -> None:
    """Adds a chunk to those before it. The `joined` fields grow, and in the others the last value counts."""
    for key, value in piece.items():
        before: Any = whole.get(key)
        if before is None:
            whole[key] = value
        elif isinstance(before, dict) and isinstance(value, dict):
            merge(before, value, joined)
        elif key in joined and isinstance(value, type(before)):
            whole[key] = None  # a string with one reference grows in place, and is not copied for every token
            before += value
            whole[key] = before
        elif value not in (None, ""):
            whole[key] = value
