"""The tables as they are now, and the upgrade from older ones. A change needs a new version and a step in `upgrade`."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    MetaData,
    Table,
    Text,
    case,
    func,
    inspect,
    select,
)
from sqlalchemy.schema import CreateColumn

from rerail.proxy.store.records import LOAD_EDGES, LOADS, SLOT, Build, Facets, Totals
from rerail.report.lengths import BUCKETS, EDGES

VERSION = 2
metadata = MetaData()

_SINCE_2: tuple[Column[Any], ...] = (
    Column("keyed", Boolean),  # its engine needed a key, so only a visitor with the token may see it
    *(Column(name, Text, server_default="") for name in ("upstream", "refusal")),
    *(Column(name, Text, server_default="") for name in ("context", "cache", "load")),  # as its reply was counted
)
_BY_KIND = Index("ix_rerail_incidents_kind", "kind", "time")

incidents = Table(
    "rerail_incidents",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time", Double, nullable=False, index=True),
    *(Column(name, Text) for name in ("kind", "channel", "action", "reason", "before", "after", "advice")),
    *(Column(name, Text) for name in ("model", "api", "replica", "engine", "engine_version", "request_id")),
    *(Column(name, BigInteger) for name in ("prompt_tokens", "cached_tokens", "discarded_tokens")),
    *(Column(name, BigInteger) for name in ("onset", "concurrent")),
    *(Column(name, Double) for name in ("draft_acceptance", "usual_draft_acceptance")),
    Column("retries", JSON),
    Column("degenerate_history", Boolean),
    *_SINCE_2,
    _BY_KIND,
)

# Each has a copy of what it needs from its incident, because it stays in force when that has expired.
false_alarms = Table(
    "rerail_false_alarms",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time", Double, nullable=False),
    *(Column(name, Text) for name in ("kind", "reason", "model", "text")),
    Column("keyed", Boolean),
)

# Apart from the incidents, because they are large and are kept for fewer of them.
requests = Table(
    "rerail_requests",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time", Double, nullable=False, index=True),
    Column("body", Text),
)

traffic = Table(
    "rerail_traffic",
    metadata,
    Column("width", BigInteger, primary_key=True),
    Column("slot", BigInteger, primary_key=True),
    *(Column(name, Text, primary_key=True) for name in Facets._fields[1:]),
    *(Column(name, BigInteger) for name in Totals._fields),
    sqlite_with_rowid=False,
)

# A guard adds a row when it first sees a build, and again whenever that has changed.
builds = Table(
    "rerail_builds",
    metadata,
    Column("time", Double, nullable=False, index=True),
    *(Column(name, Text) for name in Build._fields),
)

salts = Table(
    "rerail_salts",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("time", Double, nullable=False, index=True),
    Column("salt", Text),
)

settings = Table("rerail_settings", metadata, Column("name", Text, primary_key=True), Column("value", Double))
version = Table("rerail_version", metadata, Column("version_num", Text, primary_key=True))


def stored_version(connection: Connection) -> int:
    """0 for an empty database."""
    return int(connection.scalar(select(version)) or 0) if inspect(connection).has_table(version.name) else 0


def upgrade(connection: Connection) -> None:
    metadata.create_all(connection)
    if stored_version(connection) == 1:
        _upgrade_from_1(connection)
    connection.execute(version.delete())
    connection.execute(version.insert().values(version_num=str(VERSION)))


def assume_keyed(connection: Connection) -> None:
    """Makes the incidents of schema 1, which did not record whether their engine needed a key, need the token."""
    for table in (incidents, false_alarms):
        connection.execute(table.update().where(table.c.keyed.is_(None)).values(keyed=True))


def _upgrade_from_1(connection: Connection) -> None:
    for column in _SINCE_2:
        connection.exec_driver_sql(
            f"ALTER TABLE {incidents.name} ADD COLUMN {CreateColumn(column).compile(connection)}"
        )
    _BY_KIND.create(connection)
    connection.execute(settings.insert().values(name="retention", value=None))  # schema 1 did not store it

    def bucket(value: Column[int], edges: tuple[int, ...], names: tuple[str, ...]) -> Any:
        return case(
            *((value >= edge, name) for edge, name in reversed([*zip((0, *edges), names, strict=True)])), else_=""
        )

    old = incidents.c
    cache = case((old.cached_tokens > 0, "hit"), (old.cached_tokens == 0, "miss"), else_="unknown")
    context, load = bucket(old.prompt_tokens, EDGES, BUCKETS), bucket(old.concurrent, LOAD_EDGES, LOADS)
    connection.execute(incidents.update().values(context=context, cache=cache, load=load))

    served = traffic.c.model, traffic.c.replica, traffic.c.engine, traffic.c.engine_version
    first_seen = select(func.min(traffic.c.slot), *served).where(traffic.c.width == SLOT).group_by(*served)
    for time, model, replica, engine, release in connection.execute(first_seen).all():
        connection.execute(builds.insert().values((time, *Build(model, replica, f"{engine} {release}".strip(), ""))))
