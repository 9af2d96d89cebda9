"""The ways to divide replies, and the words for each division."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rerail.report import BUCKETS, Rate, bucket_of
from rerail.report.lengths import EDGES
from rerail.tools.logs.reply import Reply

_TURNS, _TURN_EDGES = ("1", "2–5", "6–20", "21–50", "51+"), (2, 6, 21, 51)
_MOST_PERIODS = 31

Groups = Iterable[tuple[str, Sequence[str]]]  # the words for some labels, which are set against the other labels


class Facet(NamedTuple):
    key: str
    title: str
    label: Callable[[Reply], str | None]  # None where the log does not say
    groups: Callable[[list[str]], Groups]
    order: Sequence[str] = ()  # else alphabetical

    def sorted(self, rates: Mapping[str, Rate]) -> dict[str, Rate]:
        return {label: rates[label] for label in self.order or sorted(rates) if label in rates}


def _each(words: str) -> Callable[[list[str]], Groups]:
    """Makes each label a group of its own."""
    return lambda labels: ((words.format(label), [label]) for label in labels)


def _upwards(words: str, labels: Sequence[str], edges: Sequence[int]) -> Callable[[list[str]], Groups]:
    """Makes a group of each label and those above it. `edges` has where each label but the first begins."""
    edge_of = dict(zip(labels[1:], edges, strict=True))
    return lambda met: ((words.format(edge_of[met[at]]), met[at:]) for at in range(1, len(met)))


def _periods(labels: list[str]) -> Iterator[tuple[str, list[str]]]:
    for at, label in enumerate(labels[1:], 1):
        yield f"from {label} UTC on", labels[at:]
        yield f"before {label} UTC", labels[:at]


def _length(reply: Reply) -> str | None:
    return bucket_of(reply.prompt_tokens) if reply.prompt_tokens else None


def _cache(reply: Reply) -> str | None:
    return None if reply.usage.cached is None else "hit" if reply.usage.cached else "miss"


def _turn(reply: Reply) -> str | None:
    return _TURNS[bisect_right(_TURN_EDGES, reply.context.turn)] if reply.context.turn else None


def _hour(reply: Reply) -> str | None:
    return f"{reply.time.date()} {reply.time.hour:02}:00" if reply.time else None


_LONGER = _upwards("above {}K of context", BUCKETS, [edge // 1024 for edge in EDGES])
LENGTH = Facet("context_length", "Context length", _length, _LONGER, BUCKETS)
TIME = Facet("time", "Time (UTC)", _hour, _periods)
FILE = Facet("source", "File", lambda reply: reply.source, lambda _: ())  # a file explains nothing
FACETS = (
    Facet("model", "Model", lambda reply: reply.model or None, _each("from the model {}")),
    LENGTH,
    Facet("cache", "Prefix cache", _cache, _each("after a cache {}")),
    Facet("turn", "Turn", _turn, _upwards("in turn {} or later", _TURNS, _TURN_EDGES), _TURNS),
    TIME,
    FILE,
)


def coarsened(hours: Mapping[str, Rate]) -> Mapping[str, Rate]:
    """Keeps the hours of one day, and else merges them into days, months or years, whichever are first few enough."""
    if len({hour[:10] for hour in hours}) <= 1:
        return hours
    width = next((width for width in (10, 7) if len({hour[:width] for hour in hours}) <= _MOST_PERIODS), 4)
    periods = defaultdict[str, Rate](Rate)
    for hour, rate in hours.items():
        periods[hour[:width]] += rate
    return periods
