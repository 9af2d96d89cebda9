"""Reads the events of one reply, and reaches a verdict on each of its choices."""

from collections.abc import Mapping

from rerail.guard.detection import Prompt
from rerail.guard.healing.buffer import ChannelBuffer
from rerail.guard.healing.choice import Choice
from rerail.guard.healing.endings import check_ending, explain_breakoff
from rerail.guard.healing.failure import Failure
from rerail.guard.healing.policy import Policy
from rerail.guard.healing.tokens import TokenCount, estimate
from rerail.guard.wire.events import Call, Channel, Done, End, Error, Event, Frame, Opaque, Text, Usage
from rerail.guard.wire.request import ClientRequest

_SOUNDNESS_STRIDE = 64  # characters

Piece = Text | Call | End | Opaque  # what a client is given
Span = tuple[Piece, ChannelBuffer, int, int]  # a piece, and where it starts and ends in its buffer


class ReplyJudge:
    """`sent` is the text that the client has from earlier attempts, and None in a first attempt.

    Attributes:
        complete: Every choice has ended or failed.
        over: There is no point in reading on. After the last ending come the totals, which are worth the wait.
    """

    def __init__(self, request: ClientRequest, policy: Policy, sent: Mapping[Channel, str] | None = None) -> None:
        prompt = Prompt(lambda: (request.prompt, request.last_user_message))
        self.choices = {index: Choice(request, policy, prompt, sent) for index in range(request.choices)}
        self.count = TokenCount()
        self.error: Error | None = None
        self.complete = self.over = False
        self._request, self._policy = request, policy
        self._reasoning_tokens = 0.0
        self._wholly_read = True

    @property
    def failures(self) -> list[Failure]:
        return [choice.failure for choice in self.choices.values() if choice.failure]

    @property
    def warnings(self) -> list[Failure]:
        return [choice.warning for choice in self.choices.values() if choice.warning and not choice.failure]

    @property
    def unreadable(self) -> bool:
        """Whether the reply is in a form that rerail does not know."""
        return not self._wholly_read and not any(choice.buffers for choice in self.choices.values())

    def read(self, frame: Frame, spans: list[Span]) -> None:
        """Judges a frame, and adds to `spans` the place of each piece in it that belongs to the reply."""
        for event in frame.events:
            if isinstance(event, Text):
                self._read_text(event, spans)
            else:
                self._read_other(event, spans)

    def close(self, *, cleanly: bool) -> None:
        """Takes the end of the upstream's reply."""
        if self.complete or len(self.choices) > 1:
            return
        if cleanly and self.unreadable and not self.error:
            self.complete = True
        elif cleanly or self.error:
            explain_breakoff(self.choices[0], self.error.message if self.error else None)
            self.complete = bool(self.failures)

    def exhaust(self) -> None:
        """Ends a retry that has used up the tokens for retries."""
        if choice := self._open_choice(0):
            choice.fail(choice.last_buffer, "long-retry", "the retries ran out of tokens", choice.last_buffer.length)
            self._settle(choice)

    def lower_threshold(self) -> None:
        for choice in self.choices.values():
            if choice.buffers:
                choice.last_buffer.watch.lower_threshold()

    def _open_choice(self, index: int) -> Choice | None:
        choice = self.choices.get(index)
        return None if choice is None or choice.failure or choice.end else choice

    def _read_text(self, event: Text, spans: list[Span]) -> None:
        text = event.text
        tokens = estimate(text)
        self.count.seen += tokens
        if not (choice := self._open_choice(event.choice)):
            return
        buffer = choice.current
        if buffer is None or buffer.channel != event.channel:
            buffer = choice.buffer(event.channel, event.call)
        start = buffer.length
        spans.append((event, buffer, start, start + len(text)))
        if finding := buffer.feed(text):
            choice.judge(buffer, finding)
        elif choice.own_prose_from is not None and event.channel == "content":
            if start // _SOUNDNESS_STRIDE < buffer.length // _SOUNDNESS_STRIDE:
                choice.check_soundness(buffer)
        elif event.channel == "reasoning" and (limit := self._policy.max_reasoning):
            self._reasoning_tokens += tokens / len(self.choices)
            if self._reasoning_tokens > limit:
                choice.fail(buffer, "long-reasoning", f"the reasoning passed {limit} tokens", start)
        if choice.failure:
            self._settle(choice)

    def _read_other(self, event: Event, spans: list[Span]) -> None:
        if isinstance(event, Usage):
            self.count.counter.add(event)
        elif isinstance(event, Error):
            self.error, self.over = self.error or event, True
        elif isinstance(event, Opaque):
            self._wholly_read = False
            if event.raw and not self.complete:
                buffer = self.choices[0].current or ChannelBuffer.empty()
                spans.append((event, buffer, buffer.length, buffer.length))
        elif isinstance(event, Done) and not self.error:
            self.close(cleanly=True)
            for index in self.choices:  # some servers give no reason
                self._read_other(End("stop", index), spans)
        elif isinstance(event, Call | End) and not self.error and (choice := self._open_choice(event.choice)):
            if isinstance(event, Call):
                buffer, choice.names[event.call] = choice.buffer("tool_args", event.call), event.name
            else:
                truncated = event.reason == "length" or self._out_of_tokens()
                check_ending(choice, event, truncated=truncated, wholly_read=self._wholly_read)
                buffer = choice.last_buffer
                if choice.added and choice.end:
                    event, buffer = choice.end, ChannelBuffer.empty()
                    spans += [(piece, buffer, 0, 0) for piece in choice.added]
            spans.append((event, buffer, buffer.length, buffer.length))
            self._settle(choice)

    def _out_of_tokens(self) -> bool:
        """The Responses API of llama.cpp and Ollama says "completed" even at the token limit."""
        limit, used = self._request.max_tokens, self.count.reported.completion
        return bool(limit and used and used >= limit * len(self.choices))

    def _settle(self, choice: Choice) -> None:
        choices = self.choices.values()
        retries = len(choices) == 1 and self._policy.mode == "heal"
        if choice.failure and choice.failure.deliver_if_unhealed and not retries:
            choice.warning, choice.failure = choice.failure, None
        self.complete = all(other.end or other.failure for other in choices)
        self.over = self.complete and not all(other.end for other in choices)
