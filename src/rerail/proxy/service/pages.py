"""The paths under /rerail/."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from yarl import URL

from rerail.proxy import dashboard
from rerail.proxy.service.access import Access
from rerail.proxy.store import Database, StoredIncident, StoreError, queries

MAX_LISTED = 1_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass
class Pages:
    database: Database
    access: Access
    read_status: Callable[[], Awaitable[dashboard.Status]]
    read_metrics: Callable[[], bytes]

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/rerail/health", self._health),
            web.get("/rerail/ready", self._ready),
            web.get("/rerail/metrics", self._protected(self._metrics, shows_replies=False)),
            web.get("/rerail", self._to_overview),
            web.get("/rerail/", self._protected(self._overview)),
            web.get("/rerail/incident", self._protected(self._incident)),
            web.get("/rerail/api/incidents", self._protected(self._api_incidents)),
            web.get("/rerail/api/incidents/{id}", self._protected(self._api_incident)),
        ]

    def _protected(self, handler: Handler, *, shows_replies: bool = True) -> Handler:
        """Adds the check of access, the answers to errors and the security headers."""

        async def protected(request: web.Request) -> web.StreamResponse:
            await self.access.check(request, shows_replies=shows_replies)
            try:
                response = await handler(request)
            except StoreError as error:
                response = web.Response(status=503, text=f"{error}\n")
            except ValueError as error:
                response = web.Response(status=400, text=f"{error}\n")
            response.headers.update(_HEADERS)
            self.access.sign_in(request, response)
            return response

        return protected

    def _selection(self, request: web.Request, **filters: Any) -> queries.Selection:
        """Of the incidents that this visitor may see."""
        return queries.Selection(model=request.query.get("model"), with_keyed=self.access.has_token(request), **filters)

    async def _health(self, request: web.Request) -> web.Response:
        return _json({"status": "ok"})

    async def _ready(self, request: web.Request) -> web.Response:
        state = (await self.read_status()).state
        return _json({"status": state}, status=200 if state == "ready" else 503)

    async def _metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=self.read_metrics(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _api_incidents(self, request: web.Request) -> web.Response:
        query = request.query
        limit = query.get("limit", "100")
        if not limit.isdecimal() or not 1 <= int(limit) <= MAX_LISTED:
            raise ValueError(f"limit must be a number from 1 to {MAX_LISTED}")
        since = queries.moment(query["since"]) if "since" in query else 0
        selection = self._selection(request, since=since, kind=query.get("kind"))
        return _json({"incidents": await asyncio.to_thread(queries.incidents, self.database, selection, int(limit))})

    async def _api_incident(self, request: web.Request) -> web.Response:
        return _json(await self._find(request, request.match_info["id"]))

    async def _find(self, request: web.Request, id: str) -> StoredIncident:
        selection = self._selection(request, id=id)
        found = await asyncio.to_thread(queries.incidents, self.database, selection, 2, with_requests=True)
        if len(found) != 1 or not id:
            raise web.HTTPNotFound(text="No one incident has this id. It may be too old, or need the token.\n")
        return found[0]

    async def _to_overview(self, request: web.Request) -> web.Response:
        # Relative, like every link, so that a gateway's prefix survives.
        raise web.HTTPFound(URL("rerail/").with_query(request.query))

    async def _overview(self, request: web.Request) -> web.Response:
        span = request.query.get("range", "24h")
        if span not in dashboard.RANGES:
            raise ValueError(f"range must be one of {', '.join(dashboard.RANGES)}")
        selection = self._selection(request, since=queries.moment(span), step=dashboard.RANGES[span])
        status, base_url = await self.read_status(), f"{request.scheme}://{request.host}"
        page = await asyncio.to_thread(dashboard.overview_page, self.database, selection, span, status, base_url)
        return web.Response(text=page, content_type="text/html")

    async def _incident(self, request: web.Request) -> web.Response:
        incident = await self._find(request, request.query.get("id", ""))
        return web.Response(text=dashboard.incident_page(incident, await self.read_status()), content_type="text/html")


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")
