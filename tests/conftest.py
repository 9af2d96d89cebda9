import signal
from contextlib import AsyncExitStack
from dataclasses import dataclass

import aiohttp
import pytest

from rerail.proxy.app import Proxy
from rerail.proxy.server import listening
from rerail.proxy.settings import load
from testbed.scripted import Scripted
from tests.waiting import until

pytest.register_assert_rewrite("tests.clients")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a run in the background inherits a deaf ear for Ctrl-C


@dataclass
class Setup:
    url: str  # of the guard
    direct: str  # of its upstream
    upstream: Scripted | None
    proxy: Proxy
    reported: list

    async def outcomes(self):
        """Of every reply so far. The guard reports on one after its client has it."""
        await until(lambda: not self.proxy.in_flight)
        await self.proxy.reported()
        return self.reported

    async def incidents(self):
        return [incident for outcome in await self.outcomes() for incident in outcome.incidents]

    @property
    def seen(self):
        return self.upstream.seen


@pytest.fixture(autouse=True)
def scratch_database(monkeypatch, tmp_path):
    monkeypatch.setenv("RERAIL_DB", str(tmp_path / "rerail.db"))


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def guard_for(stack):
    """Starts a guard for a URL, with the settings given as keywords."""

    async def start(direct, scripted=None, **options):
        outcomes = []
        proxy = Proxy(load(None, {"upstream": direct, **options}), outcomes.append)
        return Setup(await stack.enter_async_context(listening(proxy.app)), direct, scripted, proxy, outcomes)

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
