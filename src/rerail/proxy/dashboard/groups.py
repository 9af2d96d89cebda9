"""Traffic, summed by one of its facets."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rerail.proxy.store import Totals
from rerail.proxy.store.records import ERROR, UNGUARDED, UNJUDGED
from rerail.report import Rate


@dataclass
class Group:
    healthy: Totals = Totals()  # noqa: RUF009
    failed: Totals = Totals()  # noqa: RUF009
    unjudged: dict[str, int] = field(default_factory=lambda: dict.fromkeys(UNJUDGED, 0))

    def add(self, kind: str, totals: Totals) -> None:
        if kind in UNJUDGED:
            self.unjudged[kind] += totals.replies
        elif kind:
            self.failed = self.failed.plus(totals)
        else:
            self.healthy = self.healthy.plus(totals)

    @property
    def errors(self) -> int:
        return self.unjudged[ERROR]

    @property
    def unguarded(self) -> int:
        return self.unjudged[UNGUARDED]

    @property
    def rate(self) -> Rate:
        failures = max(0, self.failed.replies)  # a reply with several choices can have several false alarms
        return Rate(failures, failures + max(0, self.healthy.replies))

    @property
    def trouble(self) -> float:
        """The share of requests that surely go wrong in any way. So 10 of 10 is worse than 1 of 1, or 12 of 300."""
        return (self.rate + Rate(self.errors, self.errors)).low


def grouped(rows: Mapping[tuple[Any, ...], Totals], position: int) -> defaultdict[Any, Group]:
    """Sums the rows by the facet at `position` of their keys. Each key begins with the kind."""
    groups: defaultdict[Any, Group] = defaultdict(Group)
    for key, totals in rows.items():
        groups[key[position]].add(key[0], totals)
    return groups


def worst_first(groups: Mapping[str, Group]) -> dict[str, Group]:
    return dict(sorted(groups.items(), key=lambda item: (-item[1].trouble, -item[1].rate.replies, item[0])))
