"""The dashboard's figures."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from rerail.proxy.store import Database, Totals, queries
from rerail.proxy.store.records import CACHE, LOADS
from rerail.report import BUCKETS, Rate

_FACETS = ("kind", "action", "context", "cache", "load", "model", "replica")
_ROWS = 6


@dataclass
class Group:
    """The totals of some replies, healthy and failed apart."""

    healthy: Totals = Totals()  # noqa: RUF009
    failed: Totals = Totals()  # noqa: RUF009

    def add(self, kind: str, totals: Totals) -> None:
        if kind:
            self.failed = self.failed.plus(totals)
        else:
            self.healthy = self.healthy.plus(totals)

    @property
    def rate(self) -> Rate:
        return Rate(self.failed.replies, self.failed.replies + self.healthy.replies)


def overview(database: Database, selection: queries.Selection) -> dict[str, object]:
    """What the template shows. `rates` go by the title of a facet, and then by its values."""
    step = selection.step
    rows = queries.traffic(database, selection, *_FACETS)
    by = {name: _grouped(rows, position) for position, name in enumerate(_FACETS)}
    whole = Group()
    for (kind, *_), totals in rows.items():
        whole.add(kind, totals)
    steps = _grouped(queries.traffic(database, selection, "kind", "slot"), 1)
    starts = range(int(selection.since) // step * step, int(time.time()) + 1, step)
    rates = {
        "context length": _rates(by["context"], BUCKETS),
        "cache hit": _rates(by["cache"], CACHE),
        "requests at once": _rates(by["load"], LOADS),
        "model": _rates(by["model"], _most_failures(by["model"])),
        "replica": _rates(by["replica"], _most_failures(by["replica"])),
    }
    models = list(by["model"])
    if selection.model is not None:
        models = [model for (model,) in queries.traffic(database, replace(selection, model=None), "model")]
    return {
        "whole": whole,
        "timeline": {datetime.fromtimestamp(start, UTC): steps[start].rate for start in starts},
        "rates": rates,
        "kinds": _failures(by["kind"]),
        "actions": _failures(by["action"]),
        "models": sorted(models),
    }


def _grouped(rows: Mapping[tuple[Any, ...], Totals], position: int) -> defaultdict[Any, Group]:
    """Sums the rows by the facet at `position` of their keys. Each key begins with the kind of failure."""
    groups: defaultdict[Any, Group] = defaultdict(Group)
    for key, totals in rows.items():
        groups[key[position]].add(key[0], totals)
    return groups


def _rates(groups: Mapping[str, Group], order: Iterable[str]) -> dict[str, Rate]:
    return {label: groups[label].rate for label in order if label in groups}


def _most_failures(groups: Mapping[str, Group]) -> list[str]:
    return sorted(groups, key=lambda label: -groups[label].failed.replies)[:_ROWS]


def _failures(groups: Mapping[str, Group]) -> dict[str, int]:
    return {label: groups[label].failed.replies for label in _most_failures(groups) if label}
