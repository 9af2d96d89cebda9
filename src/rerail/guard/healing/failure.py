"""What went wrong in an attempt, and the record of what was done about it."""

from dataclasses import dataclass

from msgspec import Struct

from rerail.guard.masking import printable
from rerail.guard.wire.events import Channel, Json
from rerail.guard.wire.request import ClientRequest

NOT_DEGENERATE = ("suspect", "repeated-call", "invalid-call")  # sound models do these too, so no rate counts them

SYMPTOMS = ("loop", "garble", "empty")  # of a sick server; runaways and leaks come from its settings


@dataclass(frozen=True)
class Failure:
    kind: str  # the detector's four, or `empty`, `long-reasoning`, `suspect`, `repeated-call`, `invalid-call`
    reason: str
    channel: Channel = "content"
    onset: int = 0
    excerpt: tuple[str, str] = ("", "")  # the text before and after the onset, with keys masked
    follow_up: tuple[Json, ...] = ()  # the messages that tell the model what is wrong with its calls
    action: str = ""  # what has been done about it with no retry

    @property
    def deliver_if_unhealed(self) -> bool:
        """A retry may do better, but if none does, the reply is delivered as it came."""
        return self.kind == "empty" or bool(self.follow_up)


class Incident(Struct, kw_only=True):
    """A failure in one reply, and what the guard did about it. Keys in its text are masked.

    Attributes:
        kind: `loop`, `garble`, `runaway`, `leak`, `empty`, `long-reasoning`, `suspect`, `repeated-call` or
            `invalid-call`.
        action: `observed`, `cleaned`, `stopped` or `healed`.
        reason: One line for a person.
        model: The model that the request named.
        channel: `content`, `reasoning` or `tool_args`.
        onset: The index at which the channel's text went bad.
        before: The text up to the onset.
        after: The text from the onset on.
        retries: What each retry changed.
        advice: What to change in the request, if anything.
        prompt_tokens: The length of the prompt, if the engine told it.
        discarded_tokens: Tokens that were generated and not delivered.
        saved_tokens: Tokens that the failed attempt had left before its limit.
    """

    kind: str
    action: str
    reason: str
    model: str
    channel: Channel
    onset: int
    before: str
    after: str
    retries: list[str] = []
    advice: str = ""
    prompt_tokens: int | None = None
    discarded_tokens: int = 0
    saved_tokens: int = 0

    def __str__(self) -> str:
        parts = [f"{self.action} {self.kind} in {self.channel} of {self.model or 'the model'}: {self.reason}"]
        if self.retries:
            parts.append("tried " + ", then ".join(self.retries))
        return printable(f"{'; '.join(parts)}. {self.advice}".strip())

    @classmethod
    def of(cls, failure: Failure, action: str, request: ClientRequest) -> "Incident":
        before, after = failure.excerpt
        return cls(
            kind=failure.kind,
            action=action,
            reason=failure.reason,
            model=request.model,
            channel=failure.channel,
            onset=failure.onset,
            before=before,
            after=after,
        )


def advice(request: ClientRequest, *, has_template: bool | None) -> str:
    if not request.bare:
        return ""
    chat = "send it to /v1/chat/completions, which applies the chat template"
    base = "this looks like a base model, so serve the instruct checkpoint"
    unknown = f"{chat}, or if this is a base model serve the instruct checkpoint"
    return "The prompt is bare text: " + {True: chat, False: base, None: unknown}[has_template] + "."
