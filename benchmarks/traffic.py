"""Real model text, and an upstream that speaks it at a set pace, in a process of its own."""

import asyncio
import json
import lzma
import multiprocessing
import random
import re
from contextlib import contextmanager

from aiohttp import web

from rerail.proxy.server import listening, run
from testbed.dialects import STREAMS, Reply
from testbed.servers import free_port

LOOP = " And then the boats come home again to the harbour wall." * 300


def real_texts(corpus, count, events):
    with lzma.open(corpus / "ordinary.jsonl.xz", "rt", encoding="utf-8") as lines:
        rows = (row for row in map(json.loads, lines) if row["channel"] == "content")
        texts = [row["text"] for row in rows if len(row["text"]) > 6 * events]
    return ["".join(Reply().deltas(text)[:events]) for text in random.Random(0).sample(texts, count)]


def request_for(path, number):
    """Asks `paced_upstream` for one of its texts."""
    said = f"Go on with #{number}."
    turns = {"input" if path == "/v1/responses" else "messages": [{"role": "user", "content": said}]}
    return {
        "model": "m",
        "stream": True,
        **({"prompt": said} if path in ("/v1/completions", "/api/generate") else turns),
    }


def paced_upstream(texts, interval, *, looping_every=0):
    async def answer(request):
        body, loop = await request.json(), asyncio.get_running_loop()
        number = int([*re.findall(r"#(\d+)", await request.text()), 1][0])  # a canary has none
        text = texts[number % len(texts)]
        if looping_every and number % looping_every == 0:
            text = " The end came at last." if body.get("continue_final_message") else text[: len(text) // 4] + LOOP
        native = request.path.startswith("/api/")
        response = web.StreamResponse(
            headers={"Content-Type": "application/x-ndjson" if native else "text/event-stream"}
        )
        await response.prepare(request)
        due = loop.time() + interval * (number % len(texts)) / len(texts)  # spread out, as real streams are
        for event in STREAMS[request.path]([Reply(text)], body):
            due += interval
            await asyncio.sleep(due - loop.time())
            try:
                await response.write(event)
            except ConnectionError:  # the guard cut a loop
                break
        return response

    async def models(request):
        return web.json_response({"data": []})

    app = web.Application()
    app.add_routes([*(web.post(path, answer) for path in STREAMS), web.get("/v1/models", models)])
    return in_a_process(app)


@contextmanager
def in_a_process(app):
    async def serve():
        async with listening(app, port):
            started.set()
            await asyncio.Event().wait()

    processes = multiprocessing.get_context("fork")
    port, started = free_port(), processes.Event()
    process = processes.Process(target=lambda: run(serve()))
    process.start()
    try:
        started.wait()
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
