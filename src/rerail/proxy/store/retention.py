"""Deletes old rows. The retention is stored in the database, so that all guards that share it agree."""

import logging
import time

from sqlalchemy import ColumnElement, Table, delete, select

from rerail.proxy.store import schema
from rerail.proxy.store.database import Database

DEFAULT_DAYS = 30
MAX_ROWS = {schema.incidents: 1_000_000, schema.requests: 1_000, schema.salts: 100_000, schema.builds: 10_000}

log = logging.getLogger("rerail")


def prune(database: Database, given_days: float | None, *, starting: bool) -> None:
    """Deletes the rows that are past the retention or past their table's limit, and logs how many.

    `given_days` is stored as the retention when the guard starts, and later only if the database has none.
    """
    settings = schema.settings
    with database.transaction() as connection:
        if given_days:
            row = database.insert(settings).values(name="retention", value=given_days)
            update = row.on_conflict_do_update(index_elements=["name"], set_={"value": given_days})
            connection.execute(update if starting else row.on_conflict_do_nothing())
        stored = connection.execute(select(settings).where(settings.c.name == "retention")).first()
    days = stored.value if stored else DEFAULT_DAYS
    if days:
        expired, why = time.time() - days * 86_400, f"they were past the retention of {days:g} days"
        _delete(database, schema.traffic, schema.traffic.c.slot + schema.traffic.c.width < expired, why)
        for table in (schema.incidents, schema.requests, schema.salts):  # an old build shows that the next is a change
            _delete(database, table, table.c.time < expired, why)
    elif starting:
        log.info("An older rerail stored no retention in %s. Its rows stay until you give --retention.", database.name)
    for table, limit in MAX_ROWS.items():
        oldest_kept = select(table.c.time).order_by(table.c.time.desc()).offset(limit - 1).limit(1)
        _delete(database, table, table.c.time < oldest_kept.scalar_subquery(), f"only the newest {limit:,} are kept")


def _delete(database: Database, table: Table, condition: ColumnElement[bool], why: str) -> None:
    with database.transaction() as connection:
        count = connection.execute(delete(table).where(condition)).rowcount
    if count:
        log.info("Deleted %d of the rows in %s: %s.", count, table.name, why)
