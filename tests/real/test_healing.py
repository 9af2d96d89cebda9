"""`rerail serve URL` cuts and retries the model's own loops on vLLM and SGLang."""

import asyncio

import pytest

from testbed import servers
from tests.clients import say
from tests.real.asking import (
    OPENAI_AND_ANTHROPIC_APIS,
    REFRAIN,
    assert_healed,
    assert_nothing_generates,
    chant,
    metric,
    newest_incident,
    on_each,
)
from tests.waiting import until

SALAD = {"temperature": 2, "top_k": -1, "top_p": 1, "logit_bias": {"2": -100}}  # token 2 would end the turn


async def test_a_loop_is_healed_on_every_api(served, http):
    unguarded, replies = await asyncio.gather(
        chant("chat", served.direct),
        on_each(OPENAI_AND_ANTHROPIC_APIS, lambda api, stream: chant(api, served.url, stream=stream)),
    )
    assert unguarded.reason == "length" and REFRAIN in unguarded.content[-40:]
    for got in replies.values():
        # Other engines' penalties also cover the token that ends a turn, since it is in the prompt. SGLang's do not.
        assert_healed(got, may_just_end=served.engine == "sglang")
        assert got.usage[0] == unguarded.usage[0] and 0 < got.usage[1] <= 150, got
    assert (await newest_incident(http, served.url, "loop"))["engine"] == served.engine


async def test_the_engine_stops_generating_what_was_cut(served, http):
    with servers.rerail(served.direct, "--mode", "stop") as (url, _):
        replies = await asyncio.gather(*(chant(api, url, max_tokens=2000) for api in OPENAI_AND_ANTHROPIC_APIS))
        await assert_nothing_generates(http, served.engine, served.direct)
    for got in replies:
        assert (got.note["kind"], got.note["action"], got.reason) == ("loop", "stopped", "length")
        assert REFRAIN in got.content


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
async def test_the_engine_stops_when_the_client_leaves(served, http, stream):
    running = {"vllm": "vllm:num_requests_running", "sglang": "sglang:num_running_reqs"}[served.engine]
    asking = asyncio.create_task(chant("chat", served.url, stream=stream, max_tokens=2000))
    await until(lambda: metric(http, f"{served.direct}/metrics", running))
    asking.cancel()
    await asyncio.wait([asking])
    await assert_nothing_generates(http, served.engine, served.direct)


async def test_a_loop_that_vllm_ends_itself_is_healed(vllm):
    detection = {"repetition_detection": {"max_pattern_size": 20, "min_pattern_size": 1, "min_count": 3}}
    asking = {"extra": detection, "max_tokens": 50}
    assert (await chant("chat", vllm, **asking)).reason == "repetition"
    with servers.rerail(vllm) as (url, _):
        replies = await on_each(["chat", "completions"], lambda api, stream: chant(api, url, stream=stream, **asking))
    for got in replies.values():
        assert_healed(got)


async def test_garble_is_retried_past_the_prefix_cache(served, http):
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello. " * 3}]
    asking = {"history": history, "sampling": SALAD, "max_tokens": 80}
    for _ in range(6):  # so short a salad is not always confirmed
        note = (await say("chat", served.url, "Why is the sky blue?", **asking)).note
        if note and note["kind"] == "garble":
            break
    assert (await newest_incident(http, served.url, "garble"))["retries"][0] == "prefix cache bypassed"
