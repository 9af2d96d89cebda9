"""One choice of one attempt: its text in each channel, and whether that shows a failure."""

from collections.abc import Mapping
from functools import partial

from rerail.guard import masking
from rerail.guard.calls.review import Review
from rerail.guard.detection import HARMLESS_KINDS, Finding, Prompt, Watch
from rerail.guard.healing.buffer import ChannelBuffer
from rerail.guard.healing.failure import Failure
from rerail.guard.healing.false_alarms import LenientWatch, is_false_alarm
from rerail.guard.healing.policy import Policy
from rerail.guard.healing.soundness import unsoundness
from rerail.guard.wire.events import Call, Channel, End, Text
from rerail.guard.wire.request import ClientRequest

MARKUP_KINDS = frozenset({"runaway", "leak"})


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
        self.request, self.policy, self.prompt, self.sent = request, policy, prompt, sent
        self.model = f"{request.model} {policy.checkpoint}".strip()
        self.heals = policy.mode == "heal" and request.choices == 1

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
        request, policy = self.request, self.policy
        new_watch = partial(
            Watch,
            channel=channel,
            prompt=self.prompt,
            model=self.model,
            markers=policy.markers,
            kinds=set(policy.kinds) - MARKUP_KINDS if request.raw else policy.kinds,
            sensitivity=policy.sensitivity,
        )
        watch = LenientWatch(new_watch, policy.false_alarms, request.model) if policy.false_alarms else new_watch()
        whole = channel == "tool_args" or (channel == "content" and request.structured)
        tools = request.tools if self.heals and not whole else ()
        least_lag = policy.least_lag if request.stream and policy.mode != "observe" else None
        buffer = ChannelBuffer(watch, channel, whole=whole, tools=tools, least_lag=least_lag)
        # A retry is judged together with the text that it continues.
        if self.sent and self.sent[channel] and all(other.channel != channel for other in self.buffers):
            buffer.feed(self.sent[channel])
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
            self.judge(buffer, found if found and found.kind in self.policy.kinds else None)

    def fail(self, buffer: ChannelBuffer, kind: str, reason: str, onset: int, at: int | None = None) -> None:
        if not self.failure and not self.is_marked(buffer, kind, reason, slice(onset, at)):
            self.failure, self.failed_buffer = self.describe(buffer, kind, reason, onset), buffer

    def warn(self, buffer: ChannelBuffer, kind: str, reason: str, onset: int) -> None:
        if not self.warning and not self.is_marked(buffer, kind, reason, slice(onset, None)):
            self.warning = self.describe(buffer, kind, reason, onset)

    def is_marked(self, buffer: ChannelBuffer, kind: str, reason: str, span: slice) -> bool:
        return is_false_alarm(self.policy.false_alarms, self.request.model, kind, reason, buffer.text[span])

    def describe(self, buffer: ChannelBuffer, kind: str, reason: str, onset: int) -> Failure:
        excerpt = masking.Excerpt(buffer.text, onset, self.policy.keys)
        return Failure(kind, excerpt.mask_quotes(reason), buffer.channel, onset, excerpt.sides())

    def has_content(self) -> bool:
        return any(
            len(buffer.text.strip()) > sum(end - start for start, end in buffer.noise)
            for buffer in self.buffers
            if buffer.channel == "content"
        )
