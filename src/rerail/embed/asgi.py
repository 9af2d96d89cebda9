"""Runs an `Exchange` inside an ASGI server. The upstream is the application behind the middleware."""

import asyncio
from urllib.parse import quote

from rerail.embed.asgi_call import App, AppCall, Message, Receive, Scope, SendMessage, forwarder
from rerail.embed.driver import SHUTDOWN, AsyncDriver
from rerail.guard.exchange import Exchange
from rerail.guard.headers import decoded, encoded, header
from rerail.guard.protocol import Answer, Data, Done, Ended, Head, Opened, Probe, Send, Start, Write
from rerail.guard.route import MAX_REQUEST


class AsgiDriver(AsyncDriver):
    def __init__(self, exchange: Exchange, app: App, scope: Scope, send: SendMessage) -> None:
        super().__init__(exchange)
        self._app, self._scope, self._send = app, scope, send
        self._calls: list[AppCall] = []
        self._current: AppCall | None = None
        self._error: Exception | None = None

    async def serve(self, receive: Receive) -> None:
        """Answers the request. Raises what the application raised, as the server would see it without the guard."""
        if (body := await _read_body(receive)) is None:
            return
        query = self._scope.get("query_string", b"").decode("latin-1")
        url = quote(self._scope["path"]) + (f"?{query}" if query else "")
        running = asyncio.create_task(self.run(Start(url, decoded(self._scope["headers"]), body)))
        leaving = asyncio.create_task(_disconnect(receive))
        try:
            await asyncio.wait([running, leaving], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.shutdown = SHUTDOWN
            raise
        finally:
            leaving.cancel()
            running.cancel()
            await asyncio.wait([running])
        results = await asyncio.gather(running, *(call.task for call in self._calls), return_exceptions=True)
        if error := next((result for result in [*results, self._error] if isinstance(result, Exception)), None):
            raise error

    def _call(self, request: Send | Probe) -> AppCall:
        app = self._app if request.url.startswith("/") else forwarder(request.url)
        self._calls.append(AppCall(app, self._scope, request))
        return self._calls[-1]

    async def open(self, send: Send) -> Opened | Data | Ended:
        self._current = self._call(send)
        return await self.read()

    async def read(self) -> Opened | Data | Ended:
        return await self._current.events.get() if self._current else Ended()

    async def close(self) -> None:
        if self._current:
            self._current.close()
            self._current = None

    async def ask(self, probe: Probe) -> Answer:
        call, opened, body = self._call(probe), Opened(0, []), bytearray()
        try:
            async with asyncio.timeout(probe.seconds):
                while not isinstance(event := await call.events.get(), Ended):
                    if isinstance(event, Opened):
                        opened = event
                    else:
                        body += event.chunk
        except TimeoutError:
            return Answer(0)
        finally:
            call.close()
        return Answer(opened.status, body.decode(errors="replace"), header(opened.headers, "Server"))

    async def write(self, command: Head | Write | Done) -> None:
        message: Message = {"type": "http.response.body", "body": b""}
        if isinstance(command, Head):
            headers = encoded((name.lower(), value) for name, value in command.headers)
            message = {"type": "http.response.start", "status": command.status, "headers": headers}
        elif isinstance(command, Write):
            message.update(body=command.data, more_body=True)
        elif command.error:
            self._error = None if isinstance(command.error, ConnectionAbortedError) else command.error
            return
        try:
            await self._send(message)
        except OSError as error:
            raise ConnectionError from error


async def _read_body(receive: Receive) -> bytes | None:
    """Reads up to just past the limit. Returns None if the client has left."""
    body = bytearray()
    while (message := await receive())["type"] != "http.disconnect":
        body += message.get("body", b"")
        if not message.get("more_body") or len(body) > MAX_REQUEST:
            return bytes(body)
    return None


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
