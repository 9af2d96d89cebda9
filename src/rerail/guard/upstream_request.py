"""One request to an upstream, and the reading of its answer."""

from dataclasses import dataclass, field

from rerail.guard.engines.engine import Outgoing
from rerail.guard.headers import header
from rerail.guard.healing.retries import Retry
from rerail.guard.protocol import Opened, Probe, Send
from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Done, Error, Frame, Opaque
from rerail.guard.wire.framing import Reader
from rerail.guard.wire.openai import ChunkReader

_STREAM_TYPES = ("text/event-stream", "application/x-ndjson")
_OPENING = 1024  # bytes, in which a reply's id is expected


@dataclass
class UpstreamRequest:
    """The request for one attempt.

    Attributes:
        abort_notice: What to send before its connection is closed early.
        plain: The same request without the guard's additions, for an upstream that refuses those.
        retry: What it asks for in neutral terms, if it is a retry.
        body: The answer, if that is an error or a reply that is not streamed.
        over: Whether the request has ended or been aborted.
    """

    send: Send
    outgoing: Outgoing
    abort_notice: Probe | None = None
    plain: "UpstreamRequest | None" = None
    retry: Retry | None = None
    status: int = 0
    reader: Reader = field(default_factory=Reader)
    streamed: bool = False
    opening: bytes = b""
    body: bytearray = field(default_factory=bytearray)
    over: bool = False

    def begin_reading(self, opened: Opened, *, may_be_whole: bool) -> bool:
        """Prepares to read the answer, and says whether it is a reply in a form that rerail knows."""
        kind = header(opened.headers, "Content-Type").partition(";")[0].strip().lower()
        compressed = header(opened.headers, "Content-Encoding") not in ("", "identity")
        self.streamed = kind in _STREAM_TYPES
        self.reader = ChunkReader(self.outgoing.hidden) if self.outgoing.openai else CODECS[self.outgoing.path].reader()
        return (
            opened.status == 200 and not compressed and (self.streamed or (may_be_whole and kind == "application/json"))
        )

    def read(self, chunk: bytes) -> list[Frame]:
        """Returns the frames that a chunk of the reply completes."""
        self.opening = self.opening or chunk[:_OPENING]
        if self.streamed:
            return self.reader.feed(chunk)
        self.body += chunk
        return []

    def last_frames(self) -> list[Frame]:
        """Returns what is left at the end of the reply. A whole reply with an error in it is left to the client."""
        if self.streamed:
            return self.reader.close()
        frame = self.reader.whole(bytes(self.body))
        if frame.unreadable or any(isinstance(event, Error) for event in frame.events):
            return [Frame(frame.raw, [Opaque()])]
        return [Frame(frame.raw, [*frame.events, Done()])]

    def error_blames_additions(self) -> bool:
        """Whether the upstream may have refused this request only for what the guard changed in it."""
        if self.plain is None:
            return False
        ours, theirs = self.outgoing, self.plain.outgoing
        added = [name for name, value in ours.body.items() if value is not theirs.body.get(name)]
        return ours.path != theirs.path or any(name.encode() in self.body for name in added)
