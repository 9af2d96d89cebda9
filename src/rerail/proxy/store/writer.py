"""Writes in a thread of its own, so that no reply waits for the database or fails with it."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product

import msgspec
from sqlalchemy import select

from rerail.guard.healing.false_alarms import FalseAlarm
from rerail.proxy.store import marks, retention, schema
from rerail.proxy.store.database import WAIT, Database, StoreError
from rerail.proxy.store.records import WIDTHS, Build, Facets, StoredIncident, Totals, cache_facet, load_facet, slot_of
from rerail.report import bucket_of

EVERY = 0.5  # seconds
MAX_WAITING, MAX_WAITING_BYTES = 10_000, 128 * 2**20  # while the database cannot be written
_PRUNE_EVERY, _MARKS_EVERY = 600, 1
_CLOCK_SKEW = 60  # between replicas

log = logging.getLogger("rerail")
Row = dict[str, object]


@dataclass
class _Batch:
    incidents: list[Row] = field(default_factory=list)
    requests: list[Row] = field(default_factory=list)
    salts: list[Row] = field(default_factory=list)
    builds: list[Row] = field(default_factory=list)
    traffic: dict[Facets, Totals] = field(default_factory=dict)
    request_bytes: int = 0

    def traffic_rows(self) -> list[Row]:
        """The counts at each width. They are sorted, so that two guards cannot deadlock on their rows."""
        rows: defaultdict[tuple[int, Facets], Totals] = defaultdict(Totals)
        for width, (facets, totals) in product(WIDTHS, self.traffic.items()):
            key = width, facets._replace(slot=slot_of(facets.slot, width))
            rows[key] = rows[key].plus(totals)
        return [{"width": w, **facets._asdict(), **totals._asdict()} for (w, facets), totals in sorted(rows.items())]


class StoreWriter:
    """Stores what it is given, and `retention_days` as the database's retention.

    `on_lost` is called for incidents that will never be stored, `on_salt` for salts that any guard has given,
    and `on_marks` with all the false alarms whenever they change.
    """

    def __init__(
        self,
        database: Database,
        retention_days: float | None = None,
        on_lost: Callable[[int], object] = lambda count: None,
        on_salt: Callable[[str, str], object] = lambda conversation, salt: None,
        on_marks: Callable[[frozenset[FalseAlarm]], object] = lambda marks: None,
    ) -> None:
        self.problem = ""
        self._database, self._retention_days = database, retention_days
        self._on_lost, self._on_salt, self._on_marks = on_lost, on_salt, on_marks
        self._marks: frozenset[FalseAlarm] = frozenset()
        self._batch, self._writing = _Batch(), _Batch()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._has_keyed_engine = self._assumed_keyed = False
        self._pruned = self._salts_read = self._marks_read = 0.0
        self._thread = threading.Thread(target=self._run, name="rerail store", daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> int:
        return len(self._batch.incidents) + len(self._writing.incidents)

    def add(
        self, incident: StoredIncident, request: str | None = None, *, keyed: bool = False, context: str = ""
    ) -> None:
        """`context` is the bucket in which its reply was counted, which may rest on an estimate."""
        row = {
            name: _storable(value)
            for name, value in msgspec.structs.asdict(incident).items()
            if name in schema.incidents.c
        }
        row |= {
            "time": incident.time.timestamp(),
            "keyed": keyed,
            "context": context or bucket_of(incident.prompt_tokens or 0),
            "cache": cache_facet(incident.cached_tokens),
            "load": load_facet(incident.concurrent),
        }
        with self._lock:
            if self.waiting >= MAX_WAITING:
                self._on_lost(1)
                return
            batch = self._batch
            batch.incidents.append(row)
            if request and batch.request_bytes + len(request) <= MAX_WAITING_BYTES / 2:
                batch.requests.append({"id": incident.id, "time": row["time"], "body": request})
                batch.request_bytes += len(request)
            elif request:
                log.warning(
                    "The request of incident %s is not recorded: the queue for the database is full.", incident.id
                )

    def count(self, facets: Facets, totals: Totals) -> None:
        facets, totals = Facets._make(map(_storable, facets)), Totals._make(map(_storable, totals))
        with self._lock:
            if facets in self._batch.traffic or len(self._batch.traffic) < MAX_WAITING:
                self._batch.traffic[facets] = totals.plus(self._batch.traffic.get(facets, Totals()))

    def add_build(self, build: Build, since: float) -> None:
        with self._lock:
            if len(self._batch.builds) < MAX_WAITING:
                self._batch.builds.append(Build._make(map(_storable, build))._asdict() | {"time": since})

    def share_salt(self, conversation: str, salt: str) -> None:
        with self._lock:
            if len(self._batch.salts) < MAX_WAITING:
                self._batch.salts.append({"conversation": conversation, "salt": salt, "time": time.time()})

    def note_keyed_engine(self) -> None:
        """Says that an engine with a key uses this database, so that any older incident may be one of its own."""
        self._has_keyed_engine = True

    def close(self) -> None:
        self._closing.set()
        self._thread.join(2 * WAIT)
        if self.waiting:
            log.error("%d incidents could not be stored before the shutdown.", self.waiting)
            self._on_lost(self.waiting)
        self._database.close()

    def _run(self) -> None:
        while True:
            last = self._closing.is_set()
            try:
                self._flush()
                if self.problem:
                    log.info("The database works again.")
                self.problem = ""
            except StoreError as error:
                if not self.problem:
                    log.error("%s Replies are not affected, and incidents wait in memory.", error)
                self.problem = str(error)
            if last:
                return
            self._closing.wait(EVERY)

    def _flush(self) -> None:
        self._read_marks()  # first, since a database that is full or locked can still be read
        if self._has_keyed_engine and not self._assumed_keyed:
            with self._database.transaction() as connection:
                schema.assume_keyed(connection)
            self._assumed_keyed = True
        self._write(self._writing)  # the batch that failed last time, if any
        with self._lock:
            self._writing, self._batch = self._batch, _Batch()
        self._write(self._writing)
        self._read_salts()
        if time.time() > self._pruned + _PRUNE_EVERY:
            retention.prune(self._database, self._retention_days, starting=not self._pruned)
            self._pruned = time.time()

    def _write(self, batch: _Batch) -> None:
        if batch == _Batch():
            return
        insert, traffic, salts = self._database.insert, schema.traffic, schema.salts
        counts, salt = insert(traffic), insert(salts)
        sums = {name: traffic.c[name] + counts.excluded[name] for name in Totals._fields}
        statements = (
            (insert(schema.incidents).on_conflict_do_nothing(), batch.incidents),
            (insert(schema.requests).on_conflict_do_nothing(), batch.requests),
            (insert(schema.builds), batch.builds),
            (counts.on_conflict_do_update(index_elements=traffic.primary_key, set_=sums), batch.traffic_rows()),
            (salt.on_conflict_do_update(index_elements=["conversation"], set_=dict(salt.excluded)), batch.salts),
        )
        with self._database.transaction() as connection:
            for statement, rows in statements:
                if rows:
                    connection.execute(statement, rows)
        self._writing = _Batch()

    def _read_marks(self) -> None:
        if time.time() > self._marks_read + _MARKS_EVERY:
            found, self._marks_read = marks.in_force(self._database), time.time()
            if found != self._marks:
                self._marks = found
                self._on_marks(found)

    def _read_salts(self) -> None:
        now, salts = time.time(), schema.salts.c
        recent = select(salts.conversation, salts.salt).where(salts.time > self._salts_read - _CLOCK_SKEW)
        with self._database.transaction() as connection:
            for conversation, salt in connection.execute(recent.order_by(salts.time)):
                self._on_salt(conversation, salt)
        self._salts_read = now


def _storable(value: object) -> object:
    """Makes a value fit for PostgreSQL, since one that it refuses would block every incident behind it."""
    if isinstance(value, str):
        return value[:2000].replace("\0", "␀").encode(errors="replace").decode()
    if type(value) is int:
        return max(-(2**40), min(value, 2**40))
    return value
