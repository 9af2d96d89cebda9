"""Calls an ASGI application as a server would, and reports its response as events."""

import asyncio
import contextlib
import http.client
import socket
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any
from urllib.parse import unquote, urlsplit

from rerail.guard.headers import decoded, encoded
from rerail.guard.protocol import Data, Ended, Opened, Probe, Send

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
SendMessage = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, SendMessage], Awaitable[None]]

_GRACE = 0.5  # seconds for an application to notice a disconnect, before it is cancelled
_READ_AHEAD = 16  # pieces of the body that wait for a slow client, before the application has to
_FORWARDED_SILENCE = 1800  # seconds


class AppCall:
    """One call of the application, which is told of a disconnect just as a server would tell it."""

    def __init__(self, app: App, scope: Scope, request: Send | Probe) -> None:
        self.events: asyncio.Queue[Opened | Data | Ended] = asyncio.Queue(_READ_AHEAD)
        self._body: bytes | None = request.body
        self._complete = False
        self._disconnected = asyncio.Event()
        path, _, query = request.url.partition("?")
        headers = [(name.lower(), value) for name, value in request.headers]
        own = {
            "asgi": {"version": "3.0", "spec_version": "2.3"},  # under later ones, Starlette awaits no disconnect
            "method": request.method if isinstance(request, Probe) else "POST",
            "path": unquote(path),
            "raw_path": path.encode(),
            "query_string": query.encode("latin-1"),
            "headers": encoded([*headers, ("content-length", str(len(request.body)))]),
            "extensions": {},
        }
        self.task = asyncio.create_task(self._run(app, {**scope, **own}))

    async def _run(self, app: App, scope: Scope) -> None:
        try:
            await app(scope, self._receive, self._send)
        except Exception as error:
            if self._complete:  # in a background task, which is the server's to log
                raise
            await self._put(Ended(error))
        else:
            if not self._complete:
                await self._put(Ended(ConnectionError("The application returned without completing its response.")))

    async def _receive(self) -> Message:
        if self._body is None:
            await self._disconnected.wait()
            return {"type": "http.disconnect"}
        body, self._body = self._body, None
        return {"type": "http.request", "body": body, "more_body": False}

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            await self._put(Opened(message["status"], decoded(message.get("headers", ()))))
        elif message["type"] == "http.response.body":
            if message.get("body"):
                await self._put(Data(bytes(message["body"])))
            if not message.get("more_body"):
                self._complete = True
                await self._put(Ended())

    async def _put(self, event: Opened | Data | Ended) -> None:
        if not self._disconnected.is_set():
            await self.events.put(event)

    def close(self) -> None:
        """An application that has sent its whole response goes on to its background tasks."""
        # An application that waits to send is freed first, so that the disconnect finds it generating, and ends that.
        if self.events.full():
            self.events.get_nowait()
        else:
            self.events.put_nowait(Ended())  # for a driver that waits to read
        self._disconnected.set()
        if not self._complete:
            asyncio.get_running_loop().call_later(_GRACE, self.task.cancel)


def forwarder(url: str) -> App:
    """Makes an application that forwards a request to another server, which is how the fallback is reached."""
    target = urlsplit(url)
    connect = http.client.HTTPSConnection if target.scheme == "https" else http.client.HTTPConnection

    async def forward(scope: Scope, receive: Receive, send: SendMessage) -> None:
        body, headers = (await receive())["body"], dict(decoded(scope["headers"]))
        connection = connect(target.netloc, timeout=_FORWARDED_SILENCE)
        await asyncio.to_thread(connection.request, scope["method"], target.path, body, headers)
        sock = connection.sock
        try:
            response = await asyncio.to_thread(connection.getresponse)
            start = {"status": response.status, "headers": encoded(response.getheaders())}
            await send({"type": "http.response.start", **start})
            while chunk := await asyncio.to_thread(response.read1):
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})
        finally:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)  # ends a read that a thread is still waiting in
            connection.close()

    return forward
