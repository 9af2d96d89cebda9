"""What a report says, apart from how it looks. Every string is plain text: the renderers escape it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rerail.report.rates import Rate
from rerail.report.words import percent

ONSET_MARK = "▶"  # where colour cannot show it
_FIGURE = re.compile(r"[-+<>]?\d[\d,.]*%?|–?")


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Sentence:
    text: str
    tone: Literal["plain", "good", "bad", "note"] = "plain"


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[str | int | None]]

    @property
    def cells(self) -> list[list[str]]:
        return [["–" if c is None else c if isinstance(c, str) else f"{c:,}" for c in row] for row in self.rows]

    @property
    def numeric(self) -> list[bool]:
        """Which columns hold only figures, to be set flush right. The first names the row."""
        cells = self.cells
        return [at > 0 and all(_FIGURE.fullmatch(row[at]) for row in cells) for at in range(len(self.columns))]


@dataclass(frozen=True)
class Excerpt:
    """A piece of a reply, split at the onset of its failure."""

    title: str
    detail: str
    before: str
    after: str


@dataclass(frozen=True)
class RateChart:
    """Rates with their intervals, by some `facet` such as "Model". Without pictures, it is its table."""

    facet: str
    rates: Mapping[str, Rate]
    counting: str = "Failed"
    alarming: bool = True  # what is counted is bad

    @property
    def table(self) -> Table:
        rows: list[list[str | int]] = [
            [label, rate.replies, rate.failures, percent(rate.value), rate.interval]
            for label, rate in self.rates.items()
        ]
        return Table([self.facet, "Replies", self.counting, "Rate", "95% interval"], rows)


@dataclass(frozen=True)
class ShareChart:
    """How each of several `series` divides over a facet. A label has one share for each series."""

    facet: str
    series: Sequence[str]
    shares: Mapping[str, Sequence[float]]

    @property
    def table(self) -> Table:
        return Table([self.facet, *self.series], [[label, *map(percent, row)] for label, row in self.shares.items()])


@dataclass(frozen=True)
class IntervalChart:
    """A table of differences between shares. A row's span is its value, its two bounds and whether it is alarming."""

    table: Table
    spans: Sequence[tuple[float, float, float, bool]]


Block = Heading | Sentence | Table | Excerpt | RateChart | ShareChart | IntervalChart


@dataclass(frozen=True)
class Report:
    """`blocks` are for people, and `data` is the JSON object for programs."""

    title: str
    blocks: Sequence[Block]
    data: Mapping[str, Any]
