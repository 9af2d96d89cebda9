"""What went wrong in an attempt, and the record of what was done about it."""

from dataclasses import dataclass

from msgspec import Struct

from rerail.guard.wire.events import Channel
from rerail.guard.wire.request import ClientRequest

EXCERPT_BEFORE, EXCERPT_AFTER = 120, 240


@dataclass(frozen=True)
class Failure:
    kind: str  # the detector's four, or `empty`, `long-reasoning`, `suspect`, `repeated-call`
    reason: str
    channel: Channel = "content"
    onset: int = 0
    excerpt: tuple[str, str] = ("", "")  # the text before and after the onset

    @property
    def harmless(self) -> bool:
        """A retry may do better, but if none does, the reply is delivered as it came."""
        return self.kind in ("empty", "leak")


class Incident(Struct, kw_only=True):
    failure: Failure
    action: str  # observed, cleaned, stopped or healed
    retries: list[str] = []
    discarded_tokens: int = 0
    prompt_tokens: int | None = None
    advice: str = ""
    saved_tokens: int = 0  # if the failed attempt would have run to its limit


def advice(ask: ClientRequest, *, has_template: bool | None) -> str:
    if not ask.bare:
        return ""
    chat = "send it to /v1/chat/completions, which applies the chat template"
    base = "this looks like a base model, so serve the instruct checkpoint"
    unknown = f"{chat}, or if this is a base model serve the instruct checkpoint"
    return "The prompt is bare text: " + {True: chat, False: base, None: unknown}[has_template] + "."
