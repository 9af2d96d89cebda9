import asyncio
import json
import sys

import pytest

from rerail.guard.wire import CODECS
from rerail.proxy.server import listening
from rerail.tools.doctor.findings import Case, Cause, Strength
from rerail.tools.doctor.repro import script, write_repro
from rerail.tools.trials.server import connect
from testbed.dialects import STREAMS, Reply
from testbed.scripted import Scripted
from tests.texts import GOOD
from tests.tools.scan.logs import LOOPING, user

CHAT = "/v1/chat/completions"
KEY = "plainopensesame"


def asking(*texts):
    return tuple({"messages": [user(text)]} for text in texts)


@pytest.fixture
def reproduce(stack, http, tmp_path):
    """Writes the script for a case, and runs it with no package at hand against each upstream."""

    async def run(case, *upstreams, private=False):
        urls = [await stack.enter_async_context(listening(upstream.app)) for upstream in upstreams]
        cause = Cause("model", Strength.SHOWN, "It fails.", case=case)
        write_repro(tmp_path / "repro.py", [cause], await connect(http, urls[0], key=KEY), private=private)
        statuses = []
        for url in ([], *([url] for url in urls[1:])):
            process = await asyncio.create_subprocess_exec(sys.executable, "-IS", "repro.py", *url, cwd=tmp_path)
            statuses.append(await process.wait())
        return statuses

    return run


async def test_a_failure_that_needs_a_warm_cache(reproduce):
    def stale(seen):
        return Reply(LOOPING if len(faulty.seen) > 1 and faulty.seen[-2].body != seen.body else GOOD)

    faulty, case = Scripted(stale), Case(CHAT, asking("Warm.", "Warm. And?"), LOOPING, "loop")
    assert await reproduce(case, faulty, Scripted(Reply(GOOD)), Scripted(Reply("No.", status=500))) == [1, 0, 2]


async def test_an_aborted_reply_is_not_taken_for_a_sound_one(reproduce):
    upstreams = Scripted(Reply(GOOD, reason="abort")), Scripted(Reply(LOOPING, reason="repetition"))
    assert await reproduce(Case(CHAT, asking("Sing."), LOOPING, "loop"), *upstreams) == [2, 1]


async def test_a_failure_that_needs_overlapping_requests(reproduce):
    answers, all_there = ("the apple", "the river", "the stone"), asyncio.Event()

    def crossing(seen):
        if len(faulty.seen) == len(answers):
            all_there.set()
        return Reply(f"{seen.body['messages'][0]['content']} and the river", gate=all_there)

    faulty, healthy = Scripted(crossing), Scripted(lambda seen: Reply(seen.body["messages"][0]["content"]))
    case = Case(CHAT, asking(*answers), "", "crossed", answers[0], concurrency=3, answers=answers)
    assert await reproduce(case, faulty, healthy) == [1, 0]


async def test_text_stays_data_and_keys_stay_out(reproduce, tmp_path, capfd):
    text = "'''\"\"\"\\\nopen('ran', 'w') # \x1b[2J\u2028 CASE: dict[str, Any] = {}"
    case = Case(CHAT, asking(f"{text} {KEY} hf_{'aB1' * 9}"), LOOPING + text, "loop", private=True)
    assert await reproduce(case, upstream := Scripted(Reply(text + LOOPING)), private=True) == [1]
    assert upstream.seen[0].body["messages"][0]["content"] == f"{text} [masked] [masked]"
    assert (
        not (tmp_path / "ran").exists() and "\x1b" not in (tmp_path / "repro.py").read_text() + capfd.readouterr().out
    )


async def test_private_text_is_replaced_unless_asked_for(reproduce, tmp_path):
    tool = {"type": "function", "function": {"name": "merger", "parameters": {"properties": {"merger": {}}}}}
    body = {"messages": [user("The merger is on. " * 40)], "tools": [tool], "user": "merger", "temperature": 0.3}
    await reproduce(Case(CHAT, (body,), "A merger! " * 50, "loop", private=True), upstream := Scripted(Reply(LOOPING)))
    sent = upstream.seen[0].body
    assert "merger" not in (tmp_path / "repro.py").read_text()
    assert (len(sent["messages"][0]["content"]), sent["temperature"]) == (720, 0.3)


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (Reply(GOOD), ""),
        (Reply(LOOPING), "a loop"),
        (Reply("Hello!<|user|>\nThanks"), "protocol markup"),
        (Reply(GOOD + " хочуду の記的文 खातें 옆нест أساسا"), "garble"),
        (Reply(), "an empty reply"),
    ],
)
def test_the_script_hears_every_api(monkeypatch, reply, fault):
    monkeypatch.setattr(script, "CASE", {"requests": [], "symptom": "garble", "bad_text": "", "must_end": False})
    for path in CODECS:
        body = {
            "model": "m",
            "stream": True,
            "prompt" if path in ("/v1/completions", "/api/generate") else "messages": "",
        }
        raw = b"".join(STREAMS[path]([reply], body)).decode()
        assert script.fault_in({"body": body, "expected_words": []}, raw) == (fault, reply.content)


def test_the_script_hears_a_whole_reply_that_does_not_end(monkeypatch):
    request = {"body": {"stream": False}, "canary": "", "expected_words": []}
    monkeypatch.setattr(script, "CASE", {"requests": [], "symptom": "endless", "bad_text": "", "must_end": True})
    raw = json.dumps({"choices": [{"message": {"content": GOOD}, "finish_reason": "length"}]}, indent=1)
    assert script.fault_in(request, raw) == ("no end", GOOD)
