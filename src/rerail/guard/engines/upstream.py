"""A server behind the guard, and what has been learnt about it."""

import asyncio
import logging
import time
from collections.abc import Mapping

import aiohttp
from yarl import URL

from rerail.guard.engines.client import Client
from rerail.guard.engines.drafts import Drafts
from rerail.guard.engines.engine import RunningUsage
from rerail.guard.engines.identify import ENGINES, Identity, identify
from rerail.guard.engines.salts import Salts

_METRICS_EVERY, _METRICS_WITHOUT_DRAFTS_EVERY = 1, 300  # seconds

log = logging.getLogger("rerail")


class Upstream:
    def __init__(self, session: aiohttp.ClientSession, url: URL, engine: str | None = None) -> None:
        self.url = url
        self.drafts = Drafts()
        self.salts = Salts()
        self.known: Identity | None = None
        self._session = session
        self._chosen = ENGINES[engine] if engine else None
        self._metrics_due = 0.0
        self._reading_metrics: asyncio.Task[None] | None = None

    def client(self, headers: Mapping[str, str]) -> Client:
        return Client(self._session, self.url, headers)

    async def identity(self, client: Client) -> Identity:
        """Asked for with each request's own key until it is known, so the server may start after us."""
        if self.known is None and (found := await identify(client)):
            self.known = found._replace(engine=self._chosen or found.engine)
            log.debug("%s is %s", self.url, self.known.engine.name)
        return self.known or Identity(self._chosen or ENGINES["generic"])

    async def is_up(self, client: Client) -> bool:
        """One that wants a key is up, and one that is loading is not."""
        if (await client.ask("/v1/models")).status in (0, 502, 503):
            self.forget()
            return False
        await self.identity(client)
        return True

    def forget(self) -> None:
        """The server went away, and another may come in its place."""
        self.known = None

    def watch_drafts(self, client: Client) -> None:
        """Reads the metrics now and then. These engines tell of a request's drafts only if it runs to its end."""
        if self.known and isinstance(self.known.engine, RunningUsage) and time.monotonic() > self._metrics_due:
            self._metrics_due = time.monotonic() + _METRICS_WITHOUT_DRAFTS_EVERY
            self._reading_metrics = asyncio.create_task(self._read_metrics(client))

    async def _read_metrics(self, client: Client) -> None:
        answer = await client.ask("/metrics")
        if self.drafts.read_metrics(answer.text):
            self._metrics_due = time.monotonic() + _METRICS_EVERY
        else:
            self.drafts.recent = None
