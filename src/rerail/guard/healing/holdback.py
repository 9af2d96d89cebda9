"""Sent text cannot be taken back, so frames wait here until their text is trusted."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from rerail.guard.healing.track import Track
from rerail.guard.wire.events import Call, Channel, End, Frame, Output, Text

MAX_LAG = 1.8  # seconds; with the time between ticks, 2
MAX_HOLD = 240  # seconds; coding agents hang up after 300

Said = Text | Call | End
Span = tuple[Said, Track, int, int]  # an event, and where it starts and ends in its track


@dataclass
class Delivery:
    """What the client has been given, over all attempts."""

    pieces: dict[Channel, list[str]] = field(default_factory=lambda: {"content": [], "reasoning": [], "tool_args": []})
    rewritten: bool = False  # after one change, the upstream's own bytes no longer fit the stream
    overdue: bool = False  # held for so long that it had to go out

    def text(self, channel: Channel) -> str:
        return "".join(self.pieces[channel])

    @property
    def length(self) -> int:
        return sum(len(piece) for pieces in self.pieces.values() for piece in pieces)


class Holdback:
    def __init__(self, delivery: Delivery, *, hold_all: bool, patient: bool) -> None:
        self.queue: deque[tuple[Frame, float, list[Span]]] = deque()
        self.cuts: dict[Track, int] = {}  # of choices that were muted while others go on
        self.native = True  # its frames are in the client's API and belong to the client's stream
        self._hold_all = hold_all
        self._delivery = delivery
        self._max_hold = math.inf if patient else MAX_HOLD

    @property
    def frames(self) -> list[Frame]:
        return [frame for frame, _, _ in self.queue]

    def release(self, now: float) -> list[Output]:
        """The frames at the front of the queue whose time has come."""
        out: list[Output] = []
        queue, delivery = self.queue, self._delivery
        while queue:
            frame, arrived, spans = queue[0]
            waited = now - arrived
            for _, track, _, end in spans:
                ready = end <= (track.cushioned if waited < MAX_LAG else track.trusted)
                if not ready or ((self._hold_all or track.whole) and not delivery.overdue):
                    if waited < self._max_hold:
                        return out
                    delivery.overdue = True
            self._deliver(frame, spans, out)
            queue.popleft()
        return out

    def flush(self) -> list[Output]:
        out: list[Output] = []
        for frame, _, spans in self.queue:
            self._deliver(frame, spans, out)
        self.queue.clear()
        return out

    def _deliver(self, frame: Frame, spans: list[Span], out: list[Output]) -> None:
        delivery = self._delivery
        if not self.native:
            delivery.rewritten = True
        elif not delivery.rewritten:
            for event, track, start, _ in spans:
                if track.noise and isinstance(event, Text) and track.edited(event, start, math.inf) is not event:
                    delivery.rewritten = True
        if delivery.rewritten:
            events = list(_edited(spans, self.cuts))
            out += events
        else:
            events = [span[0] for span in spans]
            out.append(frame)
        for event in events:
            if isinstance(event, Text):
                delivery.pieces[event.channel].append(event.text)

    def preview(self, cuts: Mapping[Track, int]) -> list[Said]:
        """What would go out if the tracks were cut there."""
        return [event for _, _, spans in self.queue for event in _edited(spans, cuts)]

    def sent(self, track: Track) -> int:
        """How much of a track has gone out."""
        starts = (start for _, _, spans in self.queue for _, owner, start, _ in spans if owner is track)
        return next(starts, track.length)


def _edited(spans: list[Span], cuts: Mapping[Track, int]) -> Iterator[Said]:
    for event, track, start, _ in spans:
        if not isinstance(event, Text):
            if track not in cuts:
                yield event
        elif event.text and (text := track.edited(event, start, cuts.get(track, math.inf))):
            yield text
