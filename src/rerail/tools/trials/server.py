"""A server under trial."""

from dataclasses import dataclass
from time import monotonic

import aiohttp
import jmespath

from rerail.guard.engines.engine import Engine, Outgoing
from rerail.guard.headers import MODE, bearer
from rerail.guard.healing.policy import Mode, Policy
from rerail.guard.masking import keys_in
from rerail.guard.protocol import Answer
from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Error, Json
from rerail.guard.wire.request import CHAT, Request
from rerail.proxy.client import Client, ask, base_url
from rerail.tools.errors import ToolError
from rerail.tools.trials.reader import TrialReader
from rerail.tools.trials.trial import Trial

CANCELLED = "cancelled"
SILENCE_SECONDS = 600
ANY_LENGTH = 2**31  # tokens
_NAMED_MODELS = 8
_USUAL_PAUSE = 5  # seconds, where Retry-After is a date or a fraction


@dataclass(frozen=True)
class Server:
    client: Client
    engine: Engine
    model: str
    sensitivity: str = "normal"

    async def context_length(self) -> int:
        """The tokens that the model's context holds, if the server says. Ollama says so once the model is loaded."""
        path, key = ("/api/ps", "models") if self.engine.name == "ollama" else ("/v1/models", "data")
        listed = (await self.client.ask(path)).json.get(key)
        for entry in listed if isinstance(listed, list) else ():
            if isinstance(entry, dict) and str(entry.get("id") or entry.get("name")).startswith(self.model):
                size = jmespath.search("max_model_len || context_length || meta.n_ctx", entry)
                return size if size and isinstance(size, int) else ANY_LENGTH
        return ANY_LENGTH

    async def send(
        self, body: Json, path: str = CHAT, *, cut: bool = True, whole: bool = False, cancel_after: int | None = None
    ) -> Trial:
        """Streams a reply unless `whole`, and hangs up at a failure if `cut`, or after `cancel_after` tokens."""
        request = Request(path, {"model": self.model} | body | {"stream": False})
        if whole:
            request.body.pop("stream_options", None)
        outgoing = Outgoing(*request) if whole else self.engine.streamed(request)
        checkpoint, keys = self.engine.checkpoint(self.model), keys_in(self.client.headers.items())
        policy = Policy(sensitivity=self.sensitivity, checkpoint=checkpoint, keys=keys)
        guarded = self.client.headers.get(MODE) in ("stop", "heal")
        trial = TrialReader(CODECS[path].request(outgoing.body), policy, guarded=guarded)
        reader = CODECS[path].reader()
        began, status, error, retry_after = monotonic(), 0, "", None
        timeout = aiohttp.ClientTimeout(sock_read=SILENCE_SECONDS)
        try:
            async with await self.client.post(path, outgoing.body, timeout=timeout) as reply:
                if (status := reply.status) != 200:
                    trial.keep_note(await reply.read())
                    error = f"status {status}: {complaint(await reply.text(errors='replace'))}"
                    if status in (429, 503) and (pause := reply.headers.get("Retry-After")):
                        retry_after = int(pause) if pause.isdecimal() else _USUAL_PAUSE
                elif reply.content_type == "application/json":
                    trial.take([reader.whole(await reply.read())], monotonic() - began)
                else:
                    async for chunk in reply.content.iter_any():
                        trial.take(reader.feed(chunk), monotonic() - began)
                        if cancel_after is not None and trial.judge.count.generated >= cancel_after:
                            error = CANCELLED
                        if error or (cut and trial.judge.over):
                            if notice := self.engine.abort_notice(self.client.server, outgoing):
                                await ask(self.client.session, notice)
                            break
                    else:
                        trial.take(reader.close(), monotonic() - began)
        except (aiohttp.ClientError, TimeoutError) as broken:
            error = f"the connection failed ({type(broken).__name__})"
        return trial.close(monotonic() - began, status, error, retry_after)


async def connect(
    session: aiohttp.ClientSession,
    url: str,
    model: str | None = None,
    key: str | None = None,
    mode: Mode = "off",
    key_source: str = "RERAIL_API_KEY",
) -> Server:
    """`mode` is for a guard that may stand in front of the server. `key_source` is named if the key is refused."""
    client = client_for(session, url, key, mode)
    engine = await client.identify()
    if engine is None:
        raise _why_not(client, (await client.ask("/v1/models")).status, key_source)
    if not model and len(engine.models) > 1:
        listed = ", ".join(engine.models[:_NAMED_MODELS])
        raise ToolError(f"{client.url} has several models. Choose one with --model, such as {listed}.")
    return Server(client, engine, model or next(iter(engine.models), ""))


async def connect_peer(server: Server, url: str, key: str | None, key_variable: str) -> Server:
    """Connects to a second server, for the same model if it has that. `key_variable` is where its key comes from."""
    session = server.client.session
    model = await if_served(client_for(session, url, key), server.model)
    return await connect(session, url, model, key, key_source=key_variable)


def client_for(session: aiohttp.ClientSession, url: str, key: str | None, mode: Mode = "off") -> Client:
    try:
        return Client(session, base_url(url), bearer(key) | {MODE: mode})
    except ValueError as error:
        raise ToolError(f"Cannot use that URL: {error}.") from None


async def if_served(client: Client, model: object) -> str | None:
    """Returns the model's name if the server has it."""
    if not isinstance(model, str) or not (engine := await client.identify()):
        return None
    return model if not engine.models or {model, f"{model}:latest"} & {*engine.models} else None


def _why_not(client: Client, status: int, key_source: str) -> ToolError:
    if status in (401, 403):
        return ToolError(f"{client.url} refused the key (status {status}). Give its key in {key_source}.")
    if status:
        return ToolError(f"{client.url} is not ready (status {status}). Wait until it has loaded its model.")
    return ToolError(f"Nothing answers at {client.url}. Check that the server runs there.")


def complaint(text: str) -> str:
    """Finds the message in the body of an error."""
    body = Answer(200, text).json
    return Error.of(body.get("error") or body).message if body.keys() & {"error", "message"} else text
