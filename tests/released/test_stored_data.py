"""Files that version 0.1.0 wrote open whole. `data/make.py` made them."""

import asyncio
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rerail.cli import app
from rerail.proxy.server import listening
from testbed import servers
from testbed.dialects import Reply
from testbed.scripted import Scripted
from tests.texts import GOOD

TABLES = ("rerail_incidents", "rerail_requests", "rerail_traffic")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "data", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def report(command):
    result = CliRunner().invoke(app, [*command.split(), "--format", "json"])
    assert result.stdout, result.output or result.exception
    return json.loads(result.stdout)


def rows(path="rerail.db"):
    with closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        return {table: [*map(dict, database.execute(f"SELECT * FROM {table}"))] for table in TABLES}


def columns(path):
    query = 'SELECT t.name, c.name, c.type, c."notnull", c.pk FROM sqlite_master t, pragma_table_info(t.name) c'
    with closing(sqlite3.connect(path)) as database:
        return set(database.execute(f"{query} WHERE t.name IN {(*TABLES, 'rerail_salts', 'rerail_settings')}"))


def test_a_database_gives_the_export_that_it_gave_then():
    exported = json.loads(Path("incidents.json").read_bytes())["incidents"]
    assert [incident["kind"] for incident in exported if incident["request"]] == ["garble", "loop"]
    for then, now in zip(exported, report("incidents --db rerail.db")["incidents"], strict=True):
        assert then.items() <= now.items()


async def test_a_guard_without_a_retention_keeps_every_old_row(guarded):
    with closing(sqlite3.connect("rerail.db")) as database, database:
        database.execute("UPDATE rerail_traffic SET slot = slot - 100 * 86400")
        for table in ("rerail_incidents", "rerail_requests"):
            database.execute(f"UPDATE {table} SET time = time - 100 * 86400")
    before, setup = rows(), await guarded(Reply(GOOD))

    def start_and_stop(database):
        with servers.rerail(setup.direct, "--db", database):
            pass

    await asyncio.gather(*(asyncio.to_thread(start_and_stop, database) for database in ("rerail.db", "new.db")))
    for table, after in rows().items():
        assert after and all(old.items() <= new.items() for old, new in zip(before[table], after, strict=True))
    assert columns("rerail.db") == columns("new.db")


def test_an_export_can_be_scanned():
    scanned = report("scan incidents.json")
    assert (scanned["replies"], sorted(failure["kind"] for failure in scanned["findings"])) == (2, ["garble", "loop"])


def test_a_saved_run_is_an_arm():
    (arm,) = report("compare run.jsonl")["arms"]
    assert (arm["failures"], arm["replies"]) == (3, 10)


async def test_an_unfinished_run_goes_on(stack, tmp_path):
    upstream = Scripted(Reply(GOOD))
    url = await stack.enter_async_context(listening(upstream.app))
    saved = tmp_path / "run.jsonl"
    lines = saved.read_text("utf-8").replace("127.0.0.1:8765", url.removeprefix("http://")).splitlines(keepends=True)
    saved.write_text("".join(lines[:-2]), "utf-8")
    (arm,) = (await asyncio.to_thread(report, f"compare {url} --suite chat --samples 10 --save run.jsonl"))["arms"]
    assert (arm["failures"], arm["replies"], len(upstream.seen)) == (3, 10, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="moves the state folder with an XDG variable")
async def test_a_search_by_restarts_goes_on(stack, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    shutil.copytree("restarts", "state/rerail/restarts")
    launch = "state/rerail/restarts/ac02e32d56-1f.sh"
    url = await stack.enter_async_context(listening(Scripted(Reply("Hello!")).app))
    found = json.dumps(await asyncio.to_thread(report, f"doctor {url} --launch {launch}"))
    assert "8 of 23 failed, as first launched" in found and "0 of 23 failed, restarted without KV quant" in found


@pytest.mark.lab
def test_a_sweep_takes_its_results_from_the_journal():
    from tests.lab.conftest import tiny

    tiny("llama", Path("tiny"))
    journal = Path("sweep.jsonl").read_bytes()
    grid = "--model tiny --fault kv-quantization:prefix=4,recent=4 --samples 2 --max-tokens 12"
    cells = report(f"lab sweep prompts.txt {grid} --journal sweep.jsonl")["cells"]
    assert [cell["kl"]["value"] for cell in cells] == pytest.approx([0, (10.828619 + 7.519739) / 24])
    assert Path("sweep.jsonl").read_bytes() == journal
