"""Who may see rerail's own paths. Incidents hold pieces of replies, so they are as private as the engine."""

import base64
import hmac
import re
from collections.abc import Callable, Iterable

from aiohttp import web

from rerail.guard.wire.request import CHAT
from rerail.proxy.admin import is_loopback, is_loopback_name
from rerail.proxy.client import Client
from rerail.proxy.service.shared import Shared
from rerail.proxy.settings import Settings

_CREDENTIAL = re.compile("auth|key|token|secret|pass|cookie", re.IGNORECASE)  # in the name of a header
_REFUSED = {401, 403, 407}
_SERVED = {200, 400, 404, 405, 500}  # not 422, which FastAPI answers before a handler can look at the key
_HOW_TO_SIGN_IN = (
    "Send rerail's token as a bearer token or a password. Start rerail with RERAIL_TOKEN to choose it. "
    "Otherwise it is in the dashboard's address, which rerail prints in full only on a terminal.\n"
)


class Access:
    """`keyless_client` gives a client of the engine that sends no key."""

    def __init__(self, settings: Settings, shared: Shared, keyless_client: Callable[[], Client]) -> None:
        self._settings, self._shared, self._keyless_client = settings, shared, keyless_client
        self._token = settings.token or shared.token
        self._cookie = f"rerail-token-{settings.port}"  # a browser gives all ports of a host the same cookies

    async def check(self, request: web.Request, *, shows_replies: bool) -> None:
        """Raises 401 or 403 unless the request may go on."""
        on_loopback = is_loopback(self._settings.host)
        # A web page can point a name of its own at 127.0.0.1, and then read what is served there.
        if on_loopback and not is_loopback_name(request.host):
            raise web.HTTPForbidden(text="This page answers only to localhost and loopback addresses.\n")
        if self.has_token(request):
            return
        if not on_loopback or self._settings.token or (shows_replies and not await self._engine_is_keyless()):
            raise web.HTTPUnauthorized(text=_HOW_TO_SIGN_IN, headers={"WWW-Authenticate": 'Basic realm="rerail"'})

    def has_token(self, request: web.Request) -> bool:
        offers = (request.query.get("token", ""), request.cookies.get(self._cookie, ""), _authorization(request))
        return any(hmac.compare_digest(offer.encode(errors="replace"), self._token.encode()) for offer in offers)

    @property
    def form_key(self) -> str:
        """Goes into each form. A page of another site can post a form here, but cannot read this."""
        return hmac.new(self._token.encode(), b"form", "sha256").hexdigest()

    def check_form(self, request: web.Request, key: str) -> None:
        """Raises 403 unless a form was sent from one of rerail's own pages."""
        own_hosts = request.host, request.headers.get("X-Forwarded-Host")
        if site := request.headers.get("Sec-Fetch-Site"):  # browsers send it only over HTTPS or to loopback
            is_own = site == "same-origin"
        else:
            is_own = request.headers.get("Origin", request.host).rpartition("://")[2] in own_hosts
        if not is_own or not hmac.compare_digest(key.encode(errors="replace"), self.form_key.encode()):
            raise web.HTTPForbidden(text="This form did not come from the dashboard. Load its page again.\n")

    def sign_in(self, request: web.Request, response: web.StreamResponse) -> None:
        """Keeps a browser signed in if its address has the token."""
        if "token" in request.query and self.has_token(request):
            # With no path, the browser takes the page's own, which may have a gateway's prefix.
            response.set_cookie(self._cookie, self._token, path="", httponly=True, samesite="Lax")

    async def note_reply(self, header_names: Iterable[str], *, has_incidents: bool) -> bool:
        """Learns from a request that the engine served. Returns whether its incidents are only for the token."""
        if not any(map(_CREDENTIAL.search, header_names)):
            self._shared.keyless.value = True
        elif has_incidents:
            self._shared.keyless.value = False  # until probes show that the key was a dummy, as SDKs always send one
            if await self._statuses_without_key() <= _SERVED and await self._takes_post_without_key():
                self._shared.keyless.value = True
                return False
            return True
        return False

    async def engine_asks_for_key(self) -> bool:
        return bool(await self._statuses_without_key() & _REFUSED)

    async def _engine_is_keyless(self) -> bool:
        """False unless the engine has shown it. While it is down, what it showed last holds."""
        if await self.engine_asks_for_key():
            self._shared.keyless.value = False
        elif not self._shared.keyless.value:
            self._shared.keyless.value = await self._takes_post_without_key()
        return self._shared.keyless.value

    async def _takes_post_without_key(self) -> bool:
        """Some engines check the key only of a POST. An empty one generates nothing."""
        return (await self._keyless_client().ask(CHAT, {})).status in _SERVED

    async def _statuses_without_key(self) -> set[int]:
        """llama.cpp lists its models to anybody, but checks the key of any request to the chat path."""
        return {(await self._keyless_client().ask(path)).status for path in ("/v1/models", CHAT)}


def _authorization(request: web.Request) -> str:
    """The bearer token, or the password."""
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return value.strip()
    try:
        return base64.b64decode(value).decode().partition(":")[2]
    except ValueError:
        return ""
