"""The transport that `wrap` puts into a client of httpx or httpx2, sync or async."""

import functools
import weakref
from types import ModuleType
from typing import Any, Self

from rerail.embed.httpx_async import AsyncHttpxDriver, AsyncReply
from rerail.embed.httpx_call import Call
from rerail.embed.httpx_sync import SyncReply
from rerail.embed.reporting import OnIncident
from rerail.guard.engines.server import api_path
from rerail.guard.exchange import Exchange
from rerail.guard.guard import Guard


class GuardedTransport:
    """Sends requests through the transports of `client`, and guards those that ask a model for a reply."""

    def __init__(self, client: Any, library: ModuleType, guard: Guard, on_incident: OnIncident | None) -> None:
        self.client = client  # an SDK closes its HTTP client when that is collected, so it is kept
        self._library, self._guard, self._on_incident = library, guard, on_incident

    def handle_request(self, request: Any) -> Any:
        if not _asks_for_a_reply(request):
            return self.client._transport_for_url(request.url).handle_request(request)
        request.read()
        call = self._call(request)
        reply = _subclass(SyncReply, self._library.SyncByteStream)(call)
        return call.response(reply.begin(), reply)

    async def handle_async_request(self, request: Any) -> Any:
        if not _asks_for_a_reply(request):
            return await self.client._transport_for_url(request.url).handle_async_request(request)
        await request.aread()
        call = self._call(request)
        reply = _subclass(AsyncReply, self._library.AsyncByteStream)(AsyncHttpxDriver(call))
        return call.response(await reply.begin(), reply)

    def _call(self, request: Any) -> Call:
        return Call(self._library, self.client, request, Exchange(self._guard), self._on_incident)

    def _release(self) -> list[Any]:
        """Lets go of the original client. Returns its transports, for closing, if nobody else has it."""
        if self.client is None:
            return []
        transports = [self.client._transport, *filter(None, self.client._mounts.values())]
        original, self.client = weakref.ref(self.client), None
        return transports if original() is None else []

    def close(self, *exception: object) -> None:
        for transport in self._release():
            transport.close()

    async def aclose(self, *exception: object) -> None:
        for transport in self._release():
            await transport.aclose()

    def __enter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        return self

    __exit__, __aexit__ = close, aclose


def _asks_for_a_reply(request: Any) -> bool:
    return request.method == "POST" and api_path(request.url.path) is not None


@functools.cache
def _subclass(reply: type, stream: type) -> Any:
    """httpx and httpx2 each want a response's stream to be of their own class."""
    return type(reply.__name__, (reply, stream), {})
