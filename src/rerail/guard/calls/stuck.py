"""Tells from a request's own history whether an agent is about to repeat what has got it nowhere."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rerail.guard.calls.call import ToolCall, arguments_of
from rerail.guard.wire.encoding import encode
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import text_of

REPEATS = 3  # with the same results; the next is held
PATIENCE = 10  # times as many repeats for a call that waits
LONGEST_CYCLE = 4  # turns
_MAX_MASKED = 500_000  # characters of results, in all, that are compared more closely than for equality
_SHORT = 2000  # characters of a result that can be a report of status

_VOLATILE = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.,]*+|\b\d\d?:\d\d:\d\d[.,\d]*+|\b1\d{9}(?:\d{3}|\.\d++)?\b"  # times of day
    r"|\b(?:\d++[hm] ?)?\d++(?:\.\d++)? ?(?:[nµum]?s|secs?|seconds?|milliseconds?)\b"  # durations
    r"|(?:time|duration|elapsed|took|latency)\w{0,8}[\"':= ]{1,4}\d[\d.]*+"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-f]{6,}+|\b(?=\d*+[a-f])(?=[a-f]*+\d)[0-9a-f]{7,}+\b"
    r"|(?:\bp|\b|_|(?<=request)|(?<=trace))id[\"']?[:= ][ \"']{0,2}[\w-]++|\b(?:req|call|toolu)_\w++|/tmp/tmp[\w.]++",
    re.I,
)
_WAITING_TOOL = re.compile(r"wait|poll|sleep|watch|monitor|progress|(?<!git_)status|output|stdin|scroll|press", re.I)
_WAITING_ARGUMENTS = re.compile(r'\b(?:sleep[ (]+\d|Start-Sleep|(?:wait|watch|poll)[ "]|tail -\w*f)')
_WAITING_RESULT = re.compile(
    r"\b(?:running(?! \d+ test)|pending|queued|in.progress|waiting|processing|provisioning|starting|building|creating"
    r"|not (?:yet )?(?:ready|finished|done|complete)|no new (?:output|messages|events)|try again (?:later|in))\b",
    re.I,
)


class Turn(NamedTuple):
    calls: list[ToolCall]  # in a form that can be compared
    results: list[str]


class Repeats(NamedTuple):
    """Turns that have come round so many `times` with the same results. The next reply would begin them again."""

    cycle: list[Turn]
    times: int

    def reach(self, limit: int) -> bool:
        return self.times >= limit and (self.times >= limit * PATIENCE or not any(map(_waits, self.cycle)))


def repeats_of(calls: Sequence[ToolCall], messages: Sequence[Json], most: int) -> Repeats:
    """Finds the cycle that these calls would begin again. It is counted no further than `most` needs."""
    wanted, earlier = _comparable(calls), _Turns(messages)
    best = Repeats([], 0)
    for period in range(1, LONGEST_CYCLE + 1):
        if (first := earlier.get(period - 1)) is None or first.calls != wanted:
            continue
        alike = period
        while alike < period * most * PATIENCE and earlier.are_alike(alike, alike - period):
            alike += 1
        if alike // period > best.times:
            best = Repeats(earlier.read[:period][::-1], alike // period)
    return best


class _Turns:
    """The turns of a run from the latest back, read only as far as they are asked for."""

    def __init__(self, messages: Sequence[Json]) -> None:
        self.read: list[Turn] = []
        self._unread = _turns_backwards(messages)
        self._masked: dict[int, list[str]] = {}
        self._masked_length = 0

    def get(self, index: int) -> Turn | None:
        while index >= len(self.read):
            if (turn := next(self._unread, None)) is None:
                return None
            self.read.append(turn)
        return self.read[index]

    def are_alike(self, one: int, other: int) -> bool:
        first, second = self.get(one), self.get(other)
        if not first or not second or first.calls != second.calls:
            return False
        if first.results == second.results:
            return True
        if _line_counts(first) != _line_counts(second):  # masking is slow, and changes no line break
            return False
        return self._without_volatile(one) == self._without_volatile(other)

    def _without_volatile(self, index: int) -> list[str]:
        if index not in self._masked:
            results = self.read[index].results
            self._masked_length += sum(map(len, results))
            if self._masked_length <= _MAX_MASKED:
                results = sorted(_VOLATILE.sub("#", result) for result in results)
            self._masked[index] = results
        return self._masked[index]


def _line_counts(turn: Turn) -> list[int]:
    return sorted(result.count("\n") for result in turn.results)


def _turns_backwards(messages: Sequence[Json]) -> Iterator[Turn]:
    """A run begins at the last thing that a user said or showed. What an agent adds by itself comes in tags."""
    results: list[str] = []
    for message in reversed(messages):
        role, content = message["role"], message.get("content")
        if role == "tool":
            results.append(text_of(content) if _is_text(content) else encode(content).decode())
        elif role == "user" and not (_is_text(content) and _is_tagged(text_of(content).strip())):
            return
        elif role == "assistant":
            functions = [call.get("function") or {} for call in message.get("tool_calls") or ()]
            if not functions or not results:
                return
            calls = [ToolCall(str(f.get("name")), _as_text(f.get("arguments"))) for f in functions]
            yield Turn(_comparable(calls), results[::-1])
            results = []


def _is_tagged(text: str) -> bool:
    return text.startswith("<") and text.endswith(">")


def _is_text(content: Any) -> bool:
    if isinstance(content, list):
        return all(isinstance(part, dict) and "text" in part for part in content)
    return not isinstance(content, dict)


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else encode(arguments or {}).decode()


def _comparable(calls: Sequence[ToolCall]) -> list[ToolCall]:
    comparable = []
    for call in calls:
        try:
            arguments = arguments_of(call)
        except ValueError:
            arguments = {"input": call.arguments}  # as a history has the call of a free-form tool
        if "command" in arguments:
            arguments.pop("description", None)  # a label for the user, which the model rewords each time
        comparable.append(ToolCall(call.name, json.dumps(arguments, sort_keys=True, ensure_ascii=False)))
    return sorted(comparable)


def _waits(turn: Turn) -> bool:
    if any(_WAITING_TOOL.search(name) or _WAITING_ARGUMENTS.search(text[:_SHORT]) for name, text in turn.calls):
        return True
    return any(len(result) <= _SHORT and _WAITING_RESULT.search(result) for result in turn.results)
