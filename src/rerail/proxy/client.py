"""HTTP to one server, with aiohttp."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import aiohttp
from yarl import URL

from rerail.guard.engines.engine import Engine
from rerail.guard.engines.identify import identify
from rerail.guard.engines.server import PROBE_SECONDS, Server, root_url
from rerail.guard.protocol import Answer, Probe, Probing
from rerail.guard.wire.encoding import encode
from rerail.guard.wire.events import Fail, Json

CONNECT_SECONDS = 10

T = TypeVar("T")


def base_url(text: str) -> URL:
    """Returns the root of a server, given with or without `/v1` or an endpoint. Raises `ValueError`."""
    return URL(root_url(text))


def new_session(silence: float | None = None) -> aiohttp.ClientSession:
    """Makes a session that adds no header of its own. `silence` is how many seconds a server may send nothing."""
    # One connection a request: closing it is how a generation is aborted, and engines drop idle ones unasked.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=silence),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
    )


async def request(session: aiohttp.ClientSession, method: str, url: str, **options: Any) -> aiohttp.ClientResponse:
    """Sends a request to exactly that URL, and follows no redirect."""
    return await session.request(method, URL(url, encoded=True), allow_redirects=False, **options)


async def ask(session: aiohttp.ClientSession, probe: Probe) -> Answer:
    options = {"headers": probe.headers, "data": probe.body or None, "timeout": aiohttp.ClientTimeout(probe.seconds)}
    try:
        async with await request(session, probe.method, probe.url, **options) as reply:
            return Answer(reply.status, await reply.text(errors="replace"), reply.headers.get("Server", ""))
    except (aiohttp.ClientError, TimeoutError):
        return Answer(0)


def upstream_failure(error: Exception) -> Fail:
    """Describes an error of aiohttp's for the client, who is not told the upstream's address."""
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return Fail("rerail cannot reach its upstream. Check that the engine runs at the URL that rerail was given.")
    if isinstance(error, TimeoutError):
        return Fail("The upstream was silent for longer than rerail's --timeout.", 504)
    return Fail("The connection to the upstream broke before the reply was complete.")


class Client(NamedTuple):
    """A server, and the headers with which rerail itself speaks to it."""

    session: aiohttp.ClientSession
    url: URL
    headers: Mapping[str, str]

    @property
    def server(self) -> Server:
        return Server.at(str(self.url), list(self.headers.items()))

    async def post(self, path: str, body: Json, **options: Any) -> aiohttp.ClientResponse:
        server = self.server
        return await request(
            self.session, "POST", server.url(path), data=encode(body), headers=server.json_headers, **options
        )

    async def ask(self, path: str, body: Json | None = None, seconds: float = PROBE_SECONDS) -> Answer:
        """Asks a short question about the server, which may go unanswered."""
        return await ask(self.session, self.server.probe(path, body, seconds))

    async def run(self, probing: Probing[T]) -> T:
        """Asks the questions of an engine's adapter, and returns its result."""
        try:
            probe = next(probing)
            while True:
                probe = probing.send(await ask(self.session, probe))
        except StopIteration as stop:
            result: T = stop.value
            return result

    async def identify(self) -> Engine | None:
        """Returns None if the server is down, busy or wants a key."""
        return await self.run(identify(self.server))
