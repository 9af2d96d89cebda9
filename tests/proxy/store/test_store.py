"""One suite for SQLite and PostgreSQL."""

import asyncio
from contextlib import ExitStack

import msgspec
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from rerail.proxy.store import Database, StoreError, StoreWriter, Totals, queries, schema, writer
from rerail.proxy.store import database as database_module
from testbed import servers
from testbed.dialects import Reply
from testbed.incidents import facets, incident
from tests.clients import say
from tests.texts import CHINESE, GOOD, LOOP, salad
from tests.waiting import until

ALL = queries.Selection()


def stored(database, selection=ALL):
    return queries.incidents(database, selection, None, with_requests=True)


def test_the_migrations_make_the_schema(database):
    with database.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "rerail_version"})
        assert compare_metadata(context, schema.metadata) == []


def test_a_newer_database_is_left_alone(location, database):
    with database.transaction() as connection:
        connection.execute(text("UPDATE rerail_version SET version_num = '999'"))
    with pytest.raises(StoreError, match="newer rerail"):
        stored(Database(location))
    with database.transaction() as connection:
        connection.execute(text("UPDATE rerail_version SET version_num = '1'"))


def test_incidents_come_back_whole_and_newest_first(database):
    old, new = incident(days_ago=2, model="'; DROP TABLE x; --"), incident(kind="garble", after="💥\n%s")
    store = StoreWriter(database, 30)
    store.add(old, '{"prompt": "Hi"}')
    store.add(new)
    store.close()
    assert stored(database) == [new, msgspec.structs.replace(old, request={"prompt": "Hi"})]
    for selection in ({"since": queries.moment("1d")}, {"kind": "garble"}, {"model": "m"}, {"id": new.id[:6]}):
        assert stored(database, queries.Selection(**selection)) == [new]
    assert [found.id for found in stored(database, queries.Selection(model=old.model))] == [old.id]


def test_no_value_blocks_the_store(database):
    store = StoreWriter(database, 30)
    store.add(incident(after="\0\ud800", prompt_tokens=10**30))
    store.count(facets(model="\0"), Totals(1, saved_tokens=10**30))
    store.close()
    assert len(stored(database)) == 1 and queries.traffic(database, ALL, "kind")[("",)].replies == 1


def test_old_rows_and_those_past_the_limits_go(database, monkeypatch):
    monkeypatch.setattr(writer, "MAX_INCIDENTS", 3)
    monkeypatch.setattr(writer, "MAX_REQUESTS", 1)
    monkeypatch.setattr(writer, "_PRUNE_EVERY", 0)
    store = StoreWriter(database, retention_days=7)
    for days in (0, 1, 2, 3, 8):
        store.add(incident(days, onset=days), "{}")
        store.count(facets(days), Totals(1))
    store.close()
    assert [(found.onset, found.request) for found in stored(database)] == [(0, {}), (1, None), (2, None)]
    assert queries.traffic(database, ALL, "kind") == {("",): Totals(4)}


async def test_incidents_wait_for_a_locked_database_and_the_overflow_is_counted(location, database, monkeypatch):
    monkeypatch.setattr(writer, "MAX_WAITING", 3)
    monkeypatch.setattr(database_module, "WAIT", 1)
    lost = []
    with database.transaction() as connection:
        connection.execute(text("BEGIN IMMEDIATE" if database.file else "LOCK TABLE rerail_incidents"))
        store = StoreWriter(Database(location), 30, on_lost=lost.append)
        for _ in range(5):
            store.add(incident())
        assert "lock" in await until(lambda: store.problem)
    await until(lambda: not store.waiting)
    store.close()
    assert (len(stored(database)), sum(lost)) == (3, 2)


async def test_two_guards_write_at_once_and_share_their_salts(location, database, guarded):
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
            return (await say("chat", b, history=history, extra={"ignore_eos": True})).content == "好的。"

        await until(salted_from_the_start)
        assert setup.seen[-1].body["cache_salt"] == salt


@pytest.mark.real
async def test_the_store_outlives_a_restart_of_postgresql(postgres):
    store, written = StoreWriter(Database(postgres.url), 30), incident()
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
