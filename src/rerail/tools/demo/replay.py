"""An upstream that replays what a real engine answered. `testbed/record_demo.py` makes the recording."""

import asyncio
from collections import Counter
from importlib.resources import files

import msgspec
from aiohttp import web
from msgspec import Struct

from rerail.guard.wire.events import Json
from rerail.guard.wire.framing import DONE, sse
from rerail.guard.wire.request import CHAT

_GUARDED_PAUSE = 0.004  # seconds a token, so that a cut comes before the end, as with a real engine


class Take(Struct):
    prefill: str
    deltas: list[str]
    finish_reason: str


class Scene(Struct):
    title: str
    fault: str
    request: Json
    takes: list[Take]  # the unguarded reply, then the answer to each retry


class Recording(Struct):
    source: str
    scenes: list[Scene]


def load_recording() -> Recording:
    return msgspec.json.decode(files(__package__).joinpath("recording.json").read_bytes(), type=Recording)


def replaying(recording: Recording) -> web.Application:
    scenes = {scene.request["messages"][0]["content"]: scene for scene in recording.scenes}
    calls: Counter[str] = Counter()

    async def answer(request: web.Request) -> web.StreamResponse:
        messages = (await request.json())["messages"]
        scene = scenes[messages[0]["content"]]
        number = max(0, calls[scene.title] - 1)  # each is asked for unguarded, then guarded, then by retries
        pause = _GUARDED_PAUSE if calls[scene.title] else 0
        calls[scene.title] += 1
        prefill = messages[1]["content"] if len(messages) > 1 else ""
        if number >= len(scene.takes) or scene.takes[number].prefill != prefill:
            raise web.HTTPNotFound(text="The engine was never asked this.")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        take = scene.takes[number]
        for delta in take.deltas:
            await response.write(sse({"choices": [{"index": 0, "delta": {"content": delta}}]}))
            await asyncio.sleep(pause)
        await response.write(sse({"choices": [{"index": 0, "delta": {}, "finish_reason": take.finish_reason}]}) + DONE)
        return response

    app = web.Application()
    app.router.add_post(CHAT, answer)
    return app
