"""The guard in each of its four drivers, behind a URL, so that the same clients can test all of them."""

import asyncio
import contextlib
import socket
from dataclasses import dataclass, field

import aiohttp
import httpx2
import uvicorn
from aiohttp import web

import rerail
from rerail.proxy.app import Proxy
from rerail.proxy.server import listening
from rerail.proxy.settings import load
from testbed.scripted import Scripted
from tests.waiting import until

_PER_CONNECTION = ("host", "connection", "transfer-encoding", "date", "server")


@dataclass
class Setup:
    direct: str  # the URL of the upstream
    upstream: Scripted | None = None
    url: str = ""  # of the guard
    proxy: Proxy | None = None
    reported: list = field(default_factory=list)  # the proxy's outcomes
    unguarded: list = field(default_factory=list)  # the proxy's reasons
    told: list = field(default_factory=list)  # the incidents of `on_incident`
    busy: int = 0

    async def outcomes(self):
        """Of every reply so far. The guard reports on one after its client has it."""
        await until(lambda: not self.busy and not (self.proxy and self.proxy.in_flight))
        if self.proxy:
            await self.proxy.reported()
        return self.reported

    async def incidents(self):
        return [incident for outcome in await self.outcomes() for incident in outcome.incidents] + self.told

    @property
    def seen(self):
        return self.upstream.seen

    @contextlib.contextmanager
    def serving(self):
        self.busy += 1
        try:
            yield
        finally:
            self.busy -= 1


def _passed_on(headers):
    return [(name, value) for name, value in headers if name.lower() not in _PER_CONNECTION]


def proxy(setup, options):
    setup.proxy = Proxy(
        load(None, {"upstream": setup.direct, **options}),
        setup.reported.append,
        lambda request: request.unguarded and setup.unguarded.append(request.unguarded),
    )
    return listening(setup.proxy.app)


@contextlib.asynccontextmanager
async def _relaying(setup, client, send, chunks, close):
    """Serves what a wrapped client gets. Where that raises, the connection is closed."""

    async def handle(request):
        url, headers = setup.direct + request.raw_path, _passed_on(request.headers.items())
        outgoing = client.build_request(request.method, url, headers=headers, content=await request.read())
        with setup.serving():
            try:
                reply = await send(outgoing)
                try:
                    response = web.StreamResponse(status=reply.status_code, headers=_passed_on(reply.headers.items()))
                    await response.prepare(request)
                    async for chunk in chunks(reply):
                        await response.write(chunk)
                    return response
                finally:
                    await close(reply)
            except httpx2.TransportError:
                request.transport.close()
                return web.Response()

    app = web.Application(client_max_size=2**28)
    app.router.add_route("*", "/{path:.*}", handle)
    async with listening(app) as url:
        yield url


@contextlib.asynccontextmanager
async def wrapped_sync(setup, options):
    async def chunks(reply):
        iterator = reply.iter_raw()
        while (chunk := await asyncio.to_thread(next, iterator, None)) is not None:
            yield chunk

    with rerail.wrap(httpx2.Client(verify=False), on_incident=setup.told.append, **options) as client:
        async with _relaying(
            setup,
            client,
            lambda request: asyncio.to_thread(client.send, request, stream=True),
            chunks,
            lambda reply: asyncio.to_thread(reply.close),
        ) as url:
            yield url


@contextlib.asynccontextmanager
async def wrapped_async(setup, options):
    async with (
        rerail.wrap(httpx2.AsyncClient(verify=False), on_incident=setup.told.append, **options) as client,
        _relaying(
            setup,
            client,
            lambda request: client.send(request, stream=True),
            lambda reply: reply.aiter_raw(),
            lambda reply: reply.aclose(),
        ) as url,
    ):
        yield url


def as_asgi(session, url):
    """A server as an ASGI application. Like an engine, it stops when its client disconnects."""

    async def relay(scope, body, send):
        target = f"{url}{scope['path']}?{scope['query_string'].decode()}".removesuffix("?")
        headers = _passed_on((name.decode(), value.decode()) for name, value in scope["headers"])
        async with session.request(scope["method"], target, headers=headers, data=body or None) as reply:
            headers = [(name.encode(), value.encode()) for name, value in _passed_on(reply.headers.items())]
            await send({"type": "http.response.start", "status": reply.status, "headers": headers})
            async for chunk in reply.content.iter_any():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})

    async def app(scope, receive, send):
        body = b""
        while (message := await receive()).get("more_body"):
            body += message["body"]
        tasks = [asyncio.ensure_future(work) for work in (relay(scope, body + message["body"], send), receive())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        done.pop().result()

    return app


@contextlib.asynccontextmanager
async def serving_asgi(app):
    """Runs an application on uvicorn, in this event loop."""
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, timeout_graceful_shutdown=1))
    server.config.load()
    server.lifespan = server.config.lifespan_class(server.config)
    listener = socket.create_server(("127.0.0.1", 0))
    await server.startup([listener])
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        for listening_server in server.servers:
            listening_server.close()
        for connection in list(server.server_state.connections):
            connection.transport.close()
        await asyncio.gather(*server.server_state.tasks, return_exceptions=True)


@contextlib.asynccontextmanager
async def middleware(setup, options):
    async with aiohttp.ClientSession(skip_auto_headers=["Content-Type"]) as session:
        guarded = rerail.Middleware(as_asgi(session, setup.direct), on_incident=setup.told.append, **options)

        async def app(scope, receive, send):
            with setup.serving():
                await guarded(scope, receive, send)

        async with serving_asgi(app) as url:
            yield url


DRIVERS = {driver.__name__: driver for driver in (proxy, wrapped_sync, wrapped_async, middleware)}
