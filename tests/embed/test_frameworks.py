"""The recipes of docs/embedding.md for frameworks that take a client."""

import asyncio

import httpx2
import openai
import pytest

import rerail
from testbed.dialects import Reply
from tests.texts import GOOD, LOOP, REST

pytestmark = pytest.mark.real


@pytest.fixture
async def url(guarded):
    return (await guarded(lambda request: Reply(REST if request.prefill else GOOD + LOOP[:3000]))).direct + "/v1"


async def test_langchain(url):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(
        model="m",
        base_url=url,
        api_key="none",
        http_client=rerail.wrap(httpx2.Client()),
        http_async_client=rerail.wrap(httpx2.AsyncClient()),
    )
    assert (await asyncio.to_thread(model.invoke, "Tell me.")).content.endswith(REST)
    assert "".join([chunk.content async for chunk in model.astream("Tell me.")]).endswith(REST)


async def test_pydantic_ai(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    by_http = OpenAIProvider(base_url=url, api_key="none", http_client=rerail.wrap(httpx2.AsyncClient()))
    assert (await Agent(OpenAIChatModel("m", provider=by_http)).run("Tell me.")).output.endswith(REST)
    by_sdk = OpenAIProvider(openai_client=rerail.wrap(openai.AsyncOpenAI(base_url=url, api_key="none")))
    async with Agent(OpenAIChatModel("m", provider=by_sdk)).run_stream("Tell me.") as run:
        assert (await run.get_output()).endswith(REST)
