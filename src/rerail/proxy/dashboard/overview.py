"""The figures of the first page."""

from collections import Counter
from dataclasses import dataclass, replace

from rerail.guard.healing.failure import NOT_DEGENERATE
from rerail.proxy.dashboard.groups import Group, grouped, worst_first
from rerail.proxy.store import Database, queries
from rerail.proxy.store.records import CACHE, LOADS, UNJUDGED
from rerail.report import BUCKETS

ALARMING = 0.02  # of requests, as in deploy/alerts.yaml
_FACETS = ("kind", "action", "model", "replica", "context", "cache", "load")
_ORDERS = {"context": BUCKETS, "cache": CACHE, "load": LOADS}


@dataclass
class Overview:
    whole: Group
    by: dict[str, dict[str, Group]]  # by a facet and then by its values, in the order in which they are shown
    last_hour: dict[str, Group]  # by model, the worst first
    unjudged: list[tuple[tuple[str, str, str], int]]  # a kind, a reason and a model, with their count
    outside_rates: dict[str, int]  # the incidents of each kind that is no failure
    false_alarms: int


def overview(database: Database, selection: queries.Selection) -> Overview:
    rows = queries.traffic(database, selection, *_FACETS)
    whole, unjudged = Group(), Counter[tuple[str, str, str]]()
    for (kind, action, model, *_), totals in rows.items():
        whole.add(kind, totals)
        if kind in UNJUDGED:
            unjudged[kind, action, model] += totals.replies
    by = {name: worst_first(grouped(rows, position)) for position, name in enumerate(_FACETS)}
    for name, order in _ORDERS.items():
        by[name] = {label: by[name][label] for label in order if label in by[name]}
    last_hour = queries.traffic(database, replace(selection, since=queries.moment("1h")), "kind", "model")
    outside_rates = {
        kind: queries.count(database, replace(selection, facets={**selection.facets, "kind": kind}))
        for kind in NOT_DEGENERATE
    }
    false_alarms = queries.count(database, replace(selection, only="false alarms"))
    return Overview(whole, by, worst_first(grouped(last_hour, 1)), unjudged.most_common(), outside_rates, false_alarms)
