"""The wrapper and the middleware heal the model's own loops on vLLM."""

import asyncio
from pathlib import Path

import anthropic
import openai
import pytest

import rerail
from testbed import servers
from tests.real.asking import (
    CHANT,
    GREEDY,
    OPENAI_AND_ANTHROPIC_APIS,
    assert_healed,
    assert_nothing_generates,
    assert_the_chant_goes_on,
    chant,
    metric,
    on_each,
)

ASKING = {"model": "m", "messages": [{"role": "user", "content": CHANT}], "max_tokens": 150, "extra_body": GREEDY}


async def test_the_wrapper_heals_loops(vllm, http):
    incidents = []

    def wrapped(kind, url):
        return rerail.wrap(kind(base_url=url, api_key="none"), on_incident=incidents.append)

    def openai_streamed():
        with wrapped(openai.OpenAI, f"{vllm}/v1") as sdk:
            chunks = sdk.chat.completions.create(stream=True, **ASKING)
            return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)

    async def openai_whole():
        async with wrapped(openai.AsyncOpenAI, f"{vllm}/v1") as sdk:
            return (await sdk.chat.completions.create(**ASKING)).choices[0].message.content

    async def anthropic_streamed():
        async with wrapped(anthropic.AsyncAnthropic, vllm) as sdk, sdk.messages.stream(**ASKING) as stream:
            return await stream.get_final_text()

    def anthropic_whole():
        with wrapped(anthropic.Anthropic, vllm) as sdk:
            return sdk.messages.create(**ASKING).content[0].text

    in_threads = map(asyncio.to_thread, (openai_streamed, anthropic_whole))
    for text in await asyncio.gather(*in_threads, openai_whole(), anthropic_streamed()):
        assert_the_chant_goes_on(text)
    await assert_nothing_generates(http, "vllm", vllm)
    assert [(incident.kind, bool(incident.retries)) for incident in incidents] == [("loop", True)] * 4


@pytest.fixture(scope="module")
def engine_log(tmp_path_factory):
    return tmp_path_factory.mktemp("vllm") / "log"


@pytest.fixture(scope="module")
def with_middleware(engine_log):
    """vLLM's environment has none of rerail's dependencies installed for it. The key is the one that `say` sends."""
    flags = ("--served-model-name", "m", "--chat-template", Path(__file__).with_name("think.jinja"))
    flags += ("--middleware", "rerail.Middleware", "--api-key", "client-key")
    with servers.vllm(*flags, env={"PYTHONPATH": str(Path(rerail.__file__).parents[1])}, log_path=engine_log) as url:
        yield url


async def test_the_middleware_heals_loops_behind_a_key_and_reports_them(with_middleware, engine_log, http):
    url = with_middleware
    replies = await on_each(OPENAI_AND_ANTHROPIC_APIS, lambda api, stream: chant(api, url, stream=stream))
    for got in replies.values():
        assert_healed(got)
    await assert_nothing_generates(http, "vllm", url)
    assert await metric(http, f"{url}/metrics", "rerail_incidents_total", kind="loop") == len(replies)
    assert await metric(http, f"{url}/metrics", "rerail_errors_total") == 0
    assert engine_log.read_text().count("loop in content of m") == len(replies)


async def test_the_middleware_does_not_open_a_way_past_the_key(with_middleware):
    async with openai.AsyncOpenAI(base_url=f"{with_middleware}/v1", api_key="wrong") as sdk:
        with pytest.raises(openai.AuthenticationError):
            await sdk.chat.completions.create(**ASKING)
