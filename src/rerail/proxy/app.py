"""The routes: which requests are guarded, and under what policy."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any, cast, get_args

import aiohttp
import msgspec
from aiohttp import web

from rerail.engines import ENGINES, Upstream
from rerail.engines.client import base_url, new_session
from rerail.guard import Incident, Mode, Policy, history
from rerail.proxy import headers
from rerail.proxy.admin import is_admin, is_loopback
from rerail.proxy.exchange import Exchange
from rerail.proxy.log import log_incident
from rerail.proxy.passthrough import pass_through
from rerail.proxy.route import Fallback, Route, upstream_failure
from rerail.proxy.settings import ModelSettings, Settings
from rerail.wire import CODECS
from rerail.wire.ask import CHAT, Ask
from rerail.wire.events import Fail, Json
from rerail.wire.framing import MISSHAPEN
from rerail.wire.ollama import API_CHAT, API_GENERATE

MAX_BODY = 128 * 2**20
MAX_CHOICES = 1024  # more than this pass unguarded
_NATIVE_TO_OLLAMA = (API_CHAT, API_GENERATE)

log = logging.getLogger("rerail")


class Proxy:
    upstream: Upstream

    def __init__(self, settings: Settings, record: Callable[[Incident], None] = log_incident) -> None:
        self.settings = settings
        self._record = record
        self._fallback: Fallback | None = None
        self._recording: set[asyncio.Task[None]] = set()
        self.app = web.Application(client_max_size=MAX_BODY)
        self.app.cleanup_ctx.append(self._connected)
        self.app.router.add_get("/rerail/health", self._health)
        self.app.router.add_route("*", "/{path:(?!rerail/).*}", self._handle)

    async def _connected(self, app: web.Application) -> AsyncIterator[None]:
        settings = self.settings
        async with new_session() as session:
            self.upstream = Upstream(session, base_url(settings.upstream), settings.engine)
            if settings.fallback:
                other = Upstream(session, base_url(settings.fallback))
                self._fallback = Fallback(other, settings.fallback_model, settings.fallback_key)
            yield
            await asyncio.gather(*self._recording)

    async def _health(self, request: web.Request) -> web.Response:
        known = self.upstream.known
        return web.json_response({"status": "ok", "engine": known.engine.name if known else None})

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
            if (request.content_length or 0) > MAX_BODY:
                raise web.HTTPRequestEntityTooLarge(MAX_BODY, request.content_length or 0)
            raw = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return _error(request, Fail(f"The request is larger than {MAX_BODY >> 20} MB. Send less.", 413))
        except web.RequestPayloadError:
            return _error(request, Fail("The body does not match its Content-Encoding or length.", 400))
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

    async def _prepare(self, request: web.Request, raw: bytes, mode: Mode | None) -> tuple[Ask, Policy, Route] | None:
        """Applies the settings to a request, or returns None if it is not to be guarded."""
        sent = msgspec.json.decode(raw, type=dict[str, Any])
        table = self.settings.for_model(str(sent.get("model") or ""))
        if self.settings.policy(table, mode).mode == "off":
            return None
        client = self.upstream.client(headers.for_guarded_request(request.headers))
        identity = await self.upstream.identity(client)
        policy = self.settings.policy(table, mode, identity.checkpoint)
        body = _with_sampling(request.path, sent, table)
        if self.settings.clean_history and await asyncio.to_thread(history.clean, body, policy):
            body = dict(body)  # no longer what the client's bytes say
        ask = CODECS[request.path].ask(body)
        if not 0 < ask.choices <= MAX_CHOICES:
            return None
        ask.check()
        if ask.wants_odd_text:
            policy = replace(policy, mode="observe")
        session = next(filter(None, map(request.headers.get, headers.CONVERSATION)), None)
        conversation = ascii((session or ask.conversation, body.get("cache_salt")))
        if salt := self.upstream.salts.get(conversation):
            ask = CODECS[request.path].ask(body | {"cache_salt": salt})
        engine = ENGINES["ollama"] if request.path in _NATIVE_TO_OLLAMA else identity.engine
        next_salt = self.upstream.salts.next(conversation)
        return (
            ask,
            policy,
            Route(self.upstream, client, engine, conversation, next_salt, (sent, raw), self._fallback),
        )

    async def _guard(self, request: web.Request, ask: Ask, policy: Policy, route: Route) -> web.StreamResponse:
        exchange = Exchange(request, ask, policy, route, self.settings.timeout)
        try:
            return await exchange.run()
        finally:
            task = asyncio.create_task(self._record_incidents(exchange, ask, policy))
            self._recording.add(task)
            task.add_done_callback(self._recording.discard)

    async def _record_incidents(self, exchange: Exchange, ask: Ask, policy: Policy) -> None:
        """After the reply, which does not wait for this."""
        try:
            incidents = exchange.incidents()
            if repeated := history.repeated_call(ask.messages):
                incidents.append(Incident(failure=repeated, action="observed"))
            degenerate = bool(incidents) and ask.has_history
            degenerate = degenerate and await asyncio.to_thread(history.is_degenerate, ask.original.body, policy)
            for incident in incidents:
                incident.model, incident.api, incident.degenerate_history = (
                    ask.model,
                    ask.original.path,
                    degenerate,
                )
                self._record(incident)
        except Exception:
            log.exception("An incident could not be recorded.")


def _with_sampling(path: str, body: Json, table: ModelSettings) -> Json:
    if not table.defaults and not table.overrides:
        return body
    asked = (body.get("options") or {}) if path in _NATIVE_TO_OLLAMA else body
    unset = {name: value for name, value in table.defaults.items() if asked.get(name) is None}
    sampling = asked | unset | table.overrides
    return body | {"options": sampling} if path in _NATIVE_TO_OLLAMA else sampling


def _error(request: web.Request, fail: Fail) -> web.Response:
    """In the shape of the API that the path belongs to."""
    path = API_CHAT if request.path.startswith("/api/") else request.path
    codec = next((codec for prefix, codec in CODECS.items() if path.startswith(prefix)), CODECS[CHAT])
    return web.json_response(codec.writer.error(fail), status=fail.status)
