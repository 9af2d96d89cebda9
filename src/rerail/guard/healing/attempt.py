"""One request to an upstream: reads its frames, holds them back and finds its failures."""

from collections import deque

from rerail.guard.healing.choice import Choice
from rerail.guard.healing.failure import Failure
from rerail.guard.healing.holdback import Delivery, Holdback, Said, Span
from rerail.guard.healing.policy import Policy
from rerail.guard.healing.tally import ONE_TOKEN, Count, estimate
from rerail.guard.healing.track import Track
from rerail.guard.wire.events import Call, Done, End, Error, Event, Frame, Opaque, Output, Text, Usage
from rerail.guard.wire.request import ClientRequest


class Attempt:
    def __init__(self, ask: ClientRequest, policy: Policy, delivery: Delivery) -> None:
        self.holdback = Holdback(delivery, hold_all=policy.hold_all or not ask.stream, patient=not ask.stream)
        self.choices = {index: Choice(ask, policy, delivery) for index in range(ask.choices)}
        self.count = Count()
        self.error: Error | None = None
        self.over = False  # there is no point in reading on
        self.complete = False  # every choice has ended or failed
        self.exhausted = False
        self._ask, self._policy, self._delivery = ask, policy, delivery
        self._last_tokens: deque[str] = deque(maxlen=32)
        self._reasoning_tokens = 0.0
        self._unreadable = False

    @property
    def failures(self) -> list[Failure]:
        return [choice.failure for choice in self.choices.values() if choice.failure]

    @property
    def remarks(self) -> list[Failure]:
        return [choice.remark for choice in self.choices.values() if choice.remark and not choice.failure]

    def resume(self, kept: list[Text], prefill: int, *, since: float) -> None:
        """Starts a retry with the good text of the attempt before that has not gone out."""
        self.holdback.native, self.choices[0].failed_before = False, True
        self.take([Frame(b"", [event]) for event in kept], since)
        self.count.seen, self.count.prefill = 0, prefill

    def take(self, frames: list[Frame], now: float) -> None:
        # Queued before they are read, so that a bug in the reading loses nothing.
        entries: list[tuple[Frame, float, list[Span]]] = [(frame, now, []) for frame in frames]
        self.holdback.queue.extend(entries)
        for frame, _, spans in entries:
            for event in frame.events:
                if isinstance(event, Text):
                    self._read_text(event, spans)
                else:
                    self._read_other(event, spans)

    def _read_text(self, event: Text, spans: list[Span]) -> None:
        text = event.text
        tokens = 1 if 0 < len(text) <= ONE_TOKEN else estimate(text)
        self.count.seen += tokens
        choice = self.choices.get(event.choice)
        if choice is None or choice.failure or choice.end:
            return
        track = choice.current
        if track is None or track.channel != event.channel:
            track = choice.track(event.channel, event.call)
        start = track.length
        spans.append((event, track, start, start + len(text)))
        self._last_tokens.append(text)
        if finding := track.feed(text):
            choice.judge(track, finding)
        elif event.channel == "reasoning" and (limit := self._policy.max_reasoning):
            self._reasoning_tokens += tokens / len(self.choices)
            if self._reasoning_tokens > limit:
                choice.fail(track, "long-reasoning", f"the reasoning passed {limit} tokens", start)
        if choice.failure:
            self._settle(event.choice)

    def _read_other(self, event: Event, spans: list[Span]) -> None:
        if isinstance(event, Usage):
            self.count.report(event)
        elif isinstance(event, Error):
            self.error, self.over = self.error or event, True
        elif isinstance(event, Opaque):
            self._unreadable = True
        elif isinstance(event, Done) and not self.error:
            for index in self.choices:
                self._read_other(End("stop", index), spans)
        elif isinstance(event, Call | End) and not self.error:
            choice = self.choices.get(event.choice)
            if choice is None or choice.failure or choice.end:
                return
            if isinstance(event, Call):
                track = choice.track("tool_args", event.call)
            else:
                choice.finish(event, truncated=event.reason == "length" or self._out_of_tokens())
                track = choice.last_track
            spans.append((event, track, track.length, track.length))
            self._settle(event.choice)

    def _out_of_tokens(self) -> bool:
        """The Responses API of llama.cpp and Ollama says "completed" even then."""
        limit, used = self._ask.max_tokens, self.count.reported.completion
        return bool(limit and used and used >= limit * len(self.choices))

    def _settle(self, index: int) -> None:
        choice, choices = self.choices[index], self.choices.values()
        if choice.failure and choice.failure.harmless and (len(choices) > 1 or self._policy.mode != "heal"):
            choice.remark, choice.failure = choice.failure, None
        if choice.failure and len(choices) > 1:
            self.stop(index)
        self.complete = all(choice.end or choice.failure for choice in choices)
        # After the last End come only the totals, which are worth waiting for.
        self.over = self.complete and not all(choice.end for choice in choices)

    def hurry(self) -> None:
        for choice in self.choices.values():
            if choice.tracks:
                choice.last_track.watch.lower_threshold()

    def exhaust(self) -> None:
        """Ends a retry that has used up the tokens for retries."""
        choice, self.exhausted = self.choices[0], True
        if not choice.end:
            choice.fail(choice.last_track, "long-retry", "the retries ran out of tokens", choice.last_track.length)
            self._settle(0)

    def release(self, now: float) -> list[Output]:
        if not self.complete:
            return [] if self.error else self.holdback.release(now)
        return [] if self.failures else self.holdback.flush()

    def close(self, *, cleanly: bool) -> None:
        """The upstream has no more to say."""
        if self.complete:
            return
        if cleanly and self._unreadable and not self.count.seen and not self.error:
            self.complete = True  # a dialect that we cannot read, so not ours to judge
        elif len(self.choices) == 1 and (cleanly or self.error):
            self.choices[0].explain_breakoff(self.error.message if self.error else None, list(self._last_tokens))
            self.complete = bool(self.failures)

    def cuts(self, index: int = 0) -> dict[Track, int]:
        """Where the tracks of a failed choice must be cut to leave only good text and no half call."""
        choice = self.choices[index]
        failure, failed = choice.failure, choice.failed_track
        assert failure and failed
        cuts = dict.fromkeys(choice.tracks[choice.tracks.index(failed) + 1 :], 0)
        if failure.kind == "runaway":
            return cuts | {failed: failure.onset}
        cuts[failed] = failed.word_boundary(failure.onset, self.holdback.sent(failed))
        return cuts | dict.fromkeys(choice.calls.values(), 0)

    def good(self) -> list[Said]:
        """The good events of the only choice that have not gone out."""
        return self.holdback.preview(self.cuts())

    def improves_on(self, other: "Attempt") -> bool:
        if self.failures[0].harmless or other.failures[0].harmless:
            return False
        ours, theirs = (sum(len(e.text) for e in a.good() if isinstance(e, Text)) for a in (self, other))
        return ours > theirs

    def cut_before_space(self) -> bool:
        track = self.choices[0].failed_track
        assert track
        cut = self.cuts()[track]
        return cut > 0 and not track.text[cut - 1].isspace() and track.text[cut : cut + 1].isspace()

    def held_since(self, now: float) -> float:
        return next((arrived for _, arrived, _ in self.holdback.queue), now)

    def stop(self, index: int = 0, *, reason: str = "") -> None:
        """Cuts a failed choice and queues its ending."""
        choice = self.choices[index]
        cuts = self.cuts(index)
        self.holdback.cuts |= cuts
        self._delivery.rewritten = True
        if choice.failure and choice.failure.kind == "runaway" and not reason:
            reason = "tool_calls" if any(track not in cuts for track in choice.calls.values()) else "stop"
        for track in choice.tracks:
            track.let_go()
        end = End(reason or "length", index)
        self.holdback.queue.append((Frame(b""), 0, [(end, Track.blank(), 0, 0)]))

    def drop_calls(self) -> None:
        """For a reply that broke off, since half a call must not reach the client."""
        for choice in self.choices.values():
            if choice.calls and not choice.end:
                self.holdback.cuts |= dict.fromkeys(choice.calls.values(), 0)
                self._delivery.rewritten = True
