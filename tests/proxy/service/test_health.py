import asyncio
import re
import sys

import pytest

from rerail.guard.budget import RetryBudget
from rerail.proxy.service.health import CANARIES
from testbed.dialects import Reply
from tests.clients import say
from tests.proxy.service.conftest import KeyCheck
from tests.texts import GOOD, LOOP
from tests.waiting import until


def canaries(guard):
    return [request for request in guard.upstream.seen if any(q.encode() in request.raw for q in CANARIES)]


async def has_status(guard, status):
    return (await guard.get("ready"))[0] == status


async def fail_three_conversations(guard, model="m"):
    for prompt in ("One.", "Another.", "A third."):
        await say("chat", guard.url, prompt, model=model)


async def test_a_server_that_stays_broken_is_not_ready_until_it_recovers(served, tmp_path):
    replies, runs = [Reply("!" * 3000, split=lambda text: re.findall(".{100}", text))], tmp_path / "runs"
    command = f'"{sys.executable}" -c "import sys; open(sys.argv[1], \'a\').write(\'x\')" "{runs}"'
    guard = await served(lambda request: replies[-1], mode="stop", on_sick=command)
    for _ in range(5):
        await say("chat", guard.url, "The same conversation.")
    assert await has_status(guard, 200) and not canaries(guard)
    await asyncio.gather(*(say("chat", guard.url, prompt) for prompt in ("Another.", "A third.")))
    await until(lambda: has_status(guard, 503))
    assert await guard.metric("upstream_sick") == 1 and (await guard.get("health"))[0] == 200
    await until(lambda: len(canaries(guard)) > 3 * len(CANARIES) and runs.exists() and runs.read_text())
    assert not any("Authorization" in canary.headers for canary in canaries(guard))

    replies.append(Reply("Loading.", status=503))
    sent = len(canaries(guard))
    await until(lambda: len(canaries(guard)) > sent + 4)
    assert await has_status(guard, 503)
    replies.append(Reply("Paris."))
    await until(lambda: has_status(guard, 200))
    assert runs.read_text() == "x"


async def test_bad_prompts_do_not_make_a_server_sick(served):
    guard = await served(lambda request: Reply(GOOD + LOOP if b"bad" in request.raw else "Fine."), mode="stop")
    for number in range(7):
        await say("chat", guard.url, f"A bad prompt, number {number}.")
        assert await has_status(guard, 200)
    await until(lambda: len(canaries(guard)) == 2)
    assert await has_status(guard, 200)


async def test_the_canary_never_takes_a_clients_key(served, caplog):
    guard = await served(Reply(GOOD + LOOP), mode="stop", key_check=KeyCheck())
    await fail_three_conversations(guard)
    await until(lambda: "RERAIL_API_KEY" in caplog.text)
    assert len(guard.upstream.seen) == 3 and await has_status(guard, 200)


async def test_readiness_returns_when_the_operators_key_is_revoked(served):
    check = KeyCheck(("client-key", "operator-key"))
    guard = await served(Reply(GOOD + LOOP), mode="stop", key_check=check, api_key="operator-key")
    await fail_three_conversations(guard)
    await until(lambda: has_status(guard, 503))
    assert {canary.headers["Authorization"] for canary in canaries(guard)} == {"Bearer operator-key"}
    check.keys = ("client-key",)
    await until(lambda: has_status(guard, 200))


async def test_a_server_is_sick_only_while_all_of_its_models_are(served, caplog):
    broken = {"m"}
    guard = await served(lambda request: Reply(LOOP if request.body["model"] in broken else "Fine."), mode="stop")
    guard.upstream.pages["/v1/models"]["data"].append({"id": "other"})
    await fail_three_conversations(guard)
    await until(lambda: "'m' fails simple questions" in caplog.text)
    assert await has_status(guard, 200)
    broken.add("other")
    await fail_three_conversations(guard)
    await until(lambda: has_status(guard, 503))
    broken.remove("other")
    await until(lambda: has_status(guard, 200))


@pytest.mark.parametrize(
    ("reply", "sick"),
    [
        (Reply(""), True),
        (Reply("", reason="length"), True),
        (Reply("", reasoning=LOOP, reason="length"), True),
        (Reply("G" * 31, dies="eof"), True),
        (Reply("Pa", dies="Failed to parse \ufffd"), True),
        (Reply("", reasoning=GOOD, reason="length"), False),
        (Reply("Paris.<|user|>And Spain?"), False),
        (Reply("Par", dies="Out of memory."), False),
        (Reply("No chat template.", status=400), False),
    ],
)
async def test_what_counts_as_a_failed_canary(served, reply, sick):
    guard = await served(*[Reply(GOOD + LOOP)] * 3, reply, mode="stop")
    await fail_three_conversations(guard)
    if sick:
        await until(lambda: has_status(guard, 503))
    else:
        await until(lambda: canaries(guard))
        await asyncio.sleep(0.2)
        assert await has_status(guard, 200) and all(CANARIES[0].encode() in c.raw for c in canaries(guard))


async def test_an_upstream_that_is_down_is_not_ready(served, unused_tcp_port):
    guard = await served(upstream=f"http://127.0.0.1:{unused_tcp_port}")
    assert await guard.get("ready") == (503, {"status": "unreachable"})


def test_retries_stay_within_their_share():
    budget, retries = RetryBudget(0.25), 0
    for _ in range(30_000):
        budget.earn(1, now=0)
        retries += budget.spend() + budget.spend()
    assert 0.25 <= retries / (retries + 30_000) < 0.252


async def test_a_reply_that_is_denied_a_retry_is_stopped(served):
    guard = await served(Reply(GOOD + LOOP), retry_share=0)
    got = await say("chat", guard.url)
    assert (got.reason, len(guard.upstream.seen)) == ("length", 1)
    await guard.incidents()
    assert await guard.metric("retries_refused_total") == 1
