"""Reading what is stored."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Table, func, select

from rerail.proxy.store import schema
from rerail.proxy.store.database import Database
from rerail.proxy.store.records import SLOT, WIDTHS, StoredIncident, Totals

_UNITS = {"m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


def moment(since: str) -> float:
    """The timestamp of a span back from now, such as `24h`, or of an ISO date, which is in UTC by default."""
    if span := re.fullmatch(r"(\d{1,6})\s*([mhdw])", since.strip().lower()):
        return time.time() - int(span[1]) * _UNITS[span[2]]
    try:
        date = datetime.fromisoformat(since.strip())
    except ValueError:
        raise ValueError(f"{since!r} is no time: write a span such as 24h or 7d, or a date like 2026-12-24") from None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


@dataclass(frozen=True)
class Selection:
    since: float = 0
    model: str | None = None
    kind: str | None = None
    id: str | None = None  # or the start of one
    step: int = SLOT  # seconds, to which traffic is rounded
    with_keyed: bool = True  # also the incidents of engines that need a key

    def conditions(self, table: Table) -> Iterator[ColumnElement[bool]]:
        if table is schema.traffic:
            width = max(width for width in WIDTHS if self.step % width == 0)
            yield from (table.c.width == width, table.c.slot > self.since - width)
        else:
            yield table.c.time >= self.since
        if self.model is not None:
            yield table.c.model == self.model
        if self.kind is not None:
            yield table.c.kind == self.kind
        if self.id is not None:
            yield table.c.id.between(self.id, self.id.ljust(32, "f"))


def incidents(
    database: Database, selection: Selection, limit: int | None, *, with_requests: bool = False
) -> list[StoredIncident]:
    """The selected incidents, the newest first."""
    table, requests = schema.incidents, schema.requests
    query = select(table).where(*selection.conditions(table)).order_by(table.c.time.desc()).limit(limit)
    if not selection.with_keyed:
        query = query.where(table.c.keyed.is_not(True))
    if with_requests:
        query = query.add_columns(requests.c.body).outerjoin_from(table, requests, requests.c.id == table.c.id)
    with database.transaction() as connection:
        return [_incident(dict(row)) for row in connection.execute(query).mappings()]


def _incident(row: dict[str, Any]) -> StoredIncident:
    body = row.pop("body", None)
    del row["keyed"]
    row["time"] = datetime.fromtimestamp(row["time"], UTC)
    return StoredIncident(**row, request=msgspec.json.decode(body) if body else None)


def traffic(database: Database, selection: Selection, *facets: str) -> dict[tuple[Any, ...], Totals]:
    """The selected traffic, summed for each combination of the values of `facets`."""
    table, step = schema.traffic, selection.step
    groups = [(table.c.slot // step * step).label("step") if name == "slot" else table.c[name] for name in facets]
    sums = (func.sum(table.c[name]) for name in Totals._fields)
    query = select(*groups, *sums).where(*selection.conditions(table)).group_by(*(group.name for group in groups))
    with database.transaction() as connection:
        rows = connection.execute(query)
        return {tuple(row[: len(groups)]): Totals(*map(int, row[len(groups) :])) for row in rows}
