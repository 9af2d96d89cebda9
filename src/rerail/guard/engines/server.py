"""Where a server's routes are, and how a side question is put to it."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from rerail.guard.headers import Headers, without
from rerail.guard.protocol import Probe
from rerail.guard.wire.encoding import encode
from rerail.guard.wire.events import Json

PROBE_SECONDS = 3
# Gateways and hosted endpoints put the APIs under prefixes of their own, so a path is known by its ending.
_API = re.compile(r"(?:/chat/completions|/completions|/responses|(?<=/v1)/messages|/api/chat|/api/generate)\Z")
_ENDPOINT = re.compile(r"(/v1(/chat/completions|/completions|/responses|/messages|/models)?|/api/(chat|generate))$")


class Server(NamedTuple):
    """A server as one client reaches it."""

    root: str
    v1: str  # the base of the OpenAI and Anthropic routes
    headers: Headers
    query: str = ""  # with its question mark

    @classmethod
    def at(cls, url: str, headers: Headers) -> "Server":
        """Takes the URL as a user gives it. Raises `ValueError`."""
        root = root_url(url)
        return cls(root, f"{root}/v1", headers)

    def url(self, path: str) -> str:
        return (self.v1 + path.removeprefix("/v1") if path.startswith("/v1/") else self.root + path) + self.query

    @property
    def json_headers(self) -> Headers:
        return [*without(self.headers, "Content-Type"), ("Content-Type", "application/json")]

    def probe(self, path: str, body: Json | None = None, seconds: float = PROBE_SECONDS) -> Probe:
        if body is None:
            return Probe("GET", self.url(path), without(self.headers, "Content-Type"), b"", seconds)
        return Probe("POST", self.url(path), self.json_headers, encode(body), seconds)


def api_path(url: str) -> str | None:
    """Names the API that a URL belongs to, by its usual path. Returns None if the guard knows none there."""
    match = _API.search(url.partition("?")[0])
    if not match:
        return None
    return match[0] if match[0].startswith("/api/") else f"/v1{match[0]}"


def is_unknown_api(path: str) -> bool:
    """Whether a path is one where an engine generates text in an API of its own, which the guard cannot read."""
    return path.endswith(("/generate", "/completion", "/infill", "/invocations", "/completions/batch"))


def server_of(url: str, headers: Headers) -> Server:
    """Finds the server behind the URL of an API."""
    address, mark, query = url.partition("?")
    base = _API.sub("", address)
    v1 = f"{base}/v1" if address.startswith(f"{base}/api/") else base
    return Server(v1.removesuffix("/v1"), v1, headers, mark + query)


def root_url(text: str) -> str:
    """Returns the root of a server, given with or without `/v1` or an endpoint. Raises `ValueError`."""
    try:
        url = urlsplit(text.strip())
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0 and not url.query
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("this is not a server's URL: write it like http://127.0.0.1:8080")
    if url.username or url.password:
        raise ValueError("the URL has a password in it: let the clients send their keys, which pass through")
    return f"{url.scheme}://{url.netloc}{_ENDPOINT.sub('', url.path.rstrip('/'))}"
