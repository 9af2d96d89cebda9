"""Sent text cannot be taken back, so frames wait here until their text is trusted."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import get_args

from rerail.guard.healing.buffer import ChannelBuffer
from rerail.guard.healing.judge import Piece, Span
from rerail.guard.healing.policy import Policy
from rerail.guard.wire.events import Channel, Frame, Opaque, Output, Text

MAX_HOLD = 240  # seconds; coding agents hang up after 300
_IDLE_AFTER = 0.5  # seconds without a frame, after which all trusted text goes out
_CATCH_UP = 4  # frames that may go out for each that arrives

Entry = tuple[Frame, float, list[Span]]  # with its time of arrival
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

    def __init__(self, delivery: Delivery, policy: Policy, *, native: bool) -> None:
        self.delivery = delivery
        self.queue: deque[Entry] = deque()
        self.cuts: dict[ChannelBuffer, int] = {}
        self._hold_all, self._lag, self._native = policy.hold_all, policy.lag, native
        self._idle_after = _IDLE_AFTER if native else policy.lag
        self._new_frames = 0  # since the last release

    def add(self, entries: list[Entry]) -> None:
        self.queue.extend(entries)
        self._new_frames += len(entries)

    def release(self, now: float) -> None:
        """Delivers the frames at the front of the queue whose time has come.

        Text that was held and is then cleared goes out at a few times the engine's pace, and not in one lump.
        """
        queue, delivery = self.queue, self.delivery
        is_idle = bool(queue) and now - queue[-1][1] >= self._idle_after
        allowed = _CATCH_UP * self._new_frames or (len(queue) if is_idle else 0)
        self._new_frames = 0
        while queue:
            frame, arrived, spans = queue[0]
            is_late = now - arrived >= self._lag
            for _, buffer, _, end in spans:
                if buffer.whole or (self._hold_all and not delivery.overdue):
                    ready = delivery.overdue
                elif is_late or buffer.finished:
                    ready = end <= buffer.outside_markup
                else:
                    ready = allowed > 0 and end <= (buffer.trusted if is_idle else buffer.released)
                    allowed -= 1
                # Half a call must never reach an agent, however long the whole one takes.
                if buffer.channel == "tool_args" or not (ready or now - arrived >= MAX_HOLD):
                    return
                delivery.overdue |= not ready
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
        delivery = self.delivery
        if not self._native:
            delivery.rewritten = True
        pieces: list[Piece] = []
        for event, buffer, start, _ in spans:
            pieces.append(event)
            if buffer.noise and isinstance(event, Text) and buffer.edited(event, start, math.inf) is not event:
                delivery.rewritten = True
        if delivery.rewritten:
            pieces = list(_edited(spans, self.cuts))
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
