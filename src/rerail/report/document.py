"""What a report says, apart from how it looks. Every string is plain text: the renderers escape it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
class Plot:
    """A table's figures on a logarithmic scale, with a line at a limit. Each column after the first is a series."""

    points: Sequence[Sequence[float | None]]  # for each row, one of each series
    limit: float


@dataclass(frozen=True)
class Table:
    """In HTML, each row ends in a bar that shows either its `spans` or its `shares`, and a `plot` stands above."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str | int | None]]
    spans: Sequence[tuple[float, float, float, bool]] = ()  # a value, its two bounds, and whether it is alarming
    shares: Sequence[Sequence[float]] = ()  # one for each column after the first
    plot: Plot | None = None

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
    shades: Sequence[tuple[str, float]] = ()  # for HTML, the same text in pieces that are coloured from 0 to 1


@dataclass(frozen=True)
class Command:
    """Lines for a shell. Every format keeps them so that they can be pasted."""

    text: str


Block = Heading | Sentence | Table | Excerpt | Command


@dataclass(frozen=True)
class Report:
    """`blocks` are for people, and `data` is the JSON object for programs."""

    title: str
    blocks: Sequence[Block]
    data: Mapping[str, Any]


def rate_table(facet: str, rates: Mapping[str, Rate], counting: str = "Failed", *, alarming: bool = True) -> Table:
    """Rates with their intervals, by some `facet` such as "Model". `alarming` says that what is counted is bad."""
    return Table(
        [facet, "Replies", counting, "Rate", "95% interval"],
        [[label, rate.replies, rate.failures, percent(rate.value), rate.interval] for label, rate in rates.items()],
        spans=[(rate.value, *rate.bounds(), alarming and rate.failures > 0) for rate in rates.values()],
    )


def sections(contents: Mapping[str, Iterable[Block]]) -> Iterator[Block]:
    """Puts each title above its blocks, and leaves out the sections that have none."""
    for title, blocks in contents.items():
        if content := list(blocks):
            yield from (Heading(title), *content)
