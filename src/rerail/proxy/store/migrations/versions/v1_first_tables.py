"""Incidents, their requests, traffic counts and cache salts."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    texts = "kind channel action reason before after advice model api replica engine engine_version request_id"
    counts = "onset prompt_tokens cached_tokens discarded_tokens concurrent"
    op.create_table(
        "rerail_incidents",
        Column("id", Text, primary_key=True),
        Column("time", Double, nullable=False, index=True),
        *(Column(name, Text) for name in texts.split()),
        *(Column(name, BigInteger) for name in counts.split()),
        Column("draft_acceptance", Double),
        Column("usual_draft_acceptance", Double),
        Column("retries", JSON),
        Column("degenerate_history", Boolean),
    )
    facets = "model replica engine engine_version context cache load kind action"
    totals = "replies saved_tokens discarded_tokens drafted accepted"
    op.create_table(
        "rerail_traffic",
        Column("width", BigInteger, primary_key=True),
        Column("slot", BigInteger, primary_key=True),
        *(Column(name, Text, primary_key=True) for name in facets.split()),
        *(Column(name, BigInteger) for name in totals.split()),
        sqlite_with_rowid=False,
    )
    for table, key, value in (("rerail_requests", "id", "body"), ("rerail_salts", "conversation", "salt")):
        op.create_table(
            table,
            Column(key, Text, primary_key=True),
            Column("time", Double, nullable=False, index=True),
            Column(value, Text),
        )
