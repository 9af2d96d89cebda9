"""The rates over time, and the changes of engine or checkpoint that may explain them."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from rerail.proxy.dashboard.groups import Group, grouped
from rerail.proxy.store import Build, Database, queries
from rerail.proxy.store.records import slot_of

FEW = 20  # replies, whose rate says too little to set the scale
_LABEL_EVERY = {300: 900, 3_600: 21_600, 21_600: 86_400, 86_400: 432_000}  # seconds, by those in a bar


@dataclass
class Change:
    time: datetime
    model: str
    old: str
    new: str
    replicas: list[str] = field(default_factory=list)


@dataclass
class Bar:
    start: datetime
    end: datetime
    group: Group
    labelled: bool
    changes: list[int]  # their numbers, from 1


@dataclass
class Timeline:
    bars: list[Bar]
    changes: list[Change]

    @property
    def top_rate(self) -> float:
        """The rate at the top of the chart. One failure in one reply must not flatten the other bars."""
        rates = [bar.group.rate for bar in self.bars if bar.group.rate.failures]
        return max((rate.value for rate in [rate for rate in rates if rate.replies >= FEW] or rates), default=0)


def timeline(database: Database, selection: queries.Selection, step: int) -> Timeline:
    groups = grouped(queries.traffic(database, selection, "kind", "slot", step=step), 1)
    model = selection.facets.get("model")
    builds = (each for each in queries.builds(database) if model in (None, each[1].model))
    changes = _changes(builds, selection.since)
    numbers = defaultdict(list)
    for number, change in enumerate(changes, 1):
        numbers[slot_of(change.time.timestamp(), step)].append(number)
    bars = [
        Bar(_date(start), _date(start + step), groups[start], start % _LABEL_EVERY[step] == 0, numbers[start])
        for start in range(slot_of(selection.since, step), int(time.time()) + 1, step)
    ]
    return Timeline(bars, changes)


def _changes(builds: Iterable[tuple[float, Build]], since: float) -> list[Change]:
    """The same change on several replicas, as in a rolling update, is one."""
    on_replica: dict[tuple[str, str], Build] = {}
    of_model: dict[str, Build] = {}
    changes: list[Change] = []
    for seen, build in builds:
        # A new version often comes in a replica with a new name.
        before = on_replica.get((build.model, build.replica)) or of_model.get(build.model, build)
        on_replica[build.model, build.replica] = of_model[build.model] = build
        for old, new in ((before.engine, build.engine), (before.checkpoint, build.checkpoint)):
            if seen < since or not old or not new or old == new:
                continue
            alike = (each for each in changes if (each.model, each.old, each.new) == (build.model, old, new))
            change = next((each for each in alike if build.replica not in each.replicas), None)
            if change is None:
                changes.append(change := Change(_date(seen), build.model, old, new))
            change.replicas.append(build.replica)
    return changes


def _date(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)
