"""The ways to divide replies, and the words for each division."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rerail.report import BUCKETS, Rate, bucket_of
from rerail.tools.logs.reply import Reply

_TURNS, _TURN_EDGES = ("1", "2–5", "6–20", "21–50", "51+"), (2, 6, 21, 51)
_MOST_PERIODS = 31


class Group(NamedTuple):
    """Some labels of a facet, to set against the others."""

    words: str
    labels: Sequence[str]


@dataclass(frozen=True)
class Facet:
    key: str
    title: str
    label: Callable[[Reply], str | None]  # None where the log does not say
    groups: Callable[[list[str]], Iterator[Group]]
    order: Sequence[str] = ()  # else alphabetical

    def sorted(self, rates: Mapping[str, Rate]) -> dict[str, Rate]:
        return {label: rates[label] for label in self.order or sorted(rates) if label in rates}


def _each(words: str) -> Callable[[list[str]], Iterator[Group]]:
    return lambda labels: (Group(words.format(label), [label]) for label in labels)


def _lengths(labels: list[str]) -> Iterator[Group]:
    for at, label in enumerate(labels[1:], 1):
        yield Group(f"above {label.split('–')[0].rstrip('K+')}K of context", labels[at:])


def _turns(labels: list[str]) -> Iterator[Group]:
    for at, label in enumerate(labels[1:], 1):
        yield Group(f"in turn {label.split('–')[0].rstrip('+')} or later", labels[at:])


def _periods(labels: list[str]) -> Iterator[Group]:
    for at, label in enumerate(labels[1:], 1):
        yield Group(f"from {label} UTC on", labels[at:])
        yield Group(f"before {label} UTC", labels[:at])


def _length(reply: Reply) -> str | None:
    return bucket_of(reply.prompt_tokens) if reply.prompt_tokens else None


def _cache(reply: Reply) -> str | None:
    return None if reply.usage.cached is None else "hit" if reply.usage.cached else "miss"


def _turn(reply: Reply) -> str | None:
    return _TURNS[bisect_right(_TURN_EDGES, reply.context.turn)] if reply.context.turn else None


def _hour(reply: Reply) -> str | None:
    return f"{reply.time.date()} {reply.time.hour:02}:00" if reply.time else None


LENGTH = Facet("context_length", "Context length", _length, _lengths, BUCKETS)
TIME = Facet("time", "Time (UTC)", _hour, _periods)
FILE = Facet("source", "File", lambda reply: reply.source, lambda _: iter(()))  # a file explains nothing
FACETS = (
    Facet("model", "Model", lambda reply: reply.model or None, _each("from the model {}")),
    LENGTH,
    Facet("cache", "Prefix cache", _cache, _each("after a cache {}")),
    Facet("turn", "Turn", _turn, _turns, _TURNS),
    TIME,
    FILE,
)


def coarsened(hours: Mapping[str, Rate]) -> dict[str, Rate]:
    """Hours within one day; else days, months or years, whichever are first few enough to read."""
    if len({hour[:10] for hour in hours}) <= 1:
        return dict(hours)
    width = next((width for width in (10, 7) if len({hour[:width] for hour in hours}) <= _MOST_PERIODS), 4)
    periods: dict[str, Rate] = {}
    for hour, rate in hours.items():
        periods[hour[:width]] = periods.get(hour[:width], Rate(0, 0)) + rate
    return periods
