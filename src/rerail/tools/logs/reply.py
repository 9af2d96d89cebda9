"""A reply as every log format gives it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from rerail.guard.wire.events import Json, Usage
from rerail.guard.wire.request import text_of
from rerail.tools.logs.apis import objects_in
from rerail.tools.logs.history import Context, texts_of

ABORTED = ("abort", "error", "repetition")  # the endings with which an engine gives up on a reply
_ENDINGS = {
    **dict.fromkeys(("max_tokens", "model_length"), "length"),
    **dict.fromkeys(("tool_use", "tool_call", "tool-calls"), "tool_calls"),
    "end_turn": "stop",
}

Gap = Literal["", "missing", "redacted", "shortened", "unfinished"]  # what a log lacks of a reply


class Passage(NamedTuple):
    """A run of text in one channel, and the line of the log where it begins."""

    channel: str
    text: str
    line: int
    verbatim: bool = False  # its lines are the log's lines
    tool: str = ""  # whose arguments it is


class Failure(Struct, frozen=True):
    line: int
    channel: str
    kind: str
    onset: int
    reason: str
    before: str = ""
    after: str = ""
    wasted_tokens: int = 0


class Reply(Struct):
    line: int
    passages: Sequence[Passage] | None  # None if the log has only the request, or an error
    context: Context = Context()
    id: str | int | None = None
    model: str = ""
    time: datetime | None = None
    usage: Usage = Usage()
    ending: str = ""  # as Chat Completions spells it, if the log says
    sample: str | int | None = None  # which one, if the record has several replies to one prompt
    gap: Gap = ""
    only_asked: bool = False  # the record is a request or a score, so no reply is missing from it
    may_be_empty: bool = False  # it has a call or other output than text, or its request allows an empty reply
    unparsed: bool = False  # the engine's parsers have not yet taken out the markup of calls and reasoning
    followed: bool = False  # by a later turn in the same record
    odd_time: str = ""  # one that could not be read without guessing
    source: str = ""
    agent_api: str = ""  # the path of the API that the agent uses, if this is from its transcript
    reported: Failure | None = None  # shown by a guard's note or by the earlier turns, and not by the text
    recorded: Failure | None = None  # what the guard found, if this is one of its incidents

    @property
    def prompt_tokens(self) -> int | None:
        return self.usage.prompt or self.context.tokens or None

    @property
    def truncated(self) -> bool | None:
        """Whether it hit the token limit."""
        return self.ending == "length" if self.ending else None


def passages_of(message: Json, line: int) -> list[Passage]:
    passages = [Passage(channel, text, line) for channel, text in texts_of(message | {"tool_calls": None})]
    for call in message.get("tool_calls") or ():
        tool = text_of(call.get("function", call).get("name"))
        passages += [Passage(channel, text, line, tool=tool) for channel, text in texts_of({"tool_calls": [call]})]
    return passages


def reply_of(message: Json, line: int, context: Context, **facts: Any) -> Reply:
    """Makes a reply of an assistant's chat message. `facts` are further fields of `Reply`."""
    reply = Reply(line, passages_of(message, line), context, **facts)
    has_other_parts = any(part.get("type") != "text" for part in objects_in(message.get("content")))
    reply.may_be_empty |= has_other_parts or any(map(message.get, ("tool_calls", "function_call", "refusal", "audio")))
    return reply


def ending_of(reason: Any) -> str:
    ending = text_of(reason).strip().lower()
    return _ENDINGS.get(ending, ending)
