"""Incidents and traffic counts, in SQLite or PostgreSQL."""

from rerail.proxy.store.database import Database, StoreError
from rerail.proxy.store.records import Build, Facets, StoredIncident, Totals
from rerail.proxy.store.writer import StoreWriter

__all__ = ["Build", "Database", "Facets", "StoreError", "StoreWriter", "StoredIncident", "Totals"]
