"""What every API must provide."""

import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from rerail.guard.wire.events import Call, End, Fail, Finish, Frame, Json, Output, Ping, Text
from rerail.guard.wire.framing import Reader
from rerail.guard.wire.request import ClientRequest


class Writer:
    """Writes one client's stream. It alone knows ids, indices, open blocks and final objects.

    It follows the frames that go out untouched, so that it can take over after any of them.
    """

    content_type: ClassVar[str] = "text/event-stream"

    def __init__(self, ask: ClientRequest) -> None:
        self.ask = ask
        self.ends: list[End] = []  # wait for `finish`, since the last events carry the usage and the note

    def write(self, outputs: Iterable[Output]) -> bytes:
        data = []
        for output in outputs:
            if isinstance(output, Frame):
                self.follow(output)
                data.append(output.raw)
            elif isinstance(output, Text):
                data.append(self.text(output))
            elif isinstance(output, Call):
                data.append(self.call(output))
            elif isinstance(output, End):
                self.ends.append(output)
            elif isinstance(output, Ping):
                data.append(self.ping())
            else:
                data.append(self.finish(output) if isinstance(output, Finish) else self.fail(output))
        return b"".join(data)

    def follow(self, frame: Frame) -> None:
        """Notes what the client has been sent."""

    def text(self, text: Text) -> bytes:
        raise NotImplementedError

    def call(self, call: Call) -> bytes:
        raise NotImplementedError

    def ping(self) -> bytes:
        raise NotImplementedError

    def finish(self, finish: Finish) -> bytes:
        raise NotImplementedError

    def fail(self, fail: Fail) -> bytes:
        """The error as the last event of a stream."""
        raise NotImplementedError

    @staticmethod
    def error(fail: Fail) -> Json:
        """The error as a response body."""
        raise NotImplementedError

    def fold(self, stream: bytes) -> Json:
        """A complete stream as the body of a reply that is not streamed."""
        raise NotImplementedError


@dataclass(frozen=True)
class Codec:
    path: str
    request: Callable[[Json], ClientRequest]
    reader: Callable[[], Reader]
    writer: type[Writer]


def new_id(prefix: str) -> str:
    return prefix + uuid.uuid4().hex


def merge(whole: Json, piece: Json, joined: Iterable[str]) -> None:
    """Adds a chunk to those before it. The `joined` fields grow; in the others the last word counts."""
    for key, value in piece.items():
        before: Any = whole.get(key)
        if before is None:
            whole[key] = value
        elif isinstance(before, dict) and isinstance(value, dict):
            merge(before, value, joined)
        elif key in joined and isinstance(value, type(before)):
            whole[key] += value
        elif value not in (None, ""):
            whole[key] = value
