"""Sent text cannot be taken back, so frames wait here until their text is trusted."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import get_args

from rerail.guard.healing.buffer import ChannelBuffer
from rerail.guard.healing.judge import Piece, Span
from rerail.guard.wire.events import Channel, Frame, Opaque, Output, Text

MAX_LAG = 1.8  # seconds; with the time between ticks, 2
MAX_HOLD = 240  # seconds; coding agents hang up after 300

Cuts = Mapping[ChannelBuffer, int]


@dataclass
class Delivery:
    """What the client has been given, over all attempts."""

    outbox: list[Output] = field(default_factory=list)  # released, and not yet written
    pieces: dict[Channel, list[str]] = field(default_factory=lambda: {channel: [] for channel in get_args(Channel)})
    rewritten: bool = False  # after one change, the upstream's own bytes no longer fit the stream
    overdue: bool = False  # text was held for so long that it had to go out

    def text(self, channel: Channel) -> str:
        return "".join(self.pieces[channel])

    @property
    def deltas(self) -> list[str]:
        return [piece for pieces in self.pieces.values() for piece in pieces]


class Holdback:
    """The frames of one attempt, in order. They are `native` if they are in the client's API and begin its stream."""

    def __init__(self, delivery: Delivery, *, hold_all: bool, native: bool) -> None:
        self.queue: deque[tuple[Frame, float, list[Span]]] = deque()  # each with its time of arrival
        self.cuts: dict[ChannelBuffer, int] = {}
        self._delivery, self._hold_all, self._native = delivery, hold_all, native

    def release(self, now: float) -> None:
        """Delivers the frames at the front of the queue whose time has come."""
        queue, delivery = self.queue, self._delivery
        while queue:
            frame, arrived, spans = queue[0]
            waited = now - arrived
            for _, buffer, _, end in spans:
                trusted = end <= (buffer.released if waited < MAX_LAG else buffer.trusted)
                if not trusted or buffer.whole or (self._hold_all and not delivery.overdue):
                    # Half a call must never reach an agent, however long the whole one takes.
                    if buffer.channel == "tool_args" or not (waited >= MAX_HOLD or (trusted and delivery.overdue)):
                        return
                    delivery.overdue = True
            self._deliver(frame, spans)
            queue.popleft()

    def flush(self) -> None:
        while self.queue:
            frame, _, spans = self.queue[0]
            self._deliver(frame, spans)
            self.queue.popleft()

    def append(self, pieces: list[Piece]) -> None:
        """Queues pieces of the guard's own."""
        self.queue.append((Frame(b""), 0, [(piece, ChannelBuffer.empty(), 0, 0) for piece in pieces]))

    def _deliver(self, frame: Frame, spans: list[Span]) -> None:
        delivery = self._delivery
        if not self._native:
            delivery.rewritten = True
        for event, buffer, start, _ in spans:
            if buffer.noise and isinstance(event, Text) and buffer.edited(event, start, math.inf) is not event:
                delivery.rewritten = True
        pieces = list(_edited(spans, self.cuts)) if delivery.rewritten else [span[0] for span in spans]
        for piece in pieces:
            if isinstance(piece, Text):
                delivery.pieces[piece.channel].append(piece.text)
        delivery.outbox += pieces if delivery.rewritten else (frame,)

    def preview(self, cuts: Cuts) -> list[Piece]:
        """Returns what would go out if the buffers were cut there."""
        return [piece for _, _, spans in self.queue for piece in _edited(spans, cuts)]

    def sent(self, buffer: ChannelBuffer) -> int:
        """Returns how much of a buffer has gone out."""
        starts = (start for _, _, spans in self.queue for _, owner, start, _ in spans if owner is buffer)
        return next(starts, buffer.length)


def _edited(spans: list[Span], cuts: Cuts) -> Iterator[Piece]:
    for event, buffer, start, _ in spans:
        cut = cuts.get(buffer, math.inf)
        if isinstance(event, Text):
            if event.text and (text := buffer.edited(event, start, cut)):
                yield text
        elif buffer not in cuts or (isinstance(event, Opaque) and start < cut):
            yield event
