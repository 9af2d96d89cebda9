"""The routes: which requests are guarded, and under what policy."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from typing import Any, cast, get_args

import aiohttp
import msgspec
from aiohttp import web

from rerail.guard.detection import Detector
from rerail.guard.engines import ENGINES, Upstream
from rerail.guard.engines.client import Client, base_url, bearer, new_session
from rerail.guard.engines.salts import new_salt
from rerail.guard.healing import Incident, Mode, Policy, history
from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Fail, Json
from rerail.guard.wire.framing import MISSHAPEN
from rerail.guard.wire.ollama import API_CHAT, OLLAMA_PATHS
from rerail.guard.wire.request import CHAT, ClientRequest
from rerail.proxy import headers
from rerail.proxy.admin import is_admin, is_loopback
from rerail.proxy.budget import RetryBudget
from rerail.proxy.exchange import Exchange
from rerail.proxy.outcome import Outcome
from rerail.proxy.passthrough import pass_through
from rerail.proxy.route import Fallback, Received, Route, upstream_failure
from rerail.proxy.settings import ModelSettings, Settings

MAX_BODY = 128 * 2**20
MAX_CHOICES = 1024  # more than this pass unguarded

log = logging.getLogger("rerail")


class Proxy:
    upstream: Upstream

    def __init__(
        self,
        settings: Settings,
        report: Callable[[Outcome], Awaitable[None] | None],
        total_in_flight: Callable[[int], int] = int,
    ) -> None:
        """`report` hears of every reply. `total_in_flight` adds the other workers' requests to this one's."""
        self.settings = settings
        self.in_flight = 0
        self._report, self._total_in_flight = report, total_in_flight
        self._budget = RetryBudget(settings.retry_share, settings.workers)
        self._fallback: Fallback | None = None
        self._reporting: set[asyncio.Task[None]] = set()
        self.app = web.Application()
        self.app.cleanup_ctx.append(self._connected)
        self.app.router.add_route("*", "/{path:(?!rerail(/|$)).*}", self._handle)

    async def _connected(self, app: web.Application) -> AsyncIterator[None]:
        settings = self.settings
        Detector()  # loads its model now, and not before somebody's first token
        async with new_session() as session:
            self.upstream = Upstream(session, base_url(settings.upstream), settings.engine)
            if settings.fallback:
                other = Upstream(session, base_url(settings.fallback))
                self._fallback = Fallback(other, settings.fallback_model, settings.fallback_key)
            yield
            await self.reported()

    @property
    def own_client(self) -> Client:
        """For questions that no client of ours asked."""
        return self.upstream.client(bearer(self.settings.api_key))

    async def reported(self) -> None:
        await asyncio.gather(*self._reporting)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        settings = self.settings
        if not is_loopback(settings.host) and not settings.expose_admin and is_admin(request.path):
            return _error(request, Fail("This is an admin path. To pass it on, start rerail with --expose-admin.", 403))
        if request.method != "POST" or request.path not in CODECS:
            return await self._pass_through(request)
        mode = request.headers.get(headers.MODE, "").strip().lower()
        if mode and mode not in get_args(Mode):
            return _error(request, Fail(f"{headers.MODE} must be one of {', '.join(get_args(Mode))}.", 400))
        try:
            raw = await _read(request)
        except web.RequestPayloadError:
            return _error(request, Fail("The body does not match its Content-Encoding or length.", 400))
        if raw is None:
            return _error(request, Fail(f"The request is larger than {MAX_BODY >> 20} MB. Send less.", 413))
        try:
            prepared = await self._prepare(request, raw, cast(Mode, mode) or None)
        except MISSHAPEN:
            prepared = None  # the engine has the last word on what a request may look like
        return await (self._guard(request, *prepared) if prepared else self._pass_through(request, raw))

    async def _pass_through(self, request: web.Request, body: bytes | None = None) -> web.StreamResponse:
        try:
            return await pass_through(request, self.upstream.client({}), body)
        except aiohttp.ClientError as error:
            return _error(request, upstream_failure(error))

    async def _prepare(
        self, request: web.Request, raw: bytes, mode: Mode | None
    ) -> tuple[ClientRequest, Policy, Route] | None:
        """Applies the settings to a request, or returns None if it is not to be guarded."""
        sent = msgspec.json.decode(raw, type=dict[str, Any])
        table = self.settings.for_model(str(sent.get("model") or ""))
        if self.settings.policy(table, mode).mode == "off":
            return None
        client = self.upstream.client(headers.for_guarded_request(request.headers))
        identity = await self.upstream.identity(client)
        policy = self.settings.policy(table, mode, identity.checkpoint)
        body = _with_sampling(request.path, sent, table)
        cleaned = self.settings.clean_history and await asyncio.to_thread(history.clean, body, policy)
        ask = CODECS[request.path].request(body)
        if not 0 < ask.choices <= MAX_CHOICES:
            return None
        ask.check()
        if ask.wants_odd_text:
            policy = replace(policy, mode="observe")
        session = next(filter(None, map(request.headers.get, headers.CONVERSATION)), None)
        conversation = hashlib.sha256(ascii((session or ask.conversation, body.get("cache_salt"))).encode()).hexdigest()
        if salt := self.upstream.salts.get(conversation):
            ask = CODECS[request.path].request(body | {"cache_salt": salt})
        engine = ENGINES["ollama"] if request.path in OLLAMA_PATHS else identity.engine
        received = None if cleaned else Received(sent, raw)
        return ask, policy, Route(self.upstream, client, engine, conversation, new_salt(), received, self._fallback)

    async def _guard(
        self, request: web.Request, ask: ClientRequest, policy: Policy, route: Route
    ) -> web.StreamResponse:
        exchange = Exchange(request, ask, policy, route, self._budget, self.settings.timeout)
        self.in_flight += 1
        self._budget.earn(self.in_flight)
        concurrent = self._total_in_flight(self.in_flight)
        try:
            return await exchange.run()
        finally:
            self.in_flight -= 1
            concurrent = max(concurrent, self._total_in_flight(self.in_flight) + 1)
            task = asyncio.create_task(self._report_on(exchange, policy, concurrent))
            self._reporting.add(task)
            task.add_done_callback(self._reporting.discard)

    async def _report_on(self, exchange: Exchange, policy: Policy, concurrent: int) -> None:
        """After the reply, which does not wait for this."""
        try:
            if not (outcome := exchange.outcome()):
                return
            outcome.concurrent, ask = concurrent, outcome.ask
            if repeated := history.repeated_call(ask.messages):
                outcome.incidents.append(Incident(failure=repeated, action="observed"))
            if outcome.incidents and ask.has_history:
                outcome.degenerate_history = await asyncio.to_thread(history.is_degenerate, ask.original.body, policy)
            if pending := self._report(outcome):
                await pending
        except Exception:
            log.exception("A reply could not be recorded.")


async def _read(request: web.Request) -> bytes | None:
    """None past the limit. `request.read` would unpack a compressed body in steps that hold up every stream."""
    if (request.content_length or 0) > MAX_BODY:
        return None
    chunks = []
    async for chunk in request.content.iter_any():
        chunks.append(chunk)
        if request.content.total_bytes > MAX_BODY:
            request.content.set_exception(web.RequestPayloadError())  # or aiohttp would unpack the rest
            return None
        await asyncio.sleep(0)
    return b"".join(chunks)


def _with_sampling(path: str, body: Json, table: ModelSettings) -> Json:
    if not table.defaults and not table.overrides:
        return body
    asked = (body.get("options") or {}) if path in OLLAMA_PATHS else body
    unset = {name: value for name, value in table.defaults.items() if asked.get(name) is None}
    sampling = asked | unset | table.overrides
    return body | {"options": sampling} if path in OLLAMA_PATHS else sampling


def _error(request: web.Request, fail: Fail) -> web.Response:
    """In the shape of the API that the path belongs to."""
    path = API_CHAT if request.path.startswith("/api/") else request.path
    codec = next((codec for prefix, codec in CODECS.items() if path.startswith(prefix)), CODECS[CHAT])
    return web.json_response(codec.writer.error(fail), status=fail.status)
