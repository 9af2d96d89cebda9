"""The way from one client's request to an upstream, or to the fallback."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

import aiohttp
import msgspec

from rerail.guard.engines import Engine, Outgoing, Upstream
from rerail.guard.engines.client import Client, bearer, json_payload
from rerail.guard.healing import Retry
from rerail.guard.wire.events import Fail, Json
from rerail.guard.wire.request import ClientRequest, Request


@dataclass(frozen=True)
class Fallback:
    upstream: Upstream
    model: str | None
    key: str | None


@dataclass(frozen=True)
class Received:
    """The client's body, decoded and as it came."""

    body: Json
    raw: bytes

    def spliced(self, body: Json) -> Json | bytes:
        """Unchanged fields go out as their own bytes, since encoding a long history again takes milliseconds."""
        if body is self.body:
            return self.raw
        fields = msgspec.json.decode(self.raw, type=dict[str, msgspec.Raw])
        return body | {name: fields[name] for name in fields.keys() & body if body[name] is self.body[name]}


@dataclass(frozen=True)
class Route:
    upstream: Upstream
    client: Client
    engine: Engine
    conversation: str = ""
    next_salt: str = ""  # for a retry that bypasses the cache
    received: Received | None = None
    fallback: Fallback | None = None
    model: str | None = None  # in place of the client's

    async def for_retry(self, retry: Retry) -> "Route":
        if not retry.fallback or not (fallback := self.fallback):
            return self
        client = fallback.upstream.client(bearer(fallback.key))
        identity = await fallback.upstream.identity(client)
        only_model = identity.models[0] if len(identity.models) == 1 else None
        return Route(fallback.upstream, client, identity.engine, model=fallback.model or only_model)

    async def spell(self, ask: ClientRequest, retry: Retry) -> Request | None:
        if self.model:
            ask = replace(ask, as_chat=Request(ask.as_chat.path, ask.as_chat.body | {"model": self.model}))
        return await self.engine.spell(self.client, ask, retry, self.next_salt)

    def accepted(self, retry: Retry) -> None:
        if retry.bypass_cache and self.engine.salts:
            self.upstream.salts.keep(self.conversation, self.next_salt)

    @contextlib.asynccontextmanager
    async def open(self, outgoing: Outgoing, target: str = "") -> AsyncIterator[aiohttp.ClientResponse]:
        """Leaving the block ends the generation, so that its slot is free."""
        body = self.received.spliced(outgoing.body) if self.received else outgoing.body
        reply = None
        try:
            reply = await self.client.open("POST", target or outgoing.path, json_payload(body))
            yield reply
        except aiohttp.ClientConnectorError:
            self.upstream.forget()
            raise
        finally:
            try:
                if reply is None or not reply.content.is_eof():
                    await self.engine.abort(self.client, outgoing)
            finally:
                if reply is not None:
                    reply.close()


def upstream_failure(error: Exception) -> Fail:
    """For the client, who is not told the upstream's address."""
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return Fail("rerail cannot reach its upstream. Check that the engine runs at the URL that rerail was given.")
    if isinstance(error, TimeoutError):
        return Fail("The upstream was silent for longer than rerail's --timeout.", 504)
    return Fail("The connection to the upstream broke before the reply was complete.")
