import json
import signal
from contextlib import AsyncExitStack

import aiohttp
import pytest

from rerail.proxy.server import listening
from testbed.scripted import Scripted
from tests.drivers import DRIVERS, Setup

pytest.register_assert_rewrite("tests.clients")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a run in the background inherits a deaf ear for Ctrl-C


@pytest.fixture(autouse=True)
def scratch_database(monkeypatch, tmp_path):
    monkeypatch.setenv("RERAIL_DB", str(tmp_path / "rerail.db"))


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def driver():
    """What runs the guard. tests/conformance has every one in turn."""
    return "proxy"


@pytest.fixture
def guard_for(stack, driver):
    """Starts a guard for a URL, with the settings given as keywords."""

    async def start(direct, scripted=None, **options):
        setup = Setup(direct, scripted)
        setup.url = await stack.enter_async_context(DRIVERS[driver](setup, options))
        return setup

    return start


@pytest.fixture
def guarded(request, stack, guard_for):
    """Starts a scripted upstream with these replies, and a guard before it."""
    api = request.getfixturevalue("api") if "api" in request.fixturenames else "chat"
    usual_engine = "ollama" if api.startswith("api_") else "vllm"  # vLLM lacks Ollama's routes

    async def start(*replies, posing_as=usual_engine, **options):
        upstream = Scripted(*replies, engine=posing_as)
        return await guard_for(await stack.enter_async_context(listening(upstream.app)), upstream, **options)

    return start


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture
def post(http):
    """A raw request. Gives the status, the headers and the bytes."""

    async def send(url, body=None, path="/v1/chat/completions", headers=None, **fields):
        body = body or {"model": "m", "messages": [{"role": "user", "content": "Tell me."}], "stream": True} | fields
        data = body if isinstance(body, bytes) else json.dumps(body)
        async with http.post(
            url + path, data=data, headers={"Content-Type": "application/json", **(headers or {})}
        ) as r:
            return r.status, r.headers, await r.read()

    return send
