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
        """Also by an engine's own `abort` or `repetition`, which other APIs have no word for."""
        return self.reason not in ("stop", "tool_calls", "function_call", "eos_token", "stop_sequence", "load")


class Usage(Struct, frozen=True, gc=False):
    """Running totals of tokens. None means that this event does not say."""

    prompt: int | None = None  # cached ones included
    completion: int | None = None
    cached: int | None = None
    drafted: int | None = None
    accepted: int | None = None


class Error(Struct, frozen=True):
    """The upstream reports a failure inside its reply."""

    message: str
    status: int = 502

    @classmethod
    def of(cls, error: Any) -> "Error":
        """From an error object in any API's shape."""
        if not isinstance(error, dict):
            return cls(str(error))
        return cls(str(error.get("message")), error["code"] if error.get("code") in range(400, 600) else 502)


class Done(Struct, frozen=True):
    """The stream says that nothing follows."""


class Opaque(Struct, frozen=True):
    """Something that could not be parsed."""


Event = Text | Call | End | Usage | Error | Done | Opaque


class Frame(Struct, gc=False):
    """One message of a stream. An untouched frame goes out as its own bytes."""

    raw: bytes
    events: Sequence[Event] = ()
    shape: Json | None = None  # decoded, if it opens or closes something that a writer must know of


class Ping(Struct, frozen=True):
    """Keeps the client waiting while text is held."""


class Finish(Struct, frozen=True):
    """Ends a reply that was changed."""

    usage: Usage
    note: Json


class Fail(Struct, frozen=True):
    """Ends a reply with the API's error."""

    message: str
    status: int = 502
    note: Json | None = None


Output = Frame | Text | Call | End | Ping | Finish | Fail
