"""The proxy's routes: which requests are guarded, and which only pass through."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple

import aiohttp
import msgspec
from aiohttp import web

from rerail.embed.driver import SHUTDOWN
from rerail.guard.engines.identify import identify, is_down
from rerail.guard.engines.server import is_unknown_api
from rerail.guard.exchange import Exchange
from rerail.guard.guard import Guard
from rerail.guard.headers import MODE, Headers, bearer, unpacked, without
from rerail.guard.outcome import Outcome
from rerail.guard.protocol import Start
from rerail.guard.route import MAX_REQUEST, TOO_LARGE
from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Fail
from rerail.guard.wire.ollama import API_CHAT
from rerail.guard.wire.request import CHAT
from rerail.proxy.admin import is_admin, is_loopback, is_loopback_name
from rerail.proxy.client import Client, base_url, new_session, upstream_failure
from rerail.proxy.driver import ProxyDriver
from rerail.proxy.headers import forwarded
from rerail.proxy.passthrough import pass_through
from rerail.proxy.settings import Settings

_LONG_REQUEST = 100_000  # bytes, whose history is read in a thread
_METRICS_EVERY, _METRICS_WITHOUT_DRAFTS_EVERY = 1, 300  # seconds

log = logging.getLogger("rerail")


class Unjudged(NamedTuple):
    """A request that went unguarded, or that the upstream failed, or both. The reasons are an `Exchange`'s."""

    model: str
    unguarded: str = ""
    upstream_error: str = ""


class _Named(msgspec.Struct):
    model: str = ""


class Proxy:
    """Guards one upstream.

    Args:
        report: Hears of every reply that was judged.
        report_unjudged: Hears of the requests that went unguarded or met an error.
        total_in_flight: Adds the requests under way in other workers to those in this one.
    """

    _session: aiohttp.ClientSession

    def __init__(
        self,
        settings: Settings,
        report: Callable[[Outcome], Awaitable[None] | None],
        report_unjudged: Callable[[Unjudged], object] = str,
        total_in_flight: Callable[[int], int] = int,
    ) -> None:
        self.settings = settings
        self._url = base_url(settings.upstream)
        self._root = str(self._url).rstrip("/")
        self.guard = Guard(settings, settings.workers)
        self.upstream = self.guard.upstream(self._root)
        self._report, self._report_unjudged, self._total_in_flight = report, report_unjudged, total_in_flight
        self._drivers: dict[ProxyDriver, asyncio.Task[Any] | None] = {}
        self._reporting: set[asyncio.Task[None]] = set()
        self._busy = asyncio.Event()
        self.app = web.Application()
        self.app.cleanup_ctx.append(self._connected)
        self.app.router.add_route("*", "/{path:(?!rerail(/|$)).*}", self._handle)

    @property
    def in_flight(self) -> int:
        return len(self._drivers)

    def client(self, key: str | None) -> Client:
        """Returns a client for questions of rerail's own."""
        return Client(self._session, self._url, bearer(key))

    async def upstream_is_up(self) -> bool:
        """One that wants a key is up, and one that is loading is not."""
        client = self.client(self.settings.api_key)
        if is_down((await client.ask("/v1/models")).status):
            self.upstream.forget()
            return False
        await client.run(self.upstream.identify(client.server))
        return True

    async def identify_again(self) -> None:
        """Notices another version or checkpoint, since an engine can restart between two requests."""
        client, known = self.client(self.settings.api_key), self.upstream.known
        found = await client.run(identify(client.server, self.settings.engine))
        if not found or not known or (known.version and not found.version):  # it answered only a part
            return
        if (found.version, found.checkpoints) != (known.version, known.checkpoints):
            self.upstream.known = found

    def cut_off(self) -> None:
        """Ends each reply under way with its API's error."""
        for driver, task in self._drivers.items():
            driver.shutdown = SHUTDOWN
            if task:
                task.cancel()

    async def reported(self) -> None:
        await asyncio.gather(*self._reporting)

    async def _connected(self, app: web.Application) -> AsyncIterator[None]:
        async with new_session(self.settings.timeout) as self._session:
            watching = asyncio.create_task(self._watch_drafts())
            yield
            watching.cancel()
            await self.reported()

    async def _watch_drafts(self) -> None:
        """Reads the metrics while there is traffic. Engines tell of a request's drafts only if it runs to its end."""
        while await self._busy.wait():
            self._busy.clear()
            pause = _METRICS_EVERY
            if self.upstream.engine.draft_metrics:
                page = await self.client(self.settings.api_key).ask("/metrics")
                if not self.upstream.drafts.read_metrics(page.text):
                    self.upstream.drafts.recent, pause = None, _METRICS_WITHOUT_DRAFTS_EVERY
            await asyncio.sleep(pause)
            if self._drivers:
                self._busy.set()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if not is_loopback(self.settings.host) and not self.settings.expose_admin and is_admin(request.path):
            return _error(request, Fail("This is an admin path. To forward it, start rerail with --expose-admin.", 403))
        if request.method != "POST" or request.path not in CODECS:
            return await self._pass_through(request)
        try:
            body = await _read(request)
        except web.RequestPayloadError:
            return _error(request, Fail("The body does not match its Content-Encoding or length.", 400))
        if body is None:
            return _error(request, TOO_LARGE)
        _, mark, query = request.raw_path.partition("?")
        return await self._guard_request(
            request, Start(self._root + request.path + mark + query, self._headers(request), body)
        )

    def _headers(self, request: web.Request) -> Headers:
        headers = unpacked(forwarded(request.headers))  # the server has unpacked a compressed body
        # Ollama on loopback refuses a foreign name, against DNS rebinding. It must see the name to do so.
        if is_loopback(self.settings.host) and is_loopback(self._url.host or "") and not is_loopback_name(request.host):
            headers.append(("Host", request.host))
        return headers

    async def _pass_through(self, request: web.Request) -> web.StreamResponse:
        if request.method == "POST" and is_unknown_api(request.path):
            self._report_unjudged(Unjudged("", unguarded="unknown_api"))
        try:
            headers = without(self._headers(request), MODE)
            return await pass_through(request, self._session, self._root + request.raw_path, headers)
        except aiohttp.ClientError as error:
            self._report_unjudged(Unjudged("", upstream_error="no answer"))
            return _error(request, upstream_failure(error))

    async def _guard_request(self, request: web.Request, start: Start) -> web.StreamResponse:
        driver = ProxyDriver(Exchange(self.guard), self._session, request, self._drivers)
        self._drivers[driver] = asyncio.current_task()
        self._busy.set()
        concurrent = self._total_in_flight(self.in_flight)
        try:
            await driver.run(start)
            return driver.response
        finally:
            del self._drivers[driver]
            concurrent = max(concurrent, self._total_in_flight(self.in_flight) + 1)
            task = asyncio.create_task(self._report_on(driver.exchange, start.body, concurrent))
            self._reporting.add(task)
            task.add_done_callback(self._reporting.discard)

    async def _report_on(self, exchange: Exchange, body: bytes, concurrent: int) -> None:
        """Runs after the reply, which does not wait for it."""
        try:
            if exchange.unguarded or exchange.upstream_error:
                self._report_unjudged(Unjudged(_model_in(body), exchange.unguarded, exchange.upstream_error))
            is_long = len(body) > _LONG_REQUEST
            if outcome := await asyncio.to_thread(exchange.outcome) if is_long else exchange.outcome():
                outcome.concurrent = concurrent
                if pending := self._report(outcome):
                    await pending
        except Exception:
            log.exception("A reply could not be recorded.")


async def _read(request: web.Request) -> bytes | None:
    """Returns None past the limit. `request.read` would unpack a compressed body in steps that hold up every stream."""
    if (request.content_length or 0) > MAX_REQUEST:
        return None
    chunks = []
    async for chunk in request.content.iter_any():
        chunks.append(chunk)
        if request.content.total_bytes > MAX_REQUEST:
            request.content.set_exception(web.RequestPayloadError())  # or aiohttp would unpack the rest
            return None
        await asyncio.sleep(0)
    return b"".join(chunks)


def _model_in(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_Named).model
    except (ValueError, msgspec.DecodeError, RecursionError):
        return ""


def _error(request: web.Request, fail: Fail) -> web.Response:
    """Answers in the shape of the API that the path belongs to."""
    path = API_CHAT if request.path.startswith("/api/") else request.path
    codec = next((codec for prefix, codec in CODECS.items() if path.startswith(prefix)), CODECS[CHAT])
    return web.json_response(codec.writer.error(fail), status=fail.status)
