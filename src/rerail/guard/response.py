"""The client's side of an exchange: its status and headers, which are decided late, and its body."""

from rerail.guard.headers import Headers, header, without
from rerail.guard.protocol import Command, Head, Write
from rerail.guard.wire.codec import Writer
from rerail.guard.wire.encoding import encode
from rerail.guard.wire.events import Fail, Frame, Opaque, Output


class Response:
    """Turns what the client may have into `Head` and `Write`, and appends those to `commands`."""

    def __init__(self, commands: list[Command]) -> None:
        self.status = 200
        self.headers: Headers = []  # the upstream's, once it has answered
        self.started = False
        self._commands = commands

    def write(self, data: bytes = b"") -> None:
        """Sends bytes as they are, after the head if that has not gone out."""
        if not self.started:
            self.started = True
            self._commands.append(Head(self.status, self.headers))
        if data:
            self._commands.append(Write(data))

    def write_json(self, body: bytes) -> None:
        """Sends a whole body."""
        kind = header(self.headers, "Content-Type")
        own = [("Content-Type", kind if "/json" in kind else "application/json"), ("Content-Length", str(len(body)))]
        self.headers = without(self.headers, "Content-Type", "Content-Length", "Transfer-Encoding") + own
        self.write(body)

    def write_error(self, writer: Writer | type[Writer], fail: Fail) -> None:
        self.status = fail.status
        if fail.note and "kind" in fail.note:
            self.headers.append(("X-Should-Retry", "false"))  # the SDKs would have every retry made again
        self.write_json(encode(writer.error(fail)))

    def write_events(self, writer: Writer, outputs: list[Output]) -> None:
        """Sends events of a stream. While nothing has gone out, an error can still have its own status."""
        if self.started:
            self.write(writer.write(outputs))
        elif outputs and isinstance(outputs[0], Fail):
            self.write_error(writer, outputs[0])
        else:
            self.headers = without(self.headers, "Content-Length")
            self.write(writer.write(outputs))

    def write_folded(self, writer: Writer, outputs: list[Output]) -> None:
        """Sends all the events of a reply as one body."""
        if outputs and isinstance(outputs[-1], Fail):
            self.write_error(writer, outputs[-1])
            return
        readable = [o for o in outputs if not isinstance(o, Opaque) and not (isinstance(o, Frame) and o.unreadable)]
        self.write_json(encode(writer.fold(writer.write(readable))))
