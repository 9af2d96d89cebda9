"""The retention becomes the database's own, and an incident says whether its engine needed a key."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("rerail_incidents", Column("keyed", Boolean))
    op.create_table("rerail_settings", Column("name", Text, primary_key=True), Column("value", Double))
    # Schema 1 does not say how long its rows were meant to be kept.
    op.execute(
        "INSERT INTO rerail_settings (name) SELECT 'retention'"
        " WHERE EXISTS (SELECT 1 FROM rerail_incidents) OR EXISTS (SELECT 1 FROM rerail_traffic)"
    )
