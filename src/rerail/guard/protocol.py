"""What a driver and an `Exchange` say to each other: events go in, and commands come out."""

from collections.abc import Generator
from typing import TypeVar

import msgspec
from msgspec import Struct

from rerail.guard.headers import Headers
from rerail.guard.wire.encoding import decode_object
from rerail.guard.wire.events import Fail, Json

# Events


class Start(Struct):
    """A client has sent a POST request. `url` is where it would go without the guard."""

    url: str
    headers: Headers
    body: bytes


class Opened(Struct):
    """The upstream has answered a `Send` with its status and headers."""

    status: int
    headers: Headers


class Data(Struct, gc=False):
    """A piece of the upstream's body has arrived."""

    chunk: bytes


class Ended(Struct):
    """The upstream's body is over, or the request failed.

    A `Fail` reaches the client as its API's error. An exception comes back in `Done`, for the driver to raise.
    """

    error: Fail | Exception | None = None


class Answer(Struct):
    """The outcome of a `Probe`."""

    status: int  # 0 if the server did not answer
    text: str = ""
    server: str = ""  # its `Server` header

    @property
    def json(self) -> Json:
        try:
            return decode_object(self.text.encode()) if self.status == 200 else {}
        except msgspec.DecodeError:
            return {}


class Tick(Struct):
    """Some time has passed. A driver without a timer sends none, and held text then goes out with the next chunk."""


class Cancelled(Struct):
    """The client has left. Or, with an `error` for the client, the server is shutting down."""

    error: Fail | None = None


Event = Start | Opened | Data | Ended | Answer | Tick | Cancelled

# Commands


class Send(Struct):
    """Sends a POST request upstream, and reports `Opened`, `Data` and `Ended`. Only one is under way at a time."""

    url: str
    headers: Headers
    body: bytes


class Probe(Struct):
    """Asks a side question, and reports its `Answer`."""

    method: str
    url: str
    headers: Headers
    body: bytes
    seconds: float


class Abort(Struct):
    """Closes the upstream request. Before that it sends `notice`, if there is one, and ignores the answer."""

    notice: Probe | None = None


class Head(Struct):
    """Sends the client its status and headers."""

    status: int
    headers: Headers


class Write(Struct, gc=False):
    """Sends the client a piece of its body."""

    data: bytes


class Done(Struct):
    """Ends the client's response. After an `error` it must not look complete."""

    error: Exception | None = None


Command = Send | Probe | Abort | Head | Write | Done

T = TypeVar("T")
Probing = Generator[Probe, Answer, T]
"""A function that asks side questions: it yields each one, and is sent the answer."""
