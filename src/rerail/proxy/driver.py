"""Runs an `Exchange` between aiohttp's server and its client."""

from collections.abc import Sized

import aiohttp
from aiohttp import web

from rerail.embed.driver import AsyncDriver
from rerail.guard.exchange import Exchange
from rerail.guard.headers import unpacked
from rerail.guard.protocol import Answer, Data, Done, Ended, Head, Opened, Probe, Send, Write
from rerail.proxy import client
from rerail.proxy.batch_reader import BatchReader
from rerail.proxy.headers import forwarded

_BUSY = 8  # streams in one worker, from which on their events are read in batches


class ProxyDriver(AsyncDriver):
    """`streams` are all those under way in this worker."""

    def __init__(
        self, exchange: Exchange, session: aiohttp.ClientSession, request: web.Request, streams: Sized
    ) -> None:
        super().__init__(exchange)
        self.response = web.StreamResponse()
        self._session, self._client_request = session, request
        self._streams = streams
        self._reply: aiohttp.ClientResponse | None = None
        self._body: BatchReader

    async def open(self, send: Send) -> Opened | Ended:
        try:
            self._reply = await client.request(self._session, "POST", send.url, headers=send.headers, data=send.body)
        except (aiohttp.ClientError, TimeoutError) as error:
            return Ended(client.upstream_failure(error))
        self._body = BatchReader(self._reply.content)
        return Opened(self._reply.status, unpacked(forwarded(self._reply.headers)))

    async def read(self) -> Data | Ended:
        try:
            chunk = await self._body.read(may_wait=len(self._streams) >= _BUSY and self.exchange.may_batch)
        except (aiohttp.ClientError, TimeoutError) as error:
            return Ended(client.upstream_failure(error))
        return Data(chunk) if chunk else Ended()

    async def close(self) -> None:
        if self._reply:
            self._reply.close()

    async def ask(self, probe: Probe) -> Answer:
        return await client.ask(self._session, probe)

    async def write(self, command: Head | Write | Done) -> None:
        if isinstance(command, Write):
            await self.response.write(command.data)
        elif isinstance(command, Head):
            self.response = web.StreamResponse(status=command.status, headers=command.headers)
            await self.response.prepare(self._client_request)
        elif not command.error:
            await self.response.write_eof()
        elif transport := self._client_request.transport:
            transport.close()
