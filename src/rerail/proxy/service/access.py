"""Who may see rerail's own paths. Incidents hold pieces of replies."""

import base64
import binascii
import hmac

from aiohttp import web

from rerail.proxy.admin import is_loopback
from rerail.proxy.settings import Settings


def check_access(request: web.Request, settings: Settings) -> None:
    if is_loopback(settings.host):
        # A web page can point a name of its own at 127.0.0.1, and then read what is served there.
        name = request.host.lower().rsplit(":", 1)[0] if not request.host.endswith("]") else request.host
        if not is_loopback(name.strip("[]")):
            raise web.HTTPForbidden(text="This page answers only to localhost and loopback addresses.\n")
    elif not settings.token:
        raise web.HTTPForbidden(text="Off loopback this page needs a token. Start rerail with --token.\n")
    if settings.token and not hmac.compare_digest(_offered_token(request), settings.token.encode()):
        raise web.HTTPUnauthorized(
            text="Send rerail's --token as a bearer token, or as the password with any user name.\n",
            headers={"WWW-Authenticate": 'Basic realm="rerail"'},
        )


def _offered_token(request: web.Request) -> bytes:
    scheme, _, value = request.headers.get("Authorization", "").encode(errors="replace").partition(b" ")
    if scheme.lower() != b"basic":
        return value.strip()
    try:
        return base64.b64decode(value).partition(b":")[2]
    except binascii.Error:
        return b""
