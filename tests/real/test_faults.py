"""Each kind of failure, provoked in a real engine."""

import asyncio
import time

import openai
import pytest

from rerail import detect
from testbed import servers
from tests.clients import say
from tests.real.asking import RETRIED_ENDINGS
from tests.real.test_conformance import GREEDY, RUT, assert_retried, looping

UNCUT = {"temperature": 2, "top_k": 0, "top_p": 1, "min_p": 0}


async def is_busy(http, url):
    async with http.get(f"{url}/slots") as reply:
        return any(slot["is_processing"] for slot in await reply.json())


async def comes_free_within_a_second(http, url):
    deadline = time.monotonic() + 1
    while await is_busy(http, url):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.05)
    return True


@pytest.mark.parametrize("stream", [True, False])
async def test_the_slot_is_free_within_a_second_of_a_cut(llamacpp, guard_for, http, stream):
    setup = await guard_for(llamacpp, mode="stop", cut_early=True)
    reply = asyncio.create_task(say("chat", setup.url, stream=stream, **looping("chat") | {"max_tokens": 1500}))
    was_busy = False
    while not reply.done():
        was_busy |= await is_busy(http, llamacpp)
        await asyncio.wait([reply], timeout=0.2)
    assert was_busy and reply.result().note["action"] == "stopped"
    assert await comes_free_within_a_second(http, llamacpp)


async def test_a_client_that_leaves_frees_the_slot(llamacpp, guard_for, http):
    setup = await guard_for(llamacpp, kinds=["leak"])
    body = {"messages": [*RUT, RUT[0]], "stream": True, "max_tokens": 1500, **GREEDY}
    async with http.post(f"{setup.url}/v1/chat/completions", json=body) as reply:
        await reply.content.readexactly(1000)
        assert await is_busy(http, llamacpp)
        reply.close()
    assert await comes_free_within_a_second(http, llamacpp)


async def test_salad_is_cut(llamacpp, guard_for):
    setup = await guard_for(llamacpp, mode="stop")
    for seed in range(3):  # salad may also meet the end of its turn by chance
        got = await say("chat", setup.url, "Why is the sky blue?", sampling=UNCUT | {"seed": seed}, max_tokens=400)
        if await setup.incidents():
            break
    incident = (await setup.incidents())[0]
    assert (incident.kind, incident.action) == ("garble", "stopped")
    assert len(got.content) <= incident.onset + 400
    assert got.reason == "length" or "nothing good" in got.error


async def test_salad_of_ternary_weights_is_healed_by_the_fallback(llamacpp, guard_for):
    with servers.llamacpp("TQ2_0") as broken:
        setup = await guard_for(broken, fallback=llamacpp, hold="all", keep_sampling=True, sensitivity="high")
        got = await say("chat", setup.url, "What is the capital of France?", sampling=GREEDY, max_tokens=400)
    assert (got.note["action"], got.note["retries"][-1]) == ("healed", "fallback")
    assert not detect(got.content)


@pytest.mark.parametrize("shown", [["--special"], []], ids=["with markers", "markers hidden"])
async def test_a_server_that_runs_past_the_turn(guard_for, shown):
    with servers.llamacpp(*servers.NO_STOP, *shown) as url:
        setup = await guard_for(url)
        asking = {"prompt": "What is the capital of France?", "sampling": GREEDY, "max_tokens": 120}
        direct, guarded = await say("chat", url, **asking), await say("chat", setup.url, **asking)
    assert "user\n" in direct.content or "system\n" in direct.content
    assert (guarded.note["kind"], guarded.reason) == ("runaway", "stop")
    assert "Paris" in guarded.content and not any(mark in guarded.content for mark in ("<|", "user\n", "system\n"))


async def test_a_leaked_token_is_dropped(guard_for):
    with servers.llamacpp("Q8_0", "--special") as url:
        setup = await guard_for(url)
        asking = {"prompt": "What is the capital of France?", "sampling": GREEDY, "max_tokens": 60}
        direct, guarded = await say("chat", url, **asking), await say("chat", setup.url, **asking)
    assert direct.content == guarded.content + "<|im_end|>"
    assert (guarded.note["kind"], guarded.note["action"], guarded.reason) == ("leak", "cleaned", "stop")


@pytest.mark.parametrize(("variant", "advice"), [("Q8_0", "/v1/chat/completions"), ("no-template", "base model")])
async def test_a_bare_prompt_that_loops_is_pointed_to_the_fix(guard_for, variant, advice):
    with servers.llamacpp(variant) as url:
        setup = await guard_for(url)
        prompt = "Rain, rain, go away,\n" * 3
        got = await say("completions", setup.url, prompt, stream=False, sampling=GREEDY, max_tokens=300)
    assert (got.note["action"], got.reason) in RETRIED_ENDINGS and advice in got.note["advice"]
    assert (got.note["retries"][0] == "chat template") == (variant == "Q8_0")


async def test_several_choices_and_logprobs(llamacpp, guard_for):
    setup = await guard_for(llamacpp)
    asking = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5, "temperature": 0}
    async with openai.AsyncOpenAI(base_url=f"{setup.url}/v1", api_key="none") as sdk:
        reply = await sdk.chat.completions.create(n=2, logprobs=True, top_logprobs=2, **asking)
    assert [choice.index for choice in reply.choices] == [0, 1]
    for choice in reply.choices:
        assert "".join(entry.token for entry in choice.logprobs.content) == choice.message.content != ""


async def test_draft_acceptance_is_attached_to_a_loop(guard_for):
    with servers.llamacpp("Q8_0", "--spec-type", "ngram-simple") as url:
        setup = await guard_for(url, mode="stop", sensitivity="low")
        await say("chat", setup.url, **looping("chat"))
    outcome = (await setup.outcomes())[0]
    assert outcome.failure and outcome.draft_acceptance > 0.9


async def test_ollama_continues_through_a_template_that_is_open(ollama, guard_for):
    setup = await guard_for(ollama)
    got = await say("api_chat", setup.url, model="open", extra={"think": False}, **looping("api_chat"))
    assert_retried(got)
    assert got.content.startswith("Rain, rain") and "<|" not in got.content


async def test_a_flood_that_ollama_gives_up_on_is_a_loop(ollama, guard_for):
    setup = await guard_for(ollama, mode="stop")
    asking = {"prompt": "Well:" + " no" * 9, "sampling": GREEDY, "extra": {"raw": True}, "max_tokens": 200}
    assert (await say("api_generate", ollama, **asking)).reason is None
    got = await say("api_generate", setup.url, **asking)
    assert (got.note["kind"], got.reason) == ("loop", "length")


@pytest.mark.parametrize("engine", ["llamacpp", "ollama"])
async def test_the_engine_is_identified(request, guard_for, engine):
    setup = await guard_for(request.getfixturevalue(engine))
    await say("chat", setup.url, max_tokens=1)
    outcome = (await setup.outcomes())[0]
    assert outcome.route.engine.name == engine and outcome.route.engine.version
