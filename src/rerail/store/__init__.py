"""Incidents and traffic counts, in SQLite or PostgreSQL."""

from rerail.store.database import Database, StoreError
from rerail.store.records import Facets, StoredIncident, Totals
from rerail.store.writer import StoreWriter

__all__ = ["Database", "Facets", "StoreError", "StoreWriter", "StoredIncident", "Totals"]
