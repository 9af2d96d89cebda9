"""The tables as they are now, and the upgrade from older ones. A change needs a new version and a step in `upgrade`."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Connection, Double, MetaData, Table, Text, inspect, select

from rerail.proxy.store.records import Facets, Totals

VERSION = 2
metadata = MetaData()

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
    Column("keyed", Boolean),  # its engine needed a key, so only a visitor with the token may see it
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
        connection.exec_driver_sql("ALTER TABLE rerail_incidents ADD COLUMN keyed BOOLEAN")
        connection.execute(settings.insert().values(name="retention", value=None))  # schema 1 did not store it
    connection.execute(version.delete())
    connection.execute(version.insert().values(version_num=str(VERSION)))
