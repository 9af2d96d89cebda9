"""A reply as every log format gives it."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from rerail.guard.wire.events import Usage
from rerail.tools.logs.history import Context

ABORTED = ("abort", "error", "repetition")  # the endings with which an engine gives up on a reply


class Passage(NamedTuple):
    """A run of text in one channel, and the line of the log where it begins."""

    channel: str
    text: str
    line: int
    verbatim: bool = False  # its lines are the log's lines


class Failure(Struct, frozen=True):
    line: int
    channel: str
    kind: str
    onset: int
    reason: str
    before: str
    after: str
    wasted_tokens: int = 0


class Reply(Struct):
    line: int
    passages: Sequence[Passage] | None  # None if the log has only the request, or an error
    context: Context = Context()
    id: str | int | None = None
    model: str = ""
    time: datetime | None = None
    usage: Usage = Usage()
    truncated: bool | None = None  # whether it hit the token limit
    followed: bool = False  # by a later turn in the same record
    odd_time: str = ""  # one that could not be read without guessing
    source: str = ""
    agent_api: str = ""  # the path of the API that the agent uses, if this is from its transcript
    recorded: Failure | None = None  # what the guard found, if this is one of its incidents

    @property
    def prompt_tokens(self) -> int | None:
        return self.usage.prompt or self.context.tokens or None
