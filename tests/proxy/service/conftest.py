from dataclasses import dataclass

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from rerail.proxy.server import listening
from rerail.proxy.service.service import Service
from rerail.proxy.service.shared import Shared
from rerail.proxy.settings import load
from testbed.scripted import Scripted
from tests.waiting import until


@dataclass
class Served:
    url: str
    http: aiohttp.ClientSession
    upstream: Scripted
    service: Service | None = None

    async def get(self, path, **options):
        async with self.http.get(f"{self.url}/rerail/{path}", **options) as reply:
            return reply.status, await (reply.json() if reply.content_type == "application/json" else reply.text())

    async def incidents(self, count=1):
        async def enough():
            found = (await self.get("api/incidents"))[1]["incidents"]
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
    monkeypatch.setattr("rerail.proxy.service.sickness.EVERY", 0.02)

    async def start(*replies, **options):
        upstream = Scripted(*replies)
        upstream.pages["/version"] = {"version": "0.35.0"}
        direct = await stack.enter_async_context(listening(upstream.app))
        service = Service(load(None, {"upstream": direct, "db": str(tmp_path / "rerail.db"), **options}), Shared())
        return Served(await stack.enter_async_context(listening(service.app)), http, upstream, service)

    return start
