"""What a reply consists of, whatever API carries it."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

Json = dict[str, Any]
Channel = Literal["content", "reasoning", "tool_args"]


class Text(Struct, frozen=True, gc=False):
    """A piece of one channel. An empty one announces the channel."""

    text: str
    channel: Channel = "content"
    choice: int = 0
    call: int = 0  # which tool call, in `tool_args`
    logprobs: Any = None
    field: str = ""  # the upstream's name for the channel, where engines differ


class Call(Struct, frozen=True):
    """A tool call begins. Its arguments follow as text."""

    id: str
    name: str
    choice: int = 0
    call: int = 0


class End(Struct, frozen=True):
    """A choice is over: `stop`, `length`, `tool_calls`, or a reason of the engine's own."""

    reason: str
    choice: int = 0
    stop_sequence: str | None = None

    @property
    def cut_short(self) -> bool:
        """Whether the text was cut off: by a limit, or by an engine's own `abort` or `repetition`."""
        return self.reason not in ("stop", "tool_calls", "function_call", "eos_token", "stop_sequence", "load")


class Usage(Struct, frozen=True, gc=False):
    """Running totals of tokens. None means that this event does not say."""

    prompt: int | None = None  # cached ones included
    completion: int | None = None
    cached: int | None = None
    drafted: int | None = None
    accepted: int | None = None


class ChoiceUsage(Usage, frozen=True, gc=False):
    """Running totals whose `completion` counts one choice only."""

    choice: int = 0


class Error(Struct, frozen=True):
    """The upstream reports a failure inside its reply."""

    message: str
    status: int = 502
    fields: Json = {}  # the error object, whose type and code clients act on

    @classmethod
    def of(cls, error: Any) -> "Error":
        """From an error object in any API's shape."""
        if not isinstance(error, dict):
            return cls(str(error))
        status = 400 if error.get("type") == "invalid_request_error" else 502
        return cls(str(error.get("message")), error["code"] if error.get("code") in range(400, 600) else status, error)


class Done(Struct, frozen=True):
    """The stream says that nothing follows."""


class Opaque(Struct, frozen=True):
    """Something that rerail cannot read: a malformed event, or output such as audio or a hosted tool's call."""

    raw: bytes = b""  # a malformed event, which the client gets even in a changed reply


Event = Text | Call | End | Usage | Error | Done | Opaque


class Frame(Struct, gc=False):
    """One message of a stream. An untouched frame goes out as its own bytes."""

    raw: bytes
    events: Sequence[Event] = ()
    shape: Json | None = None  # decoded, if it opens or closes something that a writer must know of

    @property
    def unreadable(self) -> bool:
        return any(isinstance(event, Opaque) and event.raw for event in self.events)


class Ping(Struct, frozen=True):
    """Keeps the client waiting while text is held."""


class Finish(Struct, frozen=True):
    """Ends a reply that was changed."""

    usage: Usage
    note: Json | None


class Fail(Struct, frozen=True):
    """Ends a reply with the API's error."""

    message: str
    status: int = 502
    note: Json | None = None
    fields: Json = {}  # of the upstream's own error


Output = Frame | Text | Call | End | Opaque | Ping | Finish | Fail
