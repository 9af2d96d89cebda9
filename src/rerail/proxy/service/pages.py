"""The paths under /rerail/."""

import asyncio
import json
import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from rerail.proxy import dashboard
from rerail.proxy.service.access import check_access
from rerail.proxy.store import StoredIncident, StoreError, queries

if TYPE_CHECKING:
    from rerail.proxy.service.service import Service

MAX_LISTED = 1_000
_OPEN_TO_ALL = ("/rerail/health", "/rerail/ready")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Pages:
    def __init__(self, service: "Service") -> None:
        self._service = service

    def routes(self) -> list[web.RouteDef]:
        handlers: dict[str, Handler] = {
            "": self._to_overview,
            "/": self._overview,
            "/incident": self._incident,
            "/health": self._health,
            "/ready": self._ready,
            "/metrics": self._metrics,
            "/api/incidents": self._api_incidents,
            "/api/incidents/{id}": self._api_incident,
        }
        return [web.get(f"/rerail{path}", self._checked(handler)) for path, handler in handlers.items()]

    def _checked(self, handler: Handler) -> Handler:
        async def checked(request: web.Request) -> web.StreamResponse:
            if request.path not in _OPEN_TO_ALL:
                check_access(request, self._service.settings)
            try:
                response = await handler(request)
            except StoreError as error:
                raise web.HTTPServiceUnavailable(text=f"{error}\n") from None
            except ValueError as error:
                raise web.HTTPBadRequest(text=f"{error}\n") from None
            response.headers.update(_HEADERS)
            return response

        return checked

    async def _health(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def _ready(self, request: web.Request) -> web.Response:
        state = await self._service.state()
        return web.json_response({"status": state}, status=200 if state == "ready" else 503)

    async def _metrics(self, request: web.Request) -> web.Response:
        self._service.update_gauges()
        return web.Response(body=self._service.metrics.page(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _api_incidents(self, request: web.Request) -> web.Response:
        asked = request.query
        limit = asked.get("limit", "100")
        if not limit.isdecimal() or not 1 <= int(limit) <= MAX_LISTED:
            raise ValueError(f"limit must be a number from 1 to {MAX_LISTED}")
        since = queries.moment(asked["since"]) if "since" in asked else 0
        selection = queries.Selection(since, asked.get("model"), asked.get("kind"))
        return _json(
            {"incidents": await asyncio.to_thread(queries.incidents, self._service.database, selection, int(limit))}
        )

    async def _api_incident(self, request: web.Request) -> web.Response:
        return _json(await self._find(request.match_info["id"]))

    async def _find(self, wanted: str) -> StoredIncident:
        database, selection = self._service.database, queries.Selection(id=wanted)
        found = await asyncio.to_thread(queries.incidents, database, selection, 2, with_requests=True)
        if len(found) != 1 or not wanted:
            raise web.HTTPNotFound(text="No one incident has this id. It may be past the retention limit.\n")
        return found[0]

    async def _to_overview(self, request: web.Request) -> web.Response:
        raise web.HTTPFound("rerail/")  # relative, like every link, so that a prefix before it survives

    async def _overview(self, request: web.Request) -> web.Response:
        span = request.query.get("range", "24h")
        if span not in dashboard.RANGES:
            raise ValueError(f"range must be one of {', '.join(dashboard.RANGES)}")
        return await self._html(
            request, dashboard.overview_page, self._service.database, span, request.query.get("model")
        )

    async def _incident(self, request: web.Request) -> web.Response:
        return await self._html(request, dashboard.incident_page, await self._find(request.query.get("id", "")))

    async def _html(self, request: web.Request, page: Callable[..., str], *arguments: object) -> web.Response:
        service, state = self._service, await self._service.state()
        known, base_url = service.proxy.upstream.known, f"{request.scheme}://{request.host}"
        body = {
            "model": known.models[0] if known and known.models else "MODEL",
            "messages": [{"role": "user", "content": "Hi"}],
        }
        problems = [state != "ready" and f"The upstream is {state}.", service.store.problem]
        text = await asyncio.to_thread(
            page,
            *arguments,
            engine=f"{known.engine.name} {known.version}".strip() if known else "engine not known yet",
            mode=service.settings.mode,
            problems=list(filter(None, problems)),
            base_url=base_url,
            first_request=f"curl {shlex.quote(base_url)}/v1/chat/completions \\\n"
            f"  -H 'Content-Type: application/json' \\\n  -d {shlex.quote(json.dumps(body))}",
        )
        return web.Response(text=text, content_type="text/html")


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")
