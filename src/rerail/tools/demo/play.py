"""Runs the scenes."""

import contextlib
from collections.abc import AsyncIterator

import aiohttp

from rerail.guard.headers import MODE, bearer
from rerail.guard.healing.tokens import estimate
from rerail.guard.wire.collector import ReplyCollector
from rerail.guard.wire.events import Json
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
from rerail.tools.trials.server import connect


async def show_recorded() -> None:
    recording = load_recording()
    say(f"The proxy below is the real one, over HTTP. Its upstream replays replies recorded from {recording.source}.")
    async with listening(replaying(recording)) as url, guard_before(url, "llamacpp") as guard:
        for scene in recording.scenes:
            show_scene(f"{scene.title}: {scene.fault}", scene, *await play(guard, scene, "recorded"))
    say("To guard a server of your own: rerail serve http://127.0.0.1:8080")


async def show_live(url: str, model: str | None, key: str | None) -> None:
    async with new_session() as session:
        engine = (await connect(session, url, "any", key)).engine
    if not (model := model or next(iter(engine.models), None)):
        raise ToolError(f"{url} lists no model. Name one with --model.")
    say(f"Live: {model} on {engine.name}. The requests invite failures, but a sound server may have none.")
    async with guard_before(url) as guard:
        for scene in load_recording().scenes:
            without, guarded = await play(guard._replace(headers=bearer(key)), scene, model)
            show_scene(f"An invitation to {scene.title.lower()}", scene, without, guarded)
    say(f"To guard it: rerail serve {url}")


@contextlib.asynccontextmanager
async def guard_before(url: str, engine: str | None = None) -> AsyncIterator[Client]:
    # Holding each reply whole makes a cut independent of timing, so a recorded retry fits it.
    proxy = Proxy(Settings(upstream=url, engine=engine, hold="all"), report=lambda outcome: None)
    async with listening(proxy.app) as guard, new_session() as session:
        yield Client(session, base_url(guard), {})


async def play(guard: Client, scene: Scene, model: str) -> tuple[Seen, Seen]:
    body = scene.request | {"model": model, "stream": True}
    return await _ask(guard, body, "off"), await _ask(guard, body, "heal")


async def _ask(guard: Client, body: Json, mode: str) -> Seen:
    guard = guard._replace(headers={**guard.headers, MODE: mode})
    try:
        async with await guard.post(CHAT, body) as reply:
            stream = await reply.read()
    except aiohttp.ClientError:
        raise ToolError("The server broke off its reply. Check its log.") from None
    if reply.status != 200 and b'"rerail"' not in stream:
        raise ToolError(f"The server answered {reply.status}: {stream.decode(errors='replace')[:300]!r}")
    if reply.status != 200:
        stream = b"data: %b\n\n" % stream
    collector = ReplyCollector()
    collector.add(event for frame in ChunkReader().feed(stream) for event in frame.events)
    deltas = [delta for pieces in collector.choice().pieces.values() for delta in pieces]
    ending = collector.choice().ending or ("an error" if collector.error else "no ending")
    note: Json = next((chunk["rerail"] for chunk in objects(stream) if "rerail" in chunk), {})
    tokens = round(sum(map(estimate, deltas))) + note.get("discarded_tokens", 0)
    return Seen("".join(deltas), ending, tokens, note)
