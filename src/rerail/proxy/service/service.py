"""One worker: the proxy, with all that watches and records it."""

import asyncio
import logging
from collections.abc import AsyncIterator

from aiohttp import web

from rerail.guard.healing.failure import SYMPTOMS
from rerail.guard.healing.false_alarms import FalseAlarm
from rerail.guard.outcome import Outcome
from rerail.proxy.app import Proxy, Unjudged
from rerail.proxy.client import base_url
from rerail.proxy.dashboard import Status
from rerail.proxy.service.access import Access
from rerail.proxy.service.health import HealthCheck
from rerail.proxy.service.metrics import Metrics
from rerail.proxy.service.pages import Pages
from rerail.proxy.service.recorder import Recorder
from rerail.proxy.service.shared import Shared
from rerail.proxy.settings import Settings
from rerail.proxy.store import Database, StoreWriter

_OUTAGE_EVERY, _IDENTIFY_EVERY = 1, 60  # seconds

log = logging.getLogger("rerail")


class Service:
    def __init__(self, settings: Settings, shared: Shared) -> None:
        self.settings, self.shared = settings, shared
        self.database = Database(settings.db)
        self.metrics = Metrics()
        self.proxy = Proxy(settings, self._report, self._report_unjudged, shared.total_in_flight)
        self.proxy.guard.is_sick = lambda model: model in shared.sick_models
        self._url = str(base_url(settings.upstream))
        self._erred, self._replied = asyncio.Event(), asyncio.Event()
        self.app = self.proxy.app
        self._access = Access(settings, shared, lambda: self.proxy.client(None))
        self.app.add_routes(Pages(self.database, self._access, self._status, self._metrics_page).routes())
        self.app.cleanup_ctx.append(self._running)

    async def _running(self, app: web.Application) -> AsyncIterator[None]:
        settings, upstream, loop = self.settings, self.proxy.upstream, asyncio.get_running_loop()
        log.addFilter(self.metrics.count_error)
        self.store = StoreWriter(
            self.database,
            settings.retention,
            on_lost=self.metrics.lost.inc,
            on_salt=lambda conversation, salt: loop.call_soon_threadsafe(upstream.salts.learn, conversation, salt),
            on_marks=self._let_pass,
        )
        upstream.salts.on_new = self.store.share_salt
        self._recorder = Recorder(settings, self.store, self.metrics)
        self._health = HealthCheck(self.shared, settings.on_sick, self.proxy.client(settings.api_key))
        watches = self._health.watch(), self._keep_gauges(), self._watch_outages(), self._watch_builds()
        tasks = [asyncio.create_task(watch) for watch in (*watches, self._check_for_key())]
        yield
        for task in tasks:
            task.cancel()
        await self.proxy.reported()
        await asyncio.to_thread(self.store.close)
        log.removeFilter(self.metrics.count_error)

    def _let_pass(self, marks: frozenset[FalseAlarm]) -> None:
        self.proxy.guard.false_alarms = marks

    def _report_unjudged(self, request: Unjudged) -> None:
        self._recorder.record_unjudged(request, self.proxy.upstream.engine.models)
        if request.upstream_error and not request.upstream_error.startswith("status 4"):
            self._erred.set()

    async def _check_for_key(self) -> None:
        if await self._access.engine_asks_for_key():
            self.store.note_keyed_engine()

    async def _watch_outages(self) -> None:
        """After an error, asks whether the upstream is up, and goes on asking while it is not."""
        while await self._erred.wait():
            self._erred.clear()
            await self._is_up()
            await asyncio.sleep(_OUTAGE_EVERY)

    async def _is_up(self) -> bool:
        is_up = await self.proxy.upstream_is_up()
        if self.shared.down.set(not is_up):
            log.warning("The upstream at %s %s.", self._url, "is back" if is_up else "is down")
        if not is_up:
            self._erred.set()
        return is_up

    async def _watch_builds(self) -> None:
        while await self._replied.wait():
            await asyncio.sleep(_IDENTIFY_EVERY)
            self._replied.clear()
            await self.proxy.identify_again()

    async def _report(self, outcome: Outcome) -> None:
        """Takes the outcome of each reply that the engine began."""
        request, route, incidents = outcome.request, outcome.route, outcome.incidents
        self._replied.set()
        # Raw prompts may be meant for a base model, which would fail the canaries.
        if not request.raw and any(incident.kind in SYMPTOMS for incident in incidents):
            self._health.note_failure(request.model, route.conversation)
        keyed = await self._access.note_reply(dict(route.server.headers), has_incidents=bool(incidents))
        if keyed:
            self.store.note_keyed_engine()
        if incidents and self.settings.record:  # masking a long request would hold up every stream
            await asyncio.to_thread(self._recorder.record, outcome, keyed=keyed)
        else:
            self._recorder.record(outcome, keyed=keyed)

    async def _status(self) -> Status:
        upstream, state = self.proxy.upstream, "sick"
        if not self.shared.sick:
            state = "ready" if await self._is_up() else "unreachable"
        return Status(state, self.settings.mode, upstream.known, self._url, self.shared.sick_models, self.store.problem)

    def _metrics_page(self) -> bytes:
        self._update_gauges()
        return self.metrics.page()

    def _update_gauges(self) -> None:
        self.metrics.in_flight.set(self.proxy.in_flight)
        self.metrics.unstored.set(self.store.waiting)
        self.metrics.sick.set(bool(self.shared.sick))
        self.metrics.acceptance.set(self.proxy.upstream.drafts.baseline or 0)

    async def _keep_gauges(self) -> None:
        """Updates the gauges every second, since a scrape reaches only one of several workers."""
        while True:
            self._update_gauges()
            await asyncio.sleep(1)
