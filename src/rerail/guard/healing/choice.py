"""One choice of one attempt: its text in each channel, and whether that shows a failure."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from rerail.guard import masking
from rerail.guard.calls.call import Offer, ToolCall
from rerail.guard.calls.formats import RESULT_OPENER
from rerail.guard.calls.problems import Problem, follow_up, new_call_id
from rerail.guard.calls.review import Review, Reviewer
from rerail.guard.detection import HARMLESS_KINDS, Finding, Prompt, Watch, detect
from rerail.guard.healing.buffer import ChannelBuffer
from rerail.guard.healing.endings import final_repetition
from rerail.guard.healing.failure import Failure
from rerail.guard.healing.false_alarms import LenientWatch, is_false_alarm
from rerail.guard.healing.policy import Policy
from rerail.guard.healing.soundness import unsoundness
from rerail.guard.wire.events import Call, Channel, End, Text
from rerail.guard.wire.request import ClientRequest

_MARKUP_KINDS = frozenset({"runaway", "leak"})
_FLOOD_TOKENS = 24  # Ollama gives up after 31 equal tokens
_LOOP_COPIES = 4  # at the end of a reply that the engine ended without saying why
_SHORTEST_LOOP = 20  # characters; fewer may be an indentation or an ellipsis
_STILL_SUSPECT = "still suspect at the token limit"


class Choice:
    """`sent` is the text that the client has from earlier attempts, and None in a first attempt."""

    def __init__(
        self, request: ClientRequest, policy: Policy, prompt: Prompt, sent: Mapping[Channel, str] | None
    ) -> None:
        self.buffers: list[ChannelBuffer] = []
        self.current: ChannelBuffer | None = None  # the one whose text is growing
        self.calls: dict[int, ChannelBuffer] = {}
        self.names: dict[int, str] = {}  # of the tools that are called
        self.review = Review()
        self.cuts: dict[ChannelBuffer, int] = {}  # a change that needs no retry: what it takes out
        self.added: list[Text | Call] = []  # and what it puts before the ending
        self.end: End | None = None
        self.failure: Failure | None = None
        self.failed_buffer: ChannelBuffer | None = None
        self.warning: Failure | None = None  # worth recording, but no reason to act
        self.own_prose_from: int | None = None  # in a retry of prose, where its own text begins
        self._request, self._policy, self._prompt, self._sent = request, policy, prompt, sent
        self._model = f"{request.model} {policy.checkpoint}".strip()
        self._heals = policy.mode == "heal" and request.choices == 1

    def buffer(self, channel: Channel, call: int = 0) -> ChannelBuffer:
        """Returns the buffer that text of this channel belongs to. A change of channel finishes the one before."""
        if channel == "tool_args" and call in self.calls:
            return self.calls[call]
        if self.current and self.current.channel == channel:
            return self.current
        if self.current:
            self.judge(self.current, self.current.finish(truncated=False))
        buffer = self._new_buffer(channel)
        self.buffers.append(buffer)
        self.current = None if channel == "tool_args" else buffer
        if channel == "tool_args":
            self.calls[call] = buffer
        return buffer

    @property
    def last_buffer(self) -> ChannelBuffer:
        return self.buffers[-1] if self.buffers else self.buffer("content")

    def _new_buffer(self, channel: Channel) -> ChannelBuffer:
        request, policy = self._request, self._policy
        new_watch = partial(
            Watch,
            channel=channel,
            prompt=self._prompt,
            model=self._model,
            markers=policy.markers,
            kinds=set(policy.kinds) - _MARKUP_KINDS if request.raw else policy.kinds,
            sensitivity=policy.sensitivity,
        )
        watch = LenientWatch(new_watch, policy.false_alarms, request.model) if policy.false_alarms else new_watch()
        whole = channel == "tool_args" or (channel == "content" and request.structured)
        tools = request.tools if self._heals and not whole else ()
        least_lag = policy.least_lag if request.stream and policy.mode != "observe" else None
        buffer = ChannelBuffer(watch, channel, whole=whole, tools=tools, least_lag=least_lag)
        # A retry is judged together with the text that it continues.
        if self._sent and self._sent[channel] and all(other.channel != channel for other in self.buffers):
            buffer.feed(self._sent[channel])
        return buffer

    def judge(self, buffer: ChannelBuffer, finding: Finding | None) -> None:
        if finding and finding.kind in HARMLESS_KINDS:
            self.warn(buffer, finding.kind, finding.reason, finding.onset)
        elif finding:
            self.fail(buffer, finding.kind, finding.reason, finding.onset, finding.at)

    def check_soundness(self, buffer: ChannelBuffer) -> None:
        """Holds a retry of prose to a stricter standard than a first attempt."""
        if self.own_prose_from is not None and buffer.channel == "content":
            found = unsoundness(buffer.text, self.own_prose_from)
            self.judge(buffer, found if found and found.kind in self._policy.kinds else None)

    def fail(self, buffer: ChannelBuffer, kind: str, reason: str, onset: int, at: int | None = None) -> None:
        if not self.failure and not self._is_marked(buffer, kind, reason, slice(onset, at)):
            self.failure, self.failed_buffer = self._describe(buffer, kind, reason, onset), buffer

    def warn(self, buffer: ChannelBuffer, kind: str, reason: str, onset: int) -> None:
        if not self.warning and not self._is_marked(buffer, kind, reason, slice(onset, None)):
            self.warning = self._describe(buffer, kind, reason, onset)

    def _is_marked(self, buffer: ChannelBuffer, kind: str, reason: str, span: slice) -> bool:
        return is_false_alarm(self._policy.false_alarms, self._request.model, kind, reason, buffer.text[span])

    def _describe(self, buffer: ChannelBuffer, kind: str, reason: str, onset: int) -> Failure:
        excerpt = masking.Excerpt(buffer.text, onset, self._policy.keys)
        return Failure(kind, excerpt.mask_quotes(reason), buffer.channel, onset, excerpt.sides())

    def finish(self, end: End, *, truncated: bool, wholly_read: bool) -> None:
        """Makes the checks that need the ending. A reply that was not `wholly_read` may have an answer unseen."""
        self.end, last = end, self.last_buffer
        suspect_from = last.watch.suspect_from
        for buffer in self.buffers:
            if not buffer.finished:
                self.judge(buffer, buffer.finish(truncated=truncated and buffer is last))
        self.check_soundness(last)
        if end.reason in ("repetition", "abort"):
            copies = 1 if end.reason == "repetition" else _LOOP_COPIES
            self._check_repetition(copies, "the engine ended the reply in a repetition", suspect_from)
        if self._request.raw:
            kinds = _MARKUP_KINDS.intersection(self._policy.kinds)
            if found := detect(last.text, prompt=self._prompt, model=self._model, kinds=kinds):
                self.warn(last, found.kind, found.reason, found.onset)
        elif wholly_read and not (truncated or end.cut_short or end.stop_sequence or self.failure):
            self._check_calls()
            if end.reason == "stop" and not self.calls and not self.review.calls:
                self._check_answer(last)
        if truncated:
            self._check_cut_off(last, suspect_from)

    def _check_cut_off(self, last: ChannelBuffer, suspect_from: int | None) -> None:
        had_room = not self._request.max_tokens or self._request.max_tokens >= _FLOOD_TOKENS
        if suspect_from is not None and self._sent is not None:  # in a retry, a doubt counts against the text
            self.fail(last, "suspect", _STILL_SUSPECT, suspect_from)
        elif suspect_from is not None:
            self.warn(last, "suspect", _STILL_SUSPECT, suspect_from)
        # NaN logits give a token that engines hide. A retry would only spend the whole limit again.
        elif had_room and not self.calls and not any(buffer.length for buffer in self.buffers):
            self.warn(last, "empty", "the reply met its token limit with no text", 0)

    def _check_calls(self) -> None:
        """Recovers calls that were left as text, and fails those that the model should think about again."""
        request, policy = self._request, self._policy
        if not self.calls and not (request.tools and "leak" in policy.kinds):
            return
        reviewer = self._reviewer()
        if self.calls:
            calls = [ToolCall(self.names.get(number, ""), buffer.text) for number, buffer in self.calls.items()]
            buffer, review = next(iter(self.calls.values())), reviewer.of_calls(calls)
        else:
            buffer = next((buffer for buffer in reversed(self.buffers) if buffer.text.strip()), self.last_buffer)
            if buffer.channel == "reasoning" and self._has_content():
                return
            review = reviewer.of_text(buffer.text, allows_bare=buffer.channel == "content" and not request.structured)
        if review.recovered and self._is_marked(buffer, "leak", review.leak, slice(0)):
            return
        if review.problem and self._is_marked(buffer, review.problem.kind, review.problem.reason, slice(0)):
            review = review._replace(problem=None) if review.recovered or self.calls else Review()
        self.review = review
        if review.recovered:
            self._recover(buffer, review.start or 0)
        if review.problem:
            self._hold_calls(buffer, review.start or 0, review.problem)

    def recover_before_runaway(self) -> None:
        """A model whose call is not taken up often goes on to invent its result."""
        buffer, failure = self.failed_buffer, self.failure
        if not (buffer and failure and self._heals and self._request.tools) or self.calls:
            return
        if RESULT_OPENER.match(buffer.text, failure.onset):
            review = self._reviewer().of_text(buffer.text[: failure.onset], allows_bare=False)
            if review.recovered and not (review.problem and review.problem.last_word):
                self.review = review
                self._recover(buffer, review.start or 0)

    def _reviewer(self) -> Reviewer:
        return Reviewer(Offer.of_request(self._request), lambda: self._request.messages, self._policy.max_repeats)

    def _recover(self, buffer: ChannelBuffer, start: int) -> None:
        self.warning = self._describe(buffer, "leak", self.review.leak, start)
        if self._heals:
            self.warning = replace(self.warning, action="healed")
            self.cuts, self.end = {buffer: start}, End("tool_calls")
            for number, call in enumerate(self.review.calls):
                self.added += [Call(new_call_id(), call.name, 0, number), Text(call.arguments, "tool_args", 0, number)]

    def _hold_calls(self, buffer: ChannelBuffer, start: int, problem: Problem) -> None:
        failure = self._describe(buffer, problem.kind, problem.reason, start)
        content, reasoning = (
            "".join(other.text[: start if other is buffer else None] for other in self.buffers if other.channel == name)
            for name in ("content", "reasoning")
        )
        if problem.last_word and self._policy.mode != "observe" and self._request.choices == 1:
            self.cuts, self.end = dict.fromkeys(self.calls.values(), 0) | {buffer: start}, End("stop")
            self.added = [Text(f"\n\n{problem.last_word}" if content.strip() else problem.last_word)]
            self.warning = replace(failure, action="stopped")
        elif self._heals and self._sent is None:
            self.failure = replace(failure, follow_up=follow_up(content, reasoning, self.review.calls, problem.notes))
            self.failed_buffer = buffer
        else:
            self.warning = failure

    def _check_answer(self, last: ChannelBuffer) -> None:
        request = self._request
        # A stop string or a finished prefill can rightly leave nothing, and an empty prompt only loads the model.
        if self._has_content() or not request.prompt or request.prefilled or request.settings.get("stop"):
            return
        if not self._prompt.allows_silence:
            self.fail(last, "empty", "the reply has no answer", last.length)

    def _has_content(self) -> bool:
        return any(
            len(buffer.text.strip()) > sum(end - start for start, end in buffer.noise)
            for buffer in self.buffers
            if buffer.channel == "content"
        )

    def explain_breakoff(self, error: str | None) -> None:
        """Looks for bad text on which an engine gave up: llama.cpp with an error, Ollama with no ending at all."""
        last = self.last_buffer
        if error is None:
            self._check_repetition(_FLOOD_TOKENS, "the engine gave up on a flood of one token", last.watch.suspect_from)
        elif "\ufffd" in error and "garble" in self._policy.kinds:
            onset = last.length if last.watch.suspect_from is None else last.watch.suspect_from
            self.fail(last, "garble", "the engine failed on bytes that are not UTF-8", onset)

    def _check_repetition(self, least_copies: int, reason: str, suspect_from: int | None) -> None:
        last = self.last_buffer
        onset, copies = final_repetition(last.text)
        repeats = least_copies == 1 or (copies >= least_copies and last.length - onset >= _SHORTEST_LOOP)
        if repeats and "loop" in self._policy.kinds and copies > 2 * self._prompt.repetitions:
            self.fail(last, "loop", reason, onset if suspect_from is None else min(onset, suspect_from))
