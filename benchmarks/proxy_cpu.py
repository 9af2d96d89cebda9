"""CPU per streamed event, for each API, beside nginx in the same run.

    python -m benchmarks.proxy_cpu CORPUS_FOLDER

64 streams of real model text at once, an event every 20 ms each, with detection on. Needs nginx on PATH.
"""

import argparse
import asyncio
import json
import lzma
import multiprocessing
import random
import statistics
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web

from rerail.proxy.server import run
from testbed.dialects import STREAMS, Reply
from testbed.servers import free_port, rerail, running

STREAMS_AT_ONCE, EVENTS, INTERVAL = 64, 500, 0.02
CHAT = "/v1/chat/completions"
NGINX = """
daemon off; master_process off; pid {home}/pid; error_log stderr;
events {{}}
http {{
    access_log off;
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass {upstream}; proxy_buffering off; proxy_http_version 1.1; }}
    }}
}}
"""


def real_texts(corpus):
    with lzma.open(corpus / "ordinary.jsonl.xz", "rt", encoding="utf-8") as lines:
        texts = [
            row["text"] for row in map(json.loads, lines) if len(row["text"]) > 3000 and row["channel"] == "content"
        ]
    return ["".join(Reply().deltas(text)[:EVENTS]) for text in random.Random(0).sample(texts, STREAMS_AT_ONCE)]


def serve_upstream(port, texts):
    async def answer(request):
        body, loop = await request.json(), asyncio.get_running_loop()
        native = request.path.startswith("/api/")
        response = web.StreamResponse(
            headers={"Content-Type": "application/x-ndjson" if native else "text/event-stream"}
        )
        await response.prepare(request)
        number = int(request.headers["Text"])
        due = loop.time() + INTERVAL * number / STREAMS_AT_ONCE
        for event in STREAMS[request.path]([Reply(texts[number])], body):
            due += INTERVAL
            await asyncio.sleep(due - loop.time())
            await response.write(event)
        return response

    async def models(request):
        return web.json_response({"data": []})

    app = web.Application()
    app.add_routes([web.post("/{path:.*}", answer), web.get("/v1/models", models)])
    run(web._run_app(app, host="127.0.0.1", port=port, print=None, access_log=None))


@contextmanager
def nginx(upstream):
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        config = Path(home, "nginx.conf")
        config.write_text(NGINX.format(home=home, port=port, upstream=upstream))
        with running(["nginx", "-c", config], f"http://127.0.0.1:{port}/v1/models") as process:
            yield f"http://127.0.0.1:{port}", process


async def cost(url, process, path):
    """Microseconds of CPU, user and system, an event."""
    asked = {"prompt": "Go on."} if path in ("/v1/completions", "/api/generate") else {}
    asked = asked or {"input" if path == "/v1/responses" else "messages": [{"role": "user", "content": "Go on."}]}

    async def one(http, number):
        body = {"model": "m", "stream": True, **asked}
        async with http.post(url + path, json=body, headers={"Text": str(number)}) as reply:
            stream = await reply.read()
        assert b'"rerail"' not in stream, "the guard changed a healthy reply"
        return stream.count(b"\n" if path.startswith("/api/") else b"\n\n")

    before = sum(psutil.Process(process.pid).cpu_times()[:2])
    async with aiohttp.ClientSession() as http:
        events = sum(await asyncio.gather(*(one(http, number) for number in range(STREAMS_AT_ONCE))))
    return (sum(psutil.Process(process.pid).cpu_times()[:2]) - before) / events * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chat-only", action="store_true")
    args = parser.parse_args()
    port = free_port()
    upstream = f"http://127.0.0.1:{port}"
    multiprocessing.Process(target=serve_upstream, args=(port, real_texts(args.corpus)), daemon=True).start()
    with ExitStack() as stack:
        arms = {"nginx": (*stack.enter_context(nginx(upstream)), CHAT)}
        generic = stack.enter_context(rerail(upstream))
        arms |= {path: (*generic, path) for path in ([CHAT] if args.chat_only else STREAMS)}
        for engine in ("vllm", "llamacpp"):  # for these, running figures are read and taken out of every event
            arms[f"{CHAT} as {engine}"] = (*stack.enter_context(rerail(upstream, "--engine", engine)), CHAT)
        rounds = [{name: run(cost(*arm)) for name, arm in arms.items()} for _ in range(args.rounds)]
    print(f"{'median of ' + str(args.rounds):36}  µs/event  × nginx  × chat")
    for name in arms:
        ratios = (statistics.median(costs[name] / costs[peer] for costs in rounds) for peer in ("nginx", CHAT))
        print(f"{name:36}  {statistics.median(costs[name] for costs in rounds):8.1f}", *(f"{r:7.2f}" for r in ratios))


if __name__ == "__main__":
    main()
