"""A server under trial."""

from dataclasses import dataclass
from time import monotonic

import aiohttp

from rerail.guard.engines import Outgoing
from rerail.guard.engines.client import Answer, Client, base_url, bearer, json_payload
from rerail.guard.engines.identify import Identity, identify
from rerail.guard.healing import Mode, Policy
from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Error, Json
from rerail.guard.wire.request import CHAT, Request
from rerail.proxy.headers import MODE
from rerail.tools.errors import KeyRefused, ToolError
from rerail.tools.trials.hearing import Hearing
from rerail.tools.trials.trial import Trial

CANCELLED = "cancelled"
SILENCE_SECONDS = 600
_NAMED_MODELS = 8


@dataclass(frozen=True)
class Server:
    client: Client
    identity: Identity
    model: str
    sensitivity: str = "normal"

    async def send(
        self, body: Json, path: str = CHAT, *, cut: bool = True, whole: bool = False, cancel_after: int | None = None
    ) -> Trial:
        """Streams a reply unless `whole`, and hangs up at a failure if `cut`, or after `cancel_after` tokens."""
        request = Request(path, {"model": self.model} | body | {"stream": False})
        if whole:
            request.body.pop("stream_options", None)
        outgoing = Outgoing(*request) if whole else self.identity.engine.streaming(request)
        policy = Policy(mode="heal", sensitivity=self.sensitivity, served_model=self.identity.checkpoint)
        hearing, reader = Hearing(CODECS[path].request(outgoing.body), policy), CODECS[path].reader()
        began, status, error = monotonic(), 0, ""
        timeout = aiohttp.ClientTimeout(sock_read=SILENCE_SECONDS)
        try:
            async with await self.client.open("POST", path, json_payload(outgoing.body), timeout=timeout) as reply:
                if (status := reply.status) != 200:
                    hearing.notice(await reply.read())
                    error = f"status {status}: {_complaint(await reply.text(errors='replace'))}"
                elif reply.content_type == "application/json":
                    hearing.take([reader.whole(await reply.read())], monotonic() - began)
                else:
                    async for chunk in reply.content.iter_any():
                        hearing.take(reader.feed(chunk), monotonic() - began)
                        if cancel_after is not None and hearing.tokens >= cancel_after:
                            error = CANCELLED
                        if error or (cut and hearing.failed):
                            await self.identity.engine.abort(self.client, outgoing)
                            break
                    else:
                        hearing.take(reader.close(), monotonic() - began)
        except (aiohttp.ClientError, TimeoutError) as broken:
            error = f"the connection failed ({type(broken).__name__})"
        return hearing.close(monotonic() - began, status, error)


async def connect(
    session: aiohttp.ClientSession, url: str, model: str | None = None, key: str | None = None, mode: Mode = "off"
) -> Server:
    """`mode` is for a guard that may stand in front of the server."""
    try:
        client = Client(session, base_url(url), bearer(key) | {MODE: mode})
    except ValueError as error:
        raise ToolError(f"Cannot use that URL: {error}.") from None
    identity = await identify(client)
    if identity is None:
        raise _why_not(client, (await client.ask("/v1/models")).status)
    if not model and len(identity.models) > 1:
        listed = ", ".join(identity.models[:_NAMED_MODELS])
        raise ToolError(f"{client.url} has several models. Choose one with --model, such as {listed}.")
    return Server(client, identity, model or next(iter(identity.models), ""))


def _why_not(client: Client, status: int) -> ToolError:
    if status in (401, 403):
        return KeyRefused(f"{client.url} refused the key (status {status}). Give its key in RERAIL_API_KEY.")
    if status:
        return ToolError(f"{client.url} is not ready (status {status}). Wait until it has loaded its model.")
    return ToolError(f"Nothing answers at {client.url}. Check that the server runs there.")


def _complaint(text: str) -> str:
    body = Answer(200, text).json
    return Error.of(body.get("error") or body).message if body.keys() & {"error", "message"} else text
