"""Reading what is stored."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, func, or_, select

from rerail.guard.healing.failure import NOT_DEGENERATE
from rerail.proxy.store import schema
from rerail.proxy.store.database import Database
from rerail.proxy.store.records import SLOT, WIDTHS, Build, Facets, StoredIncident, Totals, slot_of

FACETS = ("model", "kind", "action", "replica", "context", "cache", "load")
_IS_MARKED = schema.incidents.c.id.in_(select(schema.false_alarms.c.id))
_UNITS = {"m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


def moment(since: str) -> float:
    """The timestamp of a span back from now, such as `24h`, or of an ISO date, which is in UTC by default."""
    if span := re.fullmatch(r"(\d{1,6})\s*([mhdw])", since.strip().lower()):
        return time.time() - int(span[1]) * _UNITS[span[2]]
    try:
        date = datetime.fromisoformat(since.strip())
    except ValueError:
        raise ValueError(f"{since!r} is not a time: give a span such as 24h or 7d, or a date like 2026-12-24") from None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


@dataclass(frozen=True)
class Selection:
    """Which incidents, or which traffic. Of traffic, only `since` and `facets` choose."""

    since: float = 0
    until: float | None = None
    facets: Mapping[str, str] = field(default_factory=dict)  # a value for any of `FACETS`
    search: str = ""
    id: str | None = None  # or the start of one
    only: str | None = None  # "failures", which count in the rates, or "false alarms"
    with_keyed: bool = True  # also the incidents of engines that need a key

    def conditions(self) -> Iterator[ColumnElement[bool]]:
        incident = schema.incidents.c
        yield from (incident[name] == value for name, value in self.facets.items())
        if self.since:
            yield incident.time >= self.since
        if self.until is not None:
            yield incident.time < self.until
        if self.search:
            texts = (incident.before + incident.after, incident.reason, incident.id, incident.request_id)
            yield or_(*(text.icontains(self.search, autoescape=True) for text in texts))
        if self.id is not None:
            yield incident.id.between(self.id, self.id.ljust(32, "f"))
        if self.only == "failures":
            yield incident.kind.not_in(NOT_DEGENERATE) & ~_IS_MARKED
        elif self.only:
            yield _IS_MARKED
        if not self.with_keyed:
            yield incident.keyed.is_not(True)


def incidents(
    database: Database, selection: Selection, limit: int | None, *, skip: int = 0, with_requests: bool = False
) -> list[StoredIncident]:
    """The selected incidents, the newest first."""
    table, requests = schema.incidents, schema.requests
    columns = (table.c[name] for name in StoredIncident.__struct_fields__ if name in table.c)
    query = select(*columns, _IS_MARKED.label("false_alarm")).where(*selection.conditions())
    query = query.order_by(table.c.time.desc(), table.c.id).limit(limit).offset(skip)
    if with_requests:
        query = query.add_columns(requests.c.body).outerjoin_from(table, requests, requests.c.id == table.c.id)
    with database.transaction() as connection:
        return [_incident(dict(row)) for row in connection.execute(query).mappings()]


def _incident(row: dict[str, Any]) -> StoredIncident:
    body = row.pop("body", None)
    row["time"] = datetime.fromtimestamp(row["time"], UTC)
    return StoredIncident(**row, request=msgspec.json.decode(body) if body else None)


def count(database: Database, selection: Selection) -> int:
    """The number of the selected incidents."""
    with database.transaction() as connection:
        return connection.scalar(select(func.count(schema.incidents.c.time)).where(*selection.conditions())) or 0


def traffic(
    database: Database, selection: Selection, *facets: str, step: int = WIDTHS[-1]
) -> dict[tuple[Any, ...], Totals]:
    """The selected traffic, summed for each combination of the values of `facets`. A "slot" is `step` seconds long.

    A reply whose incident was a false alarm counts as healthy. Traffic is kept in slots, so the healthy replies of the
    few minutes before `since` may be among it, but the failed ones are not.
    """
    table, start = schema.traffic, slot_of(selection.since)
    groups = [(table.c.slot // step * step).label("step") if name == "slot" else table.c[name] for name in facets]
    query = select(*groups, *(func.sum(table.c[name]) for name in Totals._fields))
    query = query.where(*(table.c[name] == value for name, value in selection.facets.items()))
    width = max(width for width in WIDTHS if step % width == 0)
    first_whole = slot_of(start + width - 1, width)
    ranges = (
        (table.c.width == SLOT) & (table.c.slot >= start) & (table.c.slot < first_whole),
        (table.c.width == width) & (table.c.slot >= first_whole),
    )
    sums: defaultdict[tuple[Any, ...], Totals] = defaultdict(Totals)
    with database.transaction() as connection:
        for slots in ranges:
            for row in connection.execute(query.where(slots).group_by(*(group.name for group in groups))):
                key = tuple(row[: len(groups)])
                sums[key] = sums[key].plus(Totals(*map(int, row[len(groups) :])))
        for counted, change in _corrections(connection, selection):
            counted = counted._replace(slot=slot_of(counted.slot, step))
            key = tuple(getattr(counted, name) for name in facets)
            sums[key] = sums[key].plus(Totals(change))
    return dict(sums)


def _corrections(connection: Connection, selection: Selection) -> Iterator[tuple[Facets, int]]:
    """What to add to the stored counts of replies, for failures before the start and for false alarms."""
    incident = schema.incidents.c
    in_slots = Selection(slot_of(selection.since), facets=selection.facets)
    query = select(incident.time, *(incident[name] for name in Facets._fields[1:]))
    for row in connection.execute(query.where(*replace(in_slots, until=selection.since, only="failures").conditions())):
        yield Facets(*row), -1
    for row in connection.execute(query.where(*replace(in_slots, only="false alarms").conditions())):
        if row.kind not in NOT_DEGENERATE:
            yield Facets(*row), -1
            yield Facets(*row)._replace(kind="", action=""), 1


def last_traffic(database: Database) -> dict[str, datetime]:
    """The last day on which each model had a request."""
    table = schema.traffic
    query = select(table.c.model, func.max(table.c.slot)).where(table.c.width == WIDTHS[-1]).group_by(table.c.model)
    with database.transaction() as connection:
        return {model: datetime.fromtimestamp(slot, UTC) for model, slot in connection.execute(query)}


def builds(database: Database) -> list[tuple[float, Build]]:
    """Each build with the time at which a guard first saw it, the oldest first."""
    with database.transaction() as connection:
        rows = connection.execute(select(schema.builds).order_by(schema.builds.c.time))
        return [(row.time, Build(*row[1:])) for row in rows]
