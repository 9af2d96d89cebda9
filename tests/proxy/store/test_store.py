"""One suite for SQLite and PostgreSQL."""

import asyncio
import logging
import stat
import sys
from contextlib import ExitStack
from subprocess import PIPE

import msgspec
import pytest
from sqlalchemy import text

from rerail.proxy.store import Database, StoreError, StoreWriter, Totals, marks, queries, retention, schema, writer
from rerail.proxy.store import database as database_module
from testbed import servers
from testbed.dialects import Reply
from testbed.incidents import add_failure, facets, incident
from tests.clients import say
from tests.texts import CHINESE, GOOD, LOOP, salad
from tests.waiting import until

ALL = queries.Selection()


def stored(database, selection=ALL):
    return queries.incidents(database, selection, None, with_requests=True)


def insert_incidents(database, *ages):
    """Past the writer, which would prune them. Each has its age in days as its onset."""
    for days in ages:
        row = msgspec.structs.asdict(incident(days, onset=days))
        del row["request"], row["false_alarm"]
        with database.transaction() as connection:
            connection.execute(schema.incidents.insert(), row | {"time": row["time"].timestamp()})


def test_a_newer_database_is_left_alone(location, database):
    with database.transaction() as connection:
        connection.execute(text("UPDATE rerail_version SET version_num = '999'"))
    with pytest.raises(StoreError, match="newer rerail"):
        stored(Database(location))
    with database.transaction() as connection:
        connection.execute(text(f"UPDATE rerail_version SET version_num = '{schema.VERSION}'"))


def test_incidents_come_back_whole_and_newest_first(database):
    old, new = incident(days_ago=2, model="'; DROP TABLE x; --"), incident(kind="garble", after="💥\n%s")
    store = StoreWriter(database)
    store.add(old, '{"prompt": "Hi"}')
    store.add(new)
    store.close()
    assert stored(database) == [new, msgspec.structs.replace(old, request={"prompt": "Hi"})]
    for selection in (
        {"since": queries.moment("1d")},
        {"facets": {"kind": "garble"}},
        {"facets": {"model": "m", "context": "32–64K", "cache": "unknown", "load": "1"}},
        {"id": new.id[:6]},
        {"search": "fINE.💥\n%"},
    ):
        assert stored(database, queries.Selection(**selection)) == [new]
    for selection in ({"facets": {"model": old.model}}, {"until": queries.moment("1d")}):
        assert [found.id for found in stored(database, queries.Selection(**selection))] == [old.id]
    assert queries.count(database, queries.Selection(search="_")) == 0


def test_the_failures_in_the_traffic_are_the_incidents_of_that_time_less_the_false_alarms(database):
    store, failures = StoreWriter(database), [incident(days) for days in (0, 0, 3, 6.99, 7.01, 7.2)]
    for failure in failures:
        add_failure(store, failure)
    store.close()
    marks.add(database, failures[0].id)
    marks.add(database, failures[0].id)
    just_after_one = failures[3].time.timestamp() + 0.001
    for since, failed in ((queries.moment("7d"), 3), (just_after_one, 2)):
        selection = queries.Selection(since, only="failures")
        assert queries.count(database, selection) == failed
        for step in (300, 21_600, 86_400):
            counted = queries.traffic(database, selection, "kind", step=step)
            assert counted == {("loop",): Totals(failed), ("",): Totals(1)}
    assert [found.false_alarm for found in stored(database, queries.Selection(id=failures[0].id))] == [True]
    marks.remove(database, failures[0].id)
    assert queries.traffic(database, ALL, "kind") == {("loop",): Totals(6)}


def test_a_mark_outlives_its_incident_and_marks_have_a_limit(database, monkeypatch):
    monkeypatch.setattr(marks, "MAX_MARKS", 1)
    insert_incidents(database, 0, 40)
    new, old = stored(database)
    marks.add(database, old.id)
    with pytest.raises(ValueError, match="Remove one"):
        marks.add(database, new.id)
    retention.prune(database, 7, starting=True)
    assert stored(database) == [new] and [mark.text for mark in marks.in_force(database)] == [old.after]


def test_no_value_blocks_the_store(database):
    store = StoreWriter(database)
    store.add(incident(after="\0\ud800", prompt_tokens=10**30))
    store.count(facets(model="\0"), Totals(1, saved_tokens=10**30))
    store.close()
    assert len(stored(database)) == 1 and queries.traffic(database, ALL, "kind")[("",)].replies == 1


def test_old_rows_and_those_past_the_limits_go_and_the_log_says_so(database, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "rerail")
    monkeypatch.setitem(retention.MAX_ROWS, schema.incidents, 3)
    monkeypatch.setitem(retention.MAX_ROWS, schema.requests, 1)
    monkeypatch.setattr(writer, "_PRUNE_EVERY", 0)
    store = StoreWriter(database, retention_days=7)
    for days in (0, 1, 2, 3, 8):
        store.add(incident(days, onset=days), "{}")
        store.count(facets(days), Totals(1))
    store.close()
    assert [(found.onset, found.request) for found in stored(database)] == [(0, {}), (1, None), (2, None)]
    assert queries.traffic(database, ALL, "kind") == {("",): Totals(4)}
    assert "Deleted 1 of the rows in rerail_incidents: they were past the retention of 7 days." in caplog.messages
    assert "Deleted 3 of the rows in rerail_requests: only the newest 1 are kept." in caplog.messages


def test_a_request_that_cannot_wait_in_memory_is_logged(database, monkeypatch, caplog):
    monkeypatch.setattr(writer, "MAX_WAITING_BYTES", 2)
    store, written = StoreWriter(database), incident()
    store.add(written, '{"prompt": "Hi"}')
    store.close()
    assert stored(database) == [written] and f"{written.id} is not recorded" in caplog.text


@pytest.mark.parametrize(
    ("retentions", "ages_left"),
    [([None], [20]), ([365, None], [20, 40]), ([365, None, 7], []), ([7, 365, None], [20, 40])],
)
def test_the_retention_that_was_given_last_stays_in_force(database, retentions, ages_left):
    for days in retentions[:-1]:
        StoreWriter(database, days).close()
    insert_incidents(database, 20, 40, 400)
    StoreWriter(database, retentions[-1]).close()
    assert [found.onset for found in stored(database)] == ages_left


def test_a_running_guard_does_not_undo_a_newer_retention(database):
    retention.prune(database, 7, starting=True)
    retention.prune(database, 365, starting=True)
    insert_incidents(database, 40)
    retention.prune(database, 7, starting=False)
    assert len(stored(database)) == 1


def test_rows_of_schema_1_stay_until_a_retention_is_given(location, database, caplog):
    caplog.set_level(logging.INFO, "rerail")
    insert_incidents(database, 40, 400)
    with database.transaction() as connection:
        connection.execute(schema.traffic.insert(), facets()._asdict() | Totals(1)._asdict() | {"width": 300})
        for table in ("settings", "false_alarms", "builds"):
            connection.execute(text(f"DROP TABLE rerail_{table}"))
        for column in ("keyed", "upstream", "refusal", "context", "cache", "load"):
            connection.execute(text(f"ALTER TABLE rerail_incidents DROP COLUMN {column}"))
        connection.execute(text("DROP INDEX ix_rerail_incidents_kind"))
        connection.execute(text("UPDATE rerail_version SET version_num = '1'"))
    StoreWriter(Database(location)).close()
    assert len(stored(database)) == 2 and "until you give --retention" in caplog.text
    assert (
        queries.count(database, queries.Selection(facets={"context": "32–64K", "cache": "unknown", "load": "1"})) == 2
    )
    assert [build.engine for _, build in queries.builds(database)] == ["vllm 1"]
    StoreWriter(Database(location), 365).close()
    assert len(stored(database)) == 1


def test_a_reader_does_not_wait_for_a_writer(location, database):
    insert_incidents(database, 0)
    with database.transaction() as connection:
        lock = "BEGIN IMMEDIATE" if database.file else "LOCK TABLE rerail_incidents IN EXCLUSIVE MODE"
        connection.execute(text(lock))
        assert len(stored(Database(location))) == 1


@pytest.mark.parametrize("removed", ["rerail.db*", "rerail.db"])
async def test_a_removed_file_is_made_again_and_reported(tmp_path, caplog, removed):
    path = tmp_path / "rerail.db"
    stores = [StoreWriter(Database(str(path))) for _ in range(2)]
    for store in stores:
        store.add(incident())
    await until(lambda: len(stored(Database(str(path)))) == 2)
    for file in tmp_path.glob(removed):
        file.unlink()
    for store in stores:
        store.add(incident(kind="garble"))
    await until(lambda: not any(store.waiting for store in stores))
    for store in stores:
        store.close()
    assert [found.kind for found in stored(Database(str(path)))] == ["garble", "garble"]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert any(record.levelno == logging.ERROR and "was removed" in record.getMessage() for record in caplog.records)


async def test_a_removed_file_leaves_no_write_ahead_log_that_another_process_holds(tmp_path):
    path = tmp_path / "rerail.db"
    store = StoreWriter(Database(str(path)))
    store.add(incident())
    await until(lambda: stored(Database(str(path))))
    holding = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); print(*db.execute('PRAGMA table_list')); input()"
    other = await asyncio.create_subprocess_exec(sys.executable, "-uc", holding, path, stdin=PIPE, stdout=PIPE)
    try:
        await other.stdout.readline()
        path.unlink()
        store.add(incident(kind="garble"))
        store.close()
        assert [found.kind for found in stored(Database(str(path)))] == ["garble"]
    finally:
        await other.communicate(b"\n")


async def test_incidents_wait_for_a_locked_database_and_the_overflow_is_counted(location, database, monkeypatch):
    monkeypatch.setattr(writer, "MAX_WAITING", 3)
    monkeypatch.setattr(database_module, "WAIT", 1)
    lost = []
    with database.transaction() as connection:
        connection.execute(text("BEGIN IMMEDIATE" if database.file else "LOCK TABLE rerail_incidents"))
        store = StoreWriter(Database(location), on_lost=lost.append)
        for _ in range(5):
            store.add(incident())
        assert "lock" in await until(lambda: store.problem)
    await until(lambda: not store.waiting)
    store.close()
    assert (len(stored(database)), sum(lost)) == (3, 2)


async def test_two_guards_write_at_once_and_share_their_salts(location, database, guarded, post):
    def engine(request):
        if "请" in request.body["messages"][0]["content"]:
            return Reply("好的。" if "cache_salt" in request.body else CHINESE + salad(3000))
        return Reply(GOOD + LOOP[:2000] if "bad" in request.raw.decode() else GOOD)

    setup = await guarded(engine)
    with ExitStack() as stack:
        starts = [servers.rerail(setup.direct, "--db", location, "--replica", name) for name in "ab"]
        (a, _), (b, _) = await asyncio.gather(*(asyncio.to_thread(stack.enter_context, start) for start in starts))
        await asyncio.gather(*(say("chat", url, prompt) for url in (a, b) for prompt in ["bad", "good"] * 5))
        expected = {(replica, kind): 5 for replica in "ab" for kind in ("", "loop")}
        await until(
            lambda: {k: v.replies for k, v in queries.traffic(database, ALL, "replica", "kind").items()} == expected
        )
        assert len(stored(database)) == 10

        history = [{"role": "user", "content": "请说。"}, {"role": "assistant", "content": "好。"}]
        await say("chat", a, history=history)
        salt = setup.seen[-1].body["cache_salt"]

        async def salted_from_the_start():
            await asyncio.sleep(1.5)
            await post(b, headers={"X-Rerail-Mode": "stop"}, messages=[*history, {"role": "user", "content": "Go."}])
            return "cache_salt" in setup.seen[-1].body

        await until(salted_from_the_start)
        assert setup.seen[-1].body["cache_salt"] == salt


@pytest.mark.real
async def test_the_store_outlives_a_restart_of_postgresql(postgres):
    store, written = StoreWriter(Database(postgres.url)), incident()
    postgres.stop()
    try:
        store.add(written)
        assert "Cannot use postgresql" in await until(lambda: store.problem)
    finally:
        postgres.start()
    await until(lambda: not store.waiting)
    store.close()
    assert stored(Database(postgres.url), queries.Selection(id=written.id)) == [written]


@pytest.mark.parametrize("location", ["mysql://root:secret@db/x", "postgresql://a:secret@b:port/c", "sqlite://"])
def test_an_unusable_url_is_refused_without_its_password(location):
    with pytest.raises(StoreError, match="--db takes") as refusal:
        Database(location)
    assert "secret" not in str(refusal.value)
