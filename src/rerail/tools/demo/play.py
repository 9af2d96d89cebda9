"""Sends the request of a scene through a guard, and plays the recorded demo."""

import contextlib
from collections.abc import AsyncIterator, Callable

import aiohttp

from rerail.guard.headers import MODE
from rerail.guard.healing.tokens import estimate
from rerail.guard.options import Hold
from rerail.guard.wire.collector import ReplyCollector
from rerail.guard.wire.events import Json, Text
from rerail.guard.wire.framing import objects
from rerail.guard.wire.openai import ChunkReader
from rerail.guard.wire.request import CHAT
from rerail.proxy.app import Proxy
from rerail.proxy.client import Client, base_url, new_session
from rerail.proxy.server import listening
from rerail.proxy.settings import Settings
from rerail.tools.demo.replay import Scene, load_recording, replaying
from rerail.tools.demo.view import Seen, say, show_scene
from rerail.tools.errors import ToolError


async def show_recorded() -> None:
    recording = load_recording()
    say(f"This demo runs the real proxy. The server behind it replays replies recorded from {recording.source}.")
    async with listening(replaying(recording)) as url, guard_before(url, "llamacpp") as guard:
        for scene in recording.scenes:
            show_scene(f"{scene.title}: {scene.fault}", scene, *await play(guard, scene, "recorded"))
    say("To guard a server of your own, run: rerail serve http://127.0.0.1:8080")


@contextlib.asynccontextmanager
async def guard_before(url: str, engine: str | None = None, hold: Hold = "all") -> AsyncIterator[Client]:
    # Holding each reply whole makes a cut independent of timing, so a recorded retry fits it.
    proxy = Proxy(Settings(upstream=url, engine=engine, hold=hold), report=lambda outcome: None)
    async with listening(proxy.app) as guard, new_session() as session:
        yield Client(session, base_url(guard), {})


async def play(guard: Client, scene: Scene, model: str) -> tuple[Seen, Seen]:
    body = scene.request | {"model": model, "stream": True}
    return await ask(guard, body, "off"), await ask(guard, body, "heal")


async def ask(guard: Client, body: Json, mode: str, show: Callable[[str], None] = lambda text: None) -> Seen:
    """Streams a reply through the guard in this mode, and calls `show` with each piece of text as it arrives."""
    guard = guard._replace(headers={**guard.headers, MODE: mode})
    reader, collector, stream = ChunkReader(), ReplyCollector(), b""
    try:
        async with await guard.post(CHAT, body) as reply:
            async for chunk in _events_of(reply):
                stream += chunk
                events = [event for frame in reader.feed(chunk) for event in frame.events]
                collector.add(events)
                show("".join(event.text for event in events if isinstance(event, Text)))
    except aiohttp.ClientError:
        raise ToolError("The server broke off its reply. Check its log.") from None
    deltas = [delta for pieces in collector.choice().pieces.values() for delta in pieces]
    ending = collector.choice().ending or ("an error" if collector.error else "no ending")
    note: Json = next((chunk["rerail"] for chunk in objects(stream) if "rerail" in chunk), {})
    tokens = round(sum(map(estimate, deltas))) + note.get("discarded_tokens", 0)
    return Seen("".join(deltas), ending, tokens, note)


async def _events_of(reply: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """Yields the stream. An error of the guard's own is a verdict on the reply, so it is yielded as one event."""
    if reply.status == 200:
        async for chunk in reply.content.iter_any():
            yield chunk
    elif b'"rerail"' in (error := await reply.read()):
        yield b"data: %b\n\n" % error
    else:
        raise ToolError(f"The server answered {reply.status}: {error.decode(errors='replace')[:300]!r}")
