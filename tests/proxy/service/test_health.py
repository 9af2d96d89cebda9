import asyncio
import json
import re
import sys
from subprocess import PIPE

import pytest

from rerail.guard.budget import RetryBudget
from rerail.guard.wire.request import CHAT
from rerail.proxy.server import listening
from rerail.proxy.service.health import CANARIES
from testbed import install
from testbed.dialects import Reply
from testbed.scripted import Scripted
from tests.clients import say
from tests.proxy.service.conftest import KeyCheck
from tests.texts import CYCLE, GOOD, REST
from tests.waiting import until

LOOP = CYCLE * 25  # a canary is read to its end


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


async def sick_guard(served, *, broken=None, **options):
    """A guard whose model "m" is sick. `broken[-1]` is what that model says."""
    broken = broken or [Reply(LOOP)]
    guard = await served(lambda request: broken[-1] if request.body["model"] == "m" else Reply("Fine."), **options)
    guard.upstream.pages["/v1/models"]["data"].append({"id": "other"})
    for prompt in ("One.", "Another.", "A third."):
        body = {"model": "m", "messages": [{"role": "user", "content": prompt}]}
        async with guard.http.post(guard.url + CHAT, json=body, headers={"X-Rerail-Mode": "observe"}) as reply:
            await reply.read()
    await until(lambda: guard.service.shared.sick_models == ["m"])
    return guard


async def test_a_sick_model_is_refused_with_503_until_it_is_well(served, post):
    broken = [Reply(LOOP)]
    guard = await sick_guard(served, broken=broken)
    for path, stream in ((CHAT, False), (CHAT, True), ("/v1/messages", False)):
        status, headers, body = await post(guard.url, path=path, stream=stream, max_tokens=99)
        assert (status, headers["Retry-After"]) == (503, "5") and b"another replica" in body
        assert "X-Should-Retry" not in headers
    assert not any(b"Tell me." in request.raw for request in guard.upstream.seen)
    assert (await post(guard.url, model="other"))[0] == 200
    for mode in ("observe", "off"):
        assert (await post(guard.url, headers={"X-Rerail-Mode": mode}))[0] == 200
    assert "m is sick" in (await guard.get(""))[1]
    broken.append(Reply("Paris."))
    await until(lambda: not guard.service.shared.sick_models)
    assert (await post(guard.url))[0] == 200


@pytest.mark.parametrize("status", [401, 500])
async def test_nobody_is_refused_once_the_canary_cannot_run(served, post, status):
    broken = [Reply(LOOP)]
    guard = await sick_guard(served, broken=broken)
    broken.append(Reply("No.", status=status))
    await until(lambda: not guard.service.shared.sick_models)
    assert (await post(guard.url))[0] == status


async def test_a_sick_models_requests_go_to_the_fallback_while_that_answers(served, stack, post):
    fallback = Scripted(Reply(REST), Reply("Down.", status=500))
    guard = await sick_guard(served, fallback=await stack.enter_async_context(listening(fallback.app)), hold="all")
    status, _, body = await post(guard.url, stream=False)
    assert status == 200 and REST.encode() in body
    for stream in (False, True):
        status, headers, _ = await post(guard.url, stream=stream)
        assert (status, headers["Retry-After"]) == (503, "5")
    assert sum(b"Tell me." in request.raw for request in guard.upstream.seen) == 3  # and no retry


async def test_a_base_model_that_fails_the_canaries_still_serves_raw_prompts(served, post):
    broken = [Reply(LOOP)]
    guard = await sick_guard(served, broken=broken)
    guard.upstream.replies = [lambda request: Reply(GOOD) if "prompt" in request.body else broken[-1]]
    assert (await post(guard.url, {"model": "m", "prompt": "Once"}, "/v1/completions"))[0] == 200


async def test_the_log_says_once_that_the_upstream_is_down_and_that_it_is_back(served, post, unused_tcp_port, caplog):
    url = f"http://127.0.0.1:{unused_tcp_port}"
    guard = await served(upstream=url)
    assert [(await post(guard.url))[0] for _ in range(3)] == [502] * 3
    await until(lambda: caplog.messages)
    async with listening(Scripted().app, unused_tcp_port):
        await until(lambda: len(caplog.messages) > 1)
    assert caplog.messages == [f"The upstream at {url} is down.", f"The upstream at {url} is back."]


ROUTER = """
import asyncio, json, random, sys, litellm

litellm.telemetry = False
random.seed(0)
replicas = [{"model_name": "m", "litellm_params": {"model": "hosted_vllm/m", "api_base": url}} for url in sys.argv[1:]]

async def ask(stream):
    router = litellm.Router(replicas)  # a new one, which does not yet avoid a replica
    reply = await router.acompletion("m", [{"role": "user", "content": "Tell me."}], stream=stream)
    if not stream:
        return reply.choices[0].message.content
    return "".join([chunk.choices[0].delta.content or "" async for chunk in reply])

async def main():
    print(json.dumps([await ask(stream) for stream in (False, True) * 6]))

asyncio.run(main())
"""


@pytest.mark.real
async def test_litellm_moves_on_to_the_replica_that_is_well(served):
    python = await asyncio.to_thread(install.litellm)
    sick, well = await sick_guard(served), await served(Reply(GOOD))
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False", "DO_NOT_TRACK": "1"}
    urls = (f"{guard.url}/v1" for guard in (sick, well))
    gateway = await asyncio.create_subprocess_exec(python, "-c", ROUTER, *urls, env=offline, stdout=PIPE)
    assert json.loads((await gateway.communicate())[0].splitlines()[-1]) == [GOOD] * 12
    assert await sick.metric("upstream_errors_total", reason="refused while sick") >= 2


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
