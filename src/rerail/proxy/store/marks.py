"""The incidents that the user has marked as false alarms."""

import time
from datetime import UTC, datetime

from msgspec import Struct
from sqlalchemy import delete, func, literal, select

from rerail.guard.healing.false_alarms import KNOWN_BY_TEXT, FalseAlarm
from rerail.proxy.store import schema
from rerail.proxy.store.database import Database

MAX_MARKS = 1_000  # every finding is compared with each of them
_UNPASSABLE = "long-reasoning"  # it is the user's own limit, and no judgement of the text


class Mark(Struct):
    id: str  # the incident's
    time: datetime  # of the marking
    kind: str
    reason: str
    model: str
    text: str

    @property
    def effect(self) -> str:
        if self.kind == _UNPASSABLE:
            return "This mark changes nothing in the guard. To allow longer reasoning, raise --max-reasoning."
        if self.kind in KNOWN_BY_TEXT:
            return "The guards let text like this pass, in any model's replies."
        return f"The guards let it pass when {self.reason}, in the replies of {self.model or 'the unnamed model'}."


def add(database: Database, id: str) -> None:
    """Marks the incident with this whole id. Raises `ValueError` if there are too many marks."""
    marks, incident = schema.false_alarms, schema.incidents.c
    copied = incident.kind, incident.reason, incident.model, incident.after, incident.keyed
    row = select(incident.id, literal(time.time()), *copied).where(incident.id == id)
    with database.transaction() as connection:
        if (connection.scalar(select(func.count(marks.c.id))) or 0) >= MAX_MARKS:
            raise ValueError(f"There are {MAX_MARKS:,} false alarms already. Remove one, or lower --sensitivity.")
        connection.execute(database.insert(marks).from_select(list(marks.c), row).on_conflict_do_nothing())


def remove(database: Database, id: str) -> None:
    with database.transaction() as connection:
        connection.execute(delete(schema.false_alarms).where(schema.false_alarms.c.id == id))


def listed(database: Database, *, with_keyed: bool = True) -> list[Mark]:
    """The newest first."""
    table = schema.false_alarms
    with database.transaction() as connection:
        return [
            Mark(row.id, datetime.fromtimestamp(row.time, UTC), row.kind, row.reason, row.model, row.text)
            for row in connection.execute(select(table).order_by(table.c.time.desc()))
            if with_keyed or not row.keyed
        ]


def in_force(database: Database) -> frozenset[FalseAlarm]:
    passable = (mark for mark in listed(database) if mark.kind != _UNPASSABLE)
    return frozenset(FalseAlarm(mark.kind, mark.reason, mark.model, mark.text) for mark in passable)
