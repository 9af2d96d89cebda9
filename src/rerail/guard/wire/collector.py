"""Gathers the events of any API into replies."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from rerail.guard.wire.events import Call, Channel, ChoiceUsage, Done, End, Error, Event, Text, Usage
from rerail.guard.wire.request import given


class UsageCounter:
    """Keeps the latest of each count that an engine reports."""

    def __init__(self) -> None:
        self._latest = Usage()
        self._by_choice: dict[int, int] = {}

    def add(self, usage: Usage) -> None:
        if isinstance(usage, ChoiceUsage):
            self._by_choice[usage.choice] = usage.completion or 0
        elif usage.completion is not None:
            self._by_choice.clear()
        if usage.prompt is None or usage.completion is None:
            told = {name: getattr(usage, name) for name in Usage.__struct_fields__}
            usage = replace(self._latest, **given(**told))
        self._latest = usage

    @property
    def usage(self) -> Usage:
        latest = self._latest
        completion = sum(self._by_choice.values()) or latest.completion
        return Usage(latest.prompt, completion, latest.cached, latest.drafted, latest.accepted)


@dataclass
class CollectedChoice:
    pieces: dict[tuple[Channel, int], list[str]] = field(default_factory=dict)  # by channel and call, in order
    names: dict[int, str] = field(default_factory=dict)  # by call
    logprobs: list[Any] = field(default_factory=list)  # each event's, as the API writes them
    ending: str = ""

    def text(self, channel: Channel, call: int = 0) -> str:
        return "".join(self.pieces.get((channel, call), ()))

    @property
    def calls(self) -> list[tuple[str, str]]:
        """The name and the arguments of each call."""
        return [(name, self.text("tool_args", call)) for call, name in self.names.items()]


class ReplyCollector:
    def __init__(self) -> None:
        self.choices: dict[int, CollectedChoice] = {}
        self.counter = UsageCounter()
        self.error: Error | None = None
        self.done = False

    def choice(self, index: int = 0) -> CollectedChoice:
        if index not in self.choices:
            self.choices[index] = CollectedChoice()
        return self.choices[index]

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            match event:
                case Text():
                    choice = self.choice(event.choice)
                    if event.text:
                        choice.pieces.setdefault((event.channel, event.call), []).append(event.text)
                    if event.logprobs:
                        choice.logprobs.append(event.logprobs)
                case Call():
                    self.choice(event.choice).names[event.call] = event.name
                case End():
                    self.choice(event.choice).ending = event.reason
                case Usage():
                    self.counter.add(event)
                case Error():
                    self.error = self.error or event
                case Done():
                    self.done = True
