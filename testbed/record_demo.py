"""Records what `rerail demo` replays. Run it again when a change to detection moves a cut.

python -m testbed.record_demo
"""

import asyncio
from pathlib import Path

import aiohttp
import msgspec
from aiohttp import web

from rerail.guard.wire.framing import objects
from rerail.guard.wire.request import CHAT
from rerail.proxy.server import listening
from rerail.tools.demo import replay
from rerail.tools.demo.play import guard_before, play
from testbed.servers import NO_STOP, llamacpp

SOURCE = "llama.cpp b9222 and SmolLM2-135M-Instruct"
SALAD = {"max_tokens": 500, "temperature": 1.3, "top_k": -1, "top_p": 1, "min_p": 0}
# Title, fault, engine, prompt, sampling, and the action to show: seeds are tried until the guard takes it.
SCENES = [
    ("Loop", "4-bit weights", ["Q4_0"], "Write a long poem about the ocean.", {"temperature": 0.3}, "healed"),
    ("Garble", "sampling with no cut-off", ["Q8_0"], "What is the capital of Italy?", SALAD, "healed"),
    (
        "Runaway",
        "the server does not stop at the end of the turn",
        [*NO_STOP, "--special"],
        "Hi",
        {"max_tokens": 200},
        "stopped",
    ),
    ("Leak", "special tokens are shown", ["Q8_0", "--special"], "Name the capital of France.", {}, "cleaned"),
]


def recorder(url, takes):
    """Reads each reply to its end before passing it on. The guarded first attempt gets the unguarded reply."""
    streams = []

    async def answer(request):
        body = await request.json()
        if len(streams) == 1:
            streams.append(streams[0])
        else:
            async with aiohttp.request("POST", url + CHAT, json=body) as reply:
                streams.append(await reply.read())
            choices = [choice for chunk in objects(streams[-1]) for choice in chunk.get("choices", ())]
            deltas = [text for choice in choices if (text := choice["delta"].get("content"))]
            prefill = "".join(message["content"] for message in body["messages"][1:])
            takes.append(replay.Take(prefill, deltas, choices[-1]["finish_reason"] or ""))
        return web.Response(body=streams[-1], content_type="text/event-stream")

    app = web.Application()
    app.router.add_post(CHAT, answer)
    return app


async def record(url, title, fault, prompt, sampling, action):
    for seed in range(200):
        request = {"messages": [{"role": "user", "content": prompt}], "max_tokens": 700, "seed": seed, **sampling}
        scene = replay.Scene(title, fault, request, [])
        async with listening(recorder(url, scene.takes)) as upstream, guard_before(upstream, "llamacpp") as guard:
            _, guarded = await play(guard, scene, "recorded")
        print(title, seed, guarded.ending, guarded.note, flush=True)
        whole = all(take.finish_reason for take in scene.takes) and len(scene.takes) <= 2
        wanted = (title.lower(), action, "stop")
        if whole and (guarded.note.get("kind"), guarded.note.get("action"), guarded.ending) == wanted:
            return scene
    raise SystemExit(f"No seed gave a {title.lower()} that was {action}.")


if __name__ == "__main__":
    scenes = []
    for title, fault, engine, *details in SCENES:
        with llamacpp(*engine) as url:
            scenes.append(asyncio.run(record(url, title, fault, *details)))
    recording = msgspec.json.encode(replay.Recording(SOURCE, scenes))
    Path(replay.__file__).with_name("recording.json").write_bytes(recording + b"\n")
