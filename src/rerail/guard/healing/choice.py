"""One choice of one attempt: its tracks, and whether they show a failure."""

from itertools import takewhile

from rerail.guard.detection import Finding, Prompt, Watch, detect
from rerail.guard.healing.failure import Failure
from rerail.guard.healing.holdback import Delivery
from rerail.guard.healing.policy import Policy
from rerail.guard.healing.track import Track
from rerail.guard.wire.events import Channel, End
from rerail.guard.wire.request import ClientRequest

_MARKUP_KINDS = frozenset({"runaway", "leak"})
_FLOOD_TOKENS = 24  # Ollama gives up after 31 equal tokens
_STILL_SUSPECT = "still suspect at the token limit"
_CALL_HEADER = 200  # characters of markup in which the tool's name is expected


class Choice:
    def __init__(self, ask: ClientRequest, policy: Policy, delivery: Delivery) -> None:
        self.tracks: list[Track] = []
        self.current: Track | None = None  # the track of text that is growing
        self.calls: dict[int, Track] = {}
        self.end: End | None = None
        self.failure: Failure | None = None
        self.failed_track: Track | None = None
        self.remark: Failure | None = None  # worth recording, but no reason to act
        self.failed_before = False  # in an earlier attempt, so a doubt now counts against it
        self._ask, self._policy, self._delivery = ask, policy, delivery
        self._model = f"{ask.model} {policy.served_model}".strip()

    def track(self, channel: Channel, call: int = 0) -> Track:
        """The track that text of this channel belongs to. A change of channel finishes the one before."""
        if channel == "tool_args" and call in self.calls:
            return self.calls[call]
        if self.current and self.current.channel == channel:
            return self.current
        if self.current:
            self.judge(self.current, self.current.finish(truncated=False))
        track = self._new_track(channel)
        self.tracks.append(track)
        self.current = None if channel == "tool_args" else track
        if channel == "tool_args":
            self.calls[call] = track
        return track

    def _new_track(self, channel: Channel) -> Track:
        ask, policy = self._ask, self._policy
        watch = Watch(
            channel=channel,
            prompt=ask.prompt,
            model=self._model,
            markers=policy.markers,
            kinds=set(policy.kinds) - _MARKUP_KINDS if ask.raw else policy.kinds,
            sensitivity=policy.sensitivity,
        )
        whole = channel == "tool_args" or (channel == "content" and ask.structured)
        holds_markup = channel == "content" and bool(ask.tools) and policy.mode == "heal"
        track = Track(watch, channel, whole=whole, holds_markup=holds_markup)
        # A retry is judged together with the text that it continues.
        continues = ask.choices == 1 and all(other.channel != channel for other in self.tracks)
        if continues and (sent := self._delivery.text(channel)):
            track.feed(sent)
        return track

    def judge(self, track: Track, finding: Finding | None) -> None:
        if finding and finding.kind == "leak":
            self.remark = self.remark or track.failure(finding.kind, finding.reason, finding.onset)
        elif finding:
            self.fail(track, finding.kind, finding.reason, finding.onset)

    def fail(self, track: Track, kind: str, reason: str, onset: int) -> None:
        if not self.failure:
            self.failure, self.failed_track = track.failure(kind, reason, onset), track

    @property
    def last_track(self) -> Track:
        return self.tracks[-1] if self.tracks else self.track("content")

    def finish(self, end: End, *, truncated: bool) -> None:
        self.end = end
        last = self.last_track
        suspect_from = last.watch.suspect_from
        for track in self.tracks:
            if not track.finished:
                self.judge(track, track.finish(truncated=truncated and track is last))
        if self._ask.raw:
            kinds = _MARKUP_KINDS.intersection(self._policy.kinds)
            if found := detect(last.text, prompt=self._ask.prompt, model=self._model, kinds=kinds):
                self.remark = last.failure(found.kind, found.reason, found.onset)
        elif end.reason == "stop" and not truncated and not self.calls and not end.stop_sequence:
            self._check_answer(last)
        if truncated:
            self._check_cut_off(last, suspect_from)

    def _check_cut_off(self, last: Track, suspect_from: int | None) -> None:
        had_room = not self._ask.max_tokens or self._ask.max_tokens >= _FLOOD_TOKENS
        if suspect_from is not None and self.failed_before:
            self.fail(last, "suspect", _STILL_SUSPECT, suspect_from)
        elif suspect_from is not None:
            self.remark = self.remark or last.failure("suspect", _STILL_SUSPECT, suspect_from)
        # NaN logits give a token that engines hide. A retry would only spend the whole limit again.
        elif had_room and not self.calls and not any(track.length for track in self.tracks):
            self.remark = last.failure("empty", "the reply met its token limit with no text", 0)

    def _check_answer(self, last: Track) -> None:
        call_at, body = last.watch.call_at, self._ask.as_chat.body
        if call_at is not None and last.channel == "content":
            header = last.text[call_at : call_at + _CALL_HEADER]
            if name := max((name for name in self._ask.tools if name in header), key=len, default=None):
                self.fail(last, "leak", f"a call to {name} arrived as text", call_at)
        # A stop string or a finished prefill can rightly leave nothing, and an empty prompt only loads the model.
        elif not self.answers() and self._ask.prompt and not self._ask.prefilled and not body.get("stop"):
            self.fail(last, "empty", "the reply has no answer", last.length)

    def answers(self) -> bool:
        """Whether there is a tool call, or content that is more than noise."""
        return bool(self.calls) or any(
            len(track.text.strip()) > sum(end - start for start, end in track.noise)
            for track in self.tracks
            if track.channel == "content"
        )

    def explain_breakoff(self, error: str | None, last_tokens: list[str]) -> None:
        """Engines fail on bad text themselves: llama.cpp with an error, Ollama by ending without an ending."""
        track = self.last_track
        prompt = Prompt(lambda: (self._ask.prompt, self._ask.prompt))
        flood = list(takewhile(lambda token: token.strip() == last_tokens[-1].strip(), reversed(last_tokens)))
        if error and "\ufffd" in error and "garble" in self._policy.kinds:
            onset = min(track.trusted, track.length)
            self.fail(track, "garble", "the engine failed on bytes that are not UTF-8", int(onset))
        elif not error and len(flood) >= _FLOOD_TOKENS and not prompt.wants_repetition:
            onset = min(track.trusted, track.length - len("".join(flood[:-1])))
            self.fail(track, "loop", "the engine gave up on a flood of one token", max(0, int(onset)))
