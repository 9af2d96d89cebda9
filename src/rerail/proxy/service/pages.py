"""The paths under /rerail/."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from yarl import URL

from rerail.proxy import dashboard
from rerail.proxy.dashboard import Visit
from rerail.proxy.dashboard.view import View
from rerail.proxy.service.access import Access
from rerail.proxy.store import Database, StoreError, marks, queries

MAX_LISTED = 1_000
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'"
    ),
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
            web.get("/rerail/", self._page(dashboard.overview_page)),
            web.get("/rerail/incidents", self._page(dashboard.incidents_page)),
            web.get("/rerail/incident", self._page(dashboard.incident_page)),
            web.get("/rerail/false-alarms", self._page(dashboard.false_alarms_page)),
            web.post("/rerail/false-alarms", self._protected(self._change_mark)),
            web.get("/rerail/api/incidents", self._protected(self._api_incidents)),
            web.get("/rerail/api/incidents/{id}", self._protected(self._api_incident)),
            web.get("/rerail/{other:.+}", self._protected(_no_page, shows_replies=False)),
        ]

    def _protected(self, handler: Handler, *, shows_replies: bool = True) -> Handler:
        """Adds the check of access, the answers to errors and the security headers."""

        async def protected(request: web.Request) -> web.StreamResponse:
            await self.access.check(request, shows_replies=shows_replies)
            try:
                response = await handler(request)
            except StoreError as error:
                response = _problem(request, 503, str(error))
            except ValueError as error:
                response = _problem(request, 400, str(error))
            except dashboard.NotFoundError as error:
                response = _problem(request, 404, str(error))
            except web.HTTPClientError as error:
                response = _problem(request, error.status, str(error.text).strip())
            response.headers.update(_HEADERS)
            self.access.sign_in(request, response)
            return response

        return protected

    def _page(self, render: Callable[[Visit], str]) -> Handler:
        async def page(request: web.Request) -> web.Response:
            origin = f"{request.scheme}://{request.host}"
            visit = Visit(self.database, self._view(request), await self.read_status(), origin, self.access.form_key)
            return web.Response(text=await asyncio.to_thread(render, visit), content_type="text/html")

        return self._protected(page)

    def _view(self, request: web.Request) -> View:
        return View.of(request.query, with_keyed=self.access.has_token(request))

    async def _health(self, request: web.Request) -> web.Response:
        return _json({"status": "ok"})

    async def _ready(self, request: web.Request) -> web.Response:
        state = (await self.read_status()).state
        return _json({"status": state}, status=200 if state == "ready" else 503)

    async def _metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=self.read_metrics(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _api_incidents(self, request: web.Request) -> web.Response:
        limit, view = request.query.get("limit", "100"), self._view(request)
        if not limit.isdecimal() or not 1 <= int(limit) <= MAX_LISTED:
            raise ValueError(f"limit must be a number from 1 to {MAX_LISTED}")
        skip = (view.page - 1) * int(limit)
        found = await asyncio.to_thread(queries.incidents, self.database, view.selection(), int(limit), skip=skip)
        return _json({"incidents": found})

    async def _api_incident(self, request: web.Request) -> web.Response:
        find = dashboard.find_incident
        return _json(await asyncio.to_thread(find, self.database, self._view(request), request.match_info["id"]))

    async def _to_overview(self, request: web.Request) -> web.Response:
        # Relative, like every link, so that a gateway's prefix survives.
        raise web.HTTPFound(URL("rerail/").with_query(request.query))

    async def _change_mark(self, request: web.Request) -> web.Response:
        form, view = await request.post(), self._view(request)
        self.access.check_form(request, str(form.get("key", "")))
        if "mark" in form:
            incident = await asyncio.to_thread(dashboard.find_incident, self.database, view, str(form["mark"]))
            await asyncio.to_thread(marks.add, self.database, incident.id)
            return web.Response(status=303, headers={"Location": f"incident?id={incident.id}"})
        for mark in await asyncio.to_thread(marks.listed, self.database, with_keyed=view.with_keyed):
            if mark.id == form.get("unmark"):
                await asyncio.to_thread(marks.remove, self.database, mark.id)
        return web.Response(status=303, headers={"Location": "false-alarms"})


def _problem(request: web.Request, status: int, message: str) -> web.Response:
    if request.path.startswith("/rerail/api/"):
        return web.Response(status=status, text=f"{message}\n")
    home = "../" * (request.path.count("/") - 2) + "./"
    return web.Response(status=status, text=dashboard.problem_page(message, home), content_type="text/html")


async def _no_page(request: web.Request) -> web.Response:
    raise web.HTTPNotFound(text="There is no such page.")


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")
