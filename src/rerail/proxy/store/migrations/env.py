"""Alembic runs this file, with the connection that `Database._migrate` has locked."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="rerail_version")
context.run_migrations()
