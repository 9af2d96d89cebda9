"""Opening the database, and the few places where SQLite and PostgreSQL differ."""

import contextlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs
from sqlalchemy import URL, Connection, Table, create_engine, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from rerail.proxy.store import schema

WAIT = 5  # seconds, for a connection or a lock
_MIGRATION_LOCK = 7245

log = logging.getLogger("rerail")


class StoreError(Exception):
    """Its message has no password and no stored text in it."""


class Database:
    """Connects on first use, so that a guard can start while its database is down."""

    def __init__(self, location: str | None) -> None:
        url = _url(location or str(platformdirs.user_data_path("rerail", appauthor=False) / "rerail.db"))
        self.file = Path(url.database or "") if url.drivername == "sqlite" else None
        self.name = str(self.file or url.set(query={}).render_as_string(hide_password=True))
        # What another command must be given as --db. It is empty if that would show a password.
        is_secret = url.password or "password" in url.query
        self.location = str(self.file.resolve()) if self.file else "" if is_secret else str(location)
        waits = {"timeout": WAIT} if self.file else {"connect_timeout": WAIT, "tcp_user_timeout": WAIT * 2000}
        try:
            self._engine = create_engine(url, connect_args=waits, pool_pre_ping=True, hide_parameters=True)
        except ImportError:
            raise StoreError('PostgreSQL needs a driver: install rerail with its "postgres" extra.') from None
        self._migrated = False
        self._inode: int | None = None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Connection]:
        try:
            if self.file:
                self._follow_file(self.file)
            if not self._migrated:
                self._migrate()
                self._migrated = True
            with self._engine.begin() as connection:
                if not self.file:
                    connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{WAIT}s'")
                yield connection
        except (SQLAlchemyError, OSError) as error:
            self._migrated = False  # the next connection may meet a new, empty database
            cause = str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
            raise StoreError(
                f"Cannot use {self.name}: {cause.rstrip('.')}. Check it, or name another with --db."
            ) from None

    def _follow_file(self, file: Path) -> None:
        """Makes the file if there is none. SQLite would go on writing into one that was removed."""
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):  # another worker was faster
                file.touch(mode=0o600, exist_ok=False)
                for ending in ("-wal", "-shm"):  # what is left of a removed file would spoil the new one
                    Path(f"{file}{ending}").unlink(missing_ok=True)
        before, self._inode = self._inode, file.stat().st_ino
        if before not in (None, self._inode):
            log.error("%s was removed while in use. Incidents now go to a new file.", self.name)
            self._engine.dispose()
            self._migrated = False

    def _migrate(self) -> None:
        """Upgrades the schema under a lock, because replicas start together. One that is current needs no lock."""
        with self._engine.begin() as connection:
            if schema.stored_version(connection) == schema.VERSION:
                return
            if self.file:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")  # readers and a writer at once
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            if schema.stored_version(connection) > schema.VERSION:
                raise StoreError(f"{self.name} was written by a newer rerail. Upgrade this one.")
            schema.upgrade(connection)

    def insert(self, table: Table) -> Any:
        """An INSERT that has ON CONFLICT."""
        return (sqlite if self.file else postgresql).insert(table)

    def close(self) -> None:
        self._engine.dispose()


def _url(location: str) -> URL:
    if not re.match(r"[\w+]{2,}://", location):
        return URL.create("sqlite", database=str(Path(location).expanduser()))
    with contextlib.suppress(ArgumentError, ValueError):
        url = make_url(location)
        if url.get_backend_name() in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
        if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
            return url
    raise StoreError("--db takes a file's path, sqlite:///PATH or postgresql://USER@HOST/DATABASE.")
