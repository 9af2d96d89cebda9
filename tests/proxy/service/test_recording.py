import asyncio
import json
import logging

import pytest
from sqlalchemy import event
from typer.testing import CliRunner

from rerail.cli import app
from rerail.proxy.service.logs import JsonLines
from rerail.proxy.store import queries
from testbed.dialects import PROMPT_TOKENS, Reply
from tests.clients import say
from tests.texts import CYCLE, GOOD, LOOP, REST
from tests.waiting import until


def loops_once(request):
    return Reply(REST if request.prefill else GOOD + LOOP)


def incidents(*arguments):
    return CliRunner().invoke(app, ["incidents", *arguments], env={"COLUMNS": "200"})


async def test_strays_can_be_listed_by_their_kind(served):
    guard = await served(Reply(GOOD.replace("harbour", "har港bour")), kinds=["stray"])
    await say("chat", guard.url)
    (incident,) = await guard.incidents()
    listed = incidents("--db", guard.service.database.location, "--kind", "stray")
    assert listed.exit_code == 1 and incident["id"][:8] in listed.output


async def test_an_incident_has_its_facets_and_traffic_its_denominator(served):
    guard = await served(Reply(GOOD), loops_once, replica="gpu-3")
    await say("chat", guard.url)
    got = await say("chat", guard.url, "A private prompt.")
    (incident,) = await guard.incidents()
    expected = {
        "kind": "loop",
        "channel": "content",
        "action": "healed",
        "retries": ["repetition penalty"],
        "model": "m",
        "replica": "gpu-3",
        "engine": "vllm",
        "engine_version": "0.35.0",
        "request_id": "chatcmpl-scripted",
        "concurrent": 1,
        "discarded_tokens": got.note["discarded_tokens"],
    }
    assert expected.items() <= incident.items() and CYCLE in incident["after"]
    assert 0 < incident["prompt_tokens"] < PROMPT_TOKENS  # the retry's count, less its prefill
    assert "private" not in str(await guard.get(f"api/incidents/{incident['id']}"))
    counted = queries.traffic(guard.service.database, queries.Selection(), "kind", "context", "load")
    assert {key: totals.replies for key, totals in counted.items()} == {("", "0–2K", "1"): 1, ("loop", "0–2K", "1"): 1}
    assert await guard.metric("replies_total", model="m") == 2
    assert await guard.metric("incidents_total", kind="loop", action="healed") == 1
    assert 19_000 < await guard.metric("saved_tokens_total") < 20_000


async def test_a_recorded_request_has_no_keys(served, tmp_path, caplog):
    guard = await served(loops_once, record=True)
    prompt = "Mine is client-key, and the other is sk-abcdefghijklmnopqrstuvwx."
    await say("messages", guard.url, prompt, extra={"mcp_servers": [{"authorization_token": "hunter22"}]})
    (incident,) = await guard.incidents()
    request = (await guard.get(f"api/incidents/{incident['id']}"))[1]["request"]
    assert request["messages"][0]["content"] == "Mine is [masked], and the other is [masked]."
    assert request["max_tokens"] == 20_000
    everything = b"".join(path.read_bytes() for path in tmp_path.iterdir()) + caplog.text.encode()
    assert not any(key in everything for key in (b"client-key", b"hunter22", b"sk-abcdef"))


@pytest.mark.parametrize(("record", "advice"), [(True, "--model m --request incident-"), (False, "serve --record")])
async def test_an_incident_shows_the_way_to_the_doctor(served, record, advice):
    guard = await served(loops_once, record=record)
    await say("chat", guard.url)
    (incident,) = await guard.incidents()
    assert advice in incidents(incident["id"]).stdout


async def test_an_incident_is_one_line_of_the_log(served, caplog):
    guard = await served(loops_once)
    await say("chat", guard.url, model="m\x1b[2J\nforged")
    await guard.incidents()
    (record,) = (record for record in caplog.records if record.levelno == logging.WARNING)
    assert record.getMessage().isprintable() and "healed loop in content" in record.getMessage()
    assert json.loads(JsonLines().format(record))["retries"] == ["repetition penalty"]


async def test_the_command_lists_shows_and_exports(served, tmp_path):
    assert (incidents().exit_code, incidents("--since", "yesterday").exit_code) == (2, 2)
    guard = await served(loops_once, record=True)
    await guard.get("api/incidents")
    assert incidents().exit_code == 0
    await asyncio.gather(say("chat", guard.url, model="one"), say("chat", guard.url, model="two"))
    newest, _ = await guard.incidents(2)
    listed = incidents("--limit", "1")
    assert listed.exit_code == 1 and newest["id"][:8] in listed.stdout and "There are more" in listed.stdout
    assert "repetition penalty" in incidents(newest["id"][:8]).stdout
    assert "No incident has" in incidents("zzz").stderr
    incidents("--model", "two", "--since", "1h", "--output", str(tmp_path / "out.json"))
    (exported,) = json.loads((tmp_path / "out.json").read_bytes())["incidents"]
    assert (exported["rerail_incident"], exported["request"]["model"]) == (1, "two")


@pytest.mark.parametrize("fault", ["not a database", "no such folder", "full", "down"])
async def test_a_broken_database_loses_no_reply(served, tmp_path, unused_tcp_port, fault):
    path = tmp_path / "broken.db"
    if fault != "full":
        path.write_text("These are not pages. " * 100)
    if fault == "down":
        pytest.importorskip("psycopg")
    places = {"no such folder": path / "db", "down": f"postgresql://me:secret@127.0.0.1:{unused_tcp_port}/db"}
    guard = await served(loops_once, db=str(places.get(fault, path)), record=True)
    if fault == "full":
        await guard.get("api/incidents")
        engine = guard.service.database._engine
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("PRAGMA max_page_count = 1"))
    got = await say("chat", guard.url, "ferry " * 10_000)
    assert (got.reason, got.note["action"]) == ("stop", "healed")
    await until(lambda: guard.metric("incidents_unstored"))
    problem = await until(lambda: guard.service.store.problem)
    assert "secret" not in problem and ("full" in problem) == (fault == "full")
    assert await guard.metric("incidents_unstored") == 1 and await guard.metric("errors_total") >= 1
    assert (await guard.get("ready"))[0] == 200


@pytest.mark.parametrize("path", ["?range=1y", "api/incidents?limit=0", "api/incidents?since=soon"])
async def test_a_bad_query_is_explained(served, path):
    status, text = await (await served()).get(path)
    assert status == 400 and ("must be" in text or "give a span" in text)
