"""One worker: the proxy, with all that watches and records it."""

import asyncio
import logging
from collections.abc import AsyncIterator

from aiohttp import web

from rerail.proxy.app import Proxy
from rerail.proxy.outcome import Outcome
from rerail.proxy.service.metrics import Metrics
from rerail.proxy.service.pages import Pages
from rerail.proxy.service.recorder import Recorder
from rerail.proxy.service.shared import Shared
from rerail.proxy.service.sickness import Sickness
from rerail.proxy.settings import Settings
from rerail.proxy.store import Database, StoreWriter

log = logging.getLogger("rerail")


class Service:
    store: StoreWriter
    _recorder: Recorder
    _sickness: Sickness

    def __init__(self, settings: Settings, shared: Shared) -> None:
        self.settings, self.shared = settings, shared
        self.database = Database(settings.db)
        self.metrics = Metrics()
        self.proxy = Proxy(settings, self._report, shared.total_in_flight)
        self.app = self.proxy.app
        self.app.add_routes(Pages(self).routes())
        self.app.cleanup_ctx.append(self._running)

    async def _running(self, app: web.Application) -> AsyncIterator[None]:
        settings, upstream, loop = self.settings, self.proxy.upstream, asyncio.get_running_loop()
        log.addHandler(self.metrics)
        self.store = StoreWriter(
            self.database,
            settings.retention,
            on_lost=self.metrics.lost.inc,
            on_salt=lambda conversation, salt: loop.call_soon_threadsafe(upstream.salts.learn, conversation, salt),
        )
        upstream.salts.on_new = self.store.share_salt
        self._recorder = Recorder(settings, self.store, self.metrics)
        self._sickness = Sickness(self.shared, settings.on_sick, self.proxy.own_client)
        tasks = [asyncio.create_task(self._sickness.watch()), asyncio.create_task(self._keep_gauges())]
        yield
        for task in tasks:
            task.cancel()
        await self.proxy.reported()
        await asyncio.to_thread(self.store.close)
        log.removeHandler(self.metrics)

    async def _report(self, outcome: Outcome) -> None:
        self._sickness.note(outcome)
        if outcome.incidents and self.settings.record:  # masking a long request would hold up every stream
            await asyncio.to_thread(self._recorder.record, outcome)
        else:
            self._recorder.record(outcome)

    async def state(self) -> str:
        """`ready`, `sick` or `unreachable`."""
        if self.shared.sick:
            return "sick"
        return "ready" if await self.proxy.upstream.is_up(self.proxy.own_client) else "unreachable"

    def update_gauges(self) -> None:
        self.metrics.in_flight.set(self.proxy.in_flight)
        self.metrics.unstored.set(self.store.waiting)
        self.metrics.sick.set(self.shared.sick)
        self.metrics.acceptance.set(self.proxy.upstream.drafts.baseline or 0)

    async def _keep_gauges(self) -> None:
        """A scrape reaches only one of several workers."""
        while True:
            self.update_gauges()
            await asyncio.sleep(1)
