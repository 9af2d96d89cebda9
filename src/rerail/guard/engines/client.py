"""HTTP to one server."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from rerail.guard.wire.events import Json

CONNECT_SECONDS = 10
QUESTION_SECONDS = 3
_ENDPOINT = re.compile(r"(/v1(/chat/completions|/completions|/responses|/messages|/models)?|/api/(chat|generate))$")


def base_url(text: str) -> URL:
    """The root of a server, given with or without `/v1` or an endpoint."""
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.query_string:
        raise ValueError("this is not a server's URL: write it like http://127.0.0.1:8080")
    if url.user or url.password:
        raise ValueError("the URL has a password in it: let the clients send their keys, which pass through")
    return url.with_path(_ENDPOINT.sub("", url.path.rstrip("/")))


def new_session() -> aiohttp.ClientSession:
    # One connection a request: closing it is how a generation is aborted, and engines drop idle ones unasked.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
    )


class Answer(NamedTuple):
    status: int  # 0 if the server did not answer
    text: str = ""
    server: str = ""

    @property
    def json(self) -> Json:
        try:
            return msgspec.json.decode(self.text, type=dict[str, Any]) if self.status == 200 else {}
        except msgspec.DecodeError:
            return {}


class Client(NamedTuple):
    """A server, and the headers of the client on whose behalf we speak to it."""

    session: aiohttp.ClientSession
    url: URL
    headers: Mapping[str, str]

    async def open(self, method: str, target: str, body: Any = None, **options: Any) -> aiohttp.ClientResponse:
        url = URL(str(self.url).rstrip("/") + target, encoded=True)
        headers = CIMultiDict(self.headers)
        if isinstance(body, aiohttp.BytesPayload):  # the session adds no header of its own, not even the payload's
            headers["Content-Type"] = body.content_type
        return await self.session.request(method, url, data=body, headers=headers, allow_redirects=False, **options)

    async def ask(self, path: str, body: Json | None = None, seconds: float = QUESTION_SECONDS) -> Answer:
        """A short question about the server, which may go unanswered."""
        method, data = ("GET", None) if body is None else ("POST", json_payload(body))
        try:
            async with await self.open(method, path, data, timeout=aiohttp.ClientTimeout(seconds)) as reply:
                return Answer(reply.status, await reply.text(errors="replace"), reply.headers.get("Server", ""))
        except (aiohttp.ClientError, TimeoutError):
            return Answer(0)


def bearer(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def json_payload(body: Json | bytes) -> aiohttp.BytesPayload:
    data = body if isinstance(body, bytes) else msgspec.json.encode(body)
    return aiohttp.BytesPayload(data, content_type="application/json")
