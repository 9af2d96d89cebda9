from collections.abc import Callable
from dataclasses import dataclass

import aiohttp
import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from rerail.proxy.server import listening
from rerail.proxy.service.service import Service
from rerail.proxy.service.shared import Shared
from rerail.proxy.settings import load
from testbed.scripted import Scripted
from tests.waiting import until


@dataclass
class KeyCheck:
    """Refuses those requests to the upstream that `covers` picks, unless they have one of the keys."""

    keys: tuple = ("client-key",)
    covers: Callable = lambda request: True
    status: int = 401

    @web.middleware
    async def middleware(self, request, handler):
        if self.covers(request) and request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.keys:
            return web.json_response({"error": {"message": "Bad key."}}, status=self.status)
        return await handler(request)


@dataclass
class Served:
    url: str
    http: aiohttp.ClientSession
    upstream: Scripted
    service: Service | None = None

    async def get(self, path, **options):
        async with self.http.get(f"{self.url}/rerail/{path}", **options) as reply:
            return reply.status, await (reply.json() if reply.content_type == "application/json" else reply.text())

    @property
    def token(self):
        """The query of the address in the banner."""
        return {"token": self.service.shared.token} if self.service else {}

    async def incidents(self, count=1):
        async def enough():
            found = (await self.get("api/incidents", params=self.token))[1]["incidents"]
            return len(found) >= count and found

        return await until(enough)

    async def metric(self, name, **labels):
        families = text_string_to_metric_families((await self.get("metrics"))[1])
        samples = (sample for family in families for sample in family.samples if sample.name == f"rerail_{name}")
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@pytest.fixture
def served(stack, http, tmp_path, monkeypatch):
    """The whole service, in this process, before a scripted upstream."""
    monkeypatch.setattr("rerail.proxy.store.writer.EVERY", 0.02)
    monkeypatch.setattr("rerail.proxy.store.writer._MARKS_EVERY", 0.05)
    monkeypatch.setattr("rerail.proxy.service.health.EVERY", 0.02)

    async def start(*replies, key_check=None, **options):
        upstream = Scripted(*replies)
        upstream.pages["/version"] = {"version": "0.35.0"}
        if key_check:
            upstream.app.middlewares.append(key_check.middleware)
        direct = await stack.enter_async_context(listening(upstream.app))
        service = Service(load(None, {"upstream": direct, "db": str(tmp_path / "rerail.db"), **options}), Shared())
        return Served(await stack.enter_async_context(listening(service.app)), http, upstream, service)

    return start
