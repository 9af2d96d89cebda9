"""One request to an upstream: its frames are judged and held back, and cut where they fail."""

from rerail.guard.healing.buffer import ChannelBuffer
from rerail.guard.healing.call_checks import recover_before_runaway
from rerail.guard.healing.failure import Failure
from rerail.guard.healing.holdback import Holdback
from rerail.guard.healing.judge import ReplyJudge, Span
from rerail.guard.healing.soundness import start_of_circling
from rerail.guard.wire.events import End, Frame, Opaque, Text


class Attempt:
    def __init__(self, judge: ReplyJudge, holdback: Holdback) -> None:
        self.judge, self.holdback = judge, holdback
        self._delivery = holdback.delivery
        self._bad_from: int | None = None  # if that is before the failure's onset
        self._stopped: set[int] = set()

    @property
    def failure(self) -> Failure:
        """The failure of an attempt that has failed."""
        return self.judge.failures[0]

    def take(self, frames: list[Frame], now: float) -> None:
        # They are queued before they are read, so that a bug in the reading loses nothing.
        entries: list[tuple[Frame, float, list[Span]]] = [(frame, now, []) for frame in frames]
        self.holdback.add(entries)
        for frame, _, spans in entries:
            self.judge.read(frame, spans)
        if cuts := self.judge.choices[0].cuts:
            self.holdback.cuts |= cuts
            self._delivery.rewritten = True
        if len(self.judge.choices) > 1:  # a bad choice is cut at once, and the others go on
            for index, choice in self.judge.choices.items():
                if choice.failure and index not in self._stopped:
                    self.stop(index)

    def release(self, now: float) -> None:
        if not self.judge.complete and not self.judge.error:
            self.holdback.release(now)
        elif self.judge.complete and not self.judge.failures:
            self.holdback.flush()

    def cuts(self, index: int = 0) -> dict[ChannelBuffer, int]:
        """Finds where the buffers of a failed choice must be cut, to leave only good text and no half call."""
        choice = self.judge.choices[index]
        failure, failed = choice.failure, choice.failed_buffer
        assert failure and failed
        cuts = dict.fromkeys(choice.buffers[choice.buffers.index(failed) + 1 :], 0)
        if failure.kind == "runaway":
            return cuts | {failed: failure.onset}
        cuts[failed] = failed.word_boundary(
            failure.onset if self._bad_from is None else self._bad_from, self.holdback.sent(failed)
        )
        return cuts | dict.fromkeys(choice.calls.values(), 0)

    @property
    def failed_buffer(self) -> ChannelBuffer:
        buffer = self.judge.choices[0].failed_buffer
        assert buffer
        return buffer

    @property
    def bad_from(self) -> int:
        return self.failure.onset if self._bad_from is None else self._bad_from

    def discard_circling(self) -> None:
        """Moves the cut back over the loose repetition that led to a loop."""
        self._bad_from = start_of_circling(self.failed_buffer.text, self.failure.onset)

    def good(self) -> list[Text | Opaque]:
        """Returns what is worth keeping of a failed attempt, and has not gone out."""
        return [piece for piece in self.holdback.preview(self.cuts()) if isinstance(piece, Text | Opaque)]

    def improves_on(self, other: "Attempt") -> bool:
        if self.failure.deliver_if_unhealed or other.failure.deliver_if_unhealed:
            return False
        ours, theirs = (sum(len(p.text) for p in attempt.good() if isinstance(p, Text)) for attempt in (self, other))
        return ours > theirs

    def space_after(self, kept: str) -> str:
        """Returns the white space that followed the kept text in this attempt."""
        after = self.failed_buffer.text.partition(kept[-40:])[2] if kept else ""
        return after[: len(after) - len(after.lstrip())]

    def held_since(self, now: float) -> float:
        return next((arrived for _, arrived, _ in self.holdback.queue), now)

    def stop(self, index: int = 0, *, reason: str = "") -> None:
        """Cuts a failed choice and queues its ending."""
        choice, cuts = self.judge.choices[index], self.cuts(index)
        self._stopped.add(index)
        self.holdback.cuts |= cuts
        self._delivery.rewritten = True
        if choice.failure and choice.failure.kind == "runaway" and not reason:
            recover_before_runaway(choice)
            self.holdback.cuts |= choice.cuts
            has_call = choice.added or any(buffer not in cuts for buffer in choice.calls.values())
            reason = "tool_calls" if has_call else "stop"
        for buffer in choice.buffers:
            buffer.release_all()
        self.holdback.append([*choice.added, End(reason or "length", index)])

    def drop_calls(self) -> None:
        """Drops the calls of a reply that broke off, since half a call must not reach the client."""
        for choice in self.judge.choices.values():
            if choice.calls and not choice.end:
                self.holdback.cuts |= dict.fromkeys(choice.calls.values(), 0)
                self._delivery.rewritten = True
