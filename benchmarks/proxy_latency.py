"""What the guard adds to the first token and to the end of a healthy reply, beside the same upstream asked directly.

python -m benchmarks.proxy_latency CORPUS_FOLDER
"""

import asyncio
import json
import statistics
import sys
import time
from itertools import cycle
from pathlib import Path

import aiohttp
from aiohttp import web

from benchmarks.traffic import in_a_process, real_texts
from rerail.proxy.server import run
from testbed.dialects import STREAMS, Reply
from testbed.servers import rerail

ROUNDS = 25
REPLY = Reply("Opening words of a short reply, which is spoken at an even pace and soon comes to its end.")
TOOL = {"name": "read", "description": "Reads a file.", "parameters": {"type": "object"}}


def upstream():
    async def answer(request):
        await request.read()  # not parsed, so that the upstream's own time hides nothing
        native = request.path.startswith("/api/")
        response = web.StreamResponse(
            headers={"Content-Type": "application/x-ndjson" if native else "text/event-stream"}
        )
        await response.prepare(request)
        start = time.monotonic()
        for number, event in enumerate(STREAMS[request.path]([REPLY], {"model": "m"})):
            await asyncio.sleep(start + max(0, min(number, REPLY.tokens) - 3) * 0.005 - time.monotonic())
            await response.write(event)
        return response

    app = web.Application(client_max_size=2**27)
    app.router.add_post("/{path:.*}", answer)
    return app


def turn(path, number, said, result):
    """One step of an agent: some words, a call and its result."""
    call, arguments = f"call_{number}", {"path": f"src/{number}.py"}
    if path == "/v1/messages":
        use = {"type": "tool_use", "id": call, "name": "read", "input": arguments}
        answer = {"type": "tool_result", "tool_use_id": call, "content": result}
        return [
            {"role": "assistant", "content": [{"type": "text", "text": said}, use]},
            {"role": "user", "content": [answer]},
        ]
    function = {"name": "read", "arguments": arguments if path == "/api/chat" else json.dumps(arguments)}
    if path == "/v1/responses":
        answer = {"type": "function_call_output", "call_id": call, "output": result}
        return [{"role": "assistant", "content": said}, {"type": "function_call", "call_id": call, **function}, answer]
    calls = [{"id": call, "type": "function", "function": function}]
    return [{"role": "assistant", "content": said, "tool_calls": calls}, {"role": "tool", "content": result}]


def agent_request(path, texts, size):
    turns, texts = [{"role": "user", "content": "Fix the bug."}], cycle(texts)
    while len(json.dumps(turns, ensure_ascii=False).encode()) < size:
        turns += turn(path, len(turns), next(texts)[:300], next(texts))
    tool = {"/v1/messages": TOOL | {"input_schema": {}}, "/v1/responses": TOOL | {"type": "function"}}
    body = {"model": "m", "stream": True, "tools": [tool.get(path, {"type": "function", "function": TOOL})]}
    return json.dumps(body | {"input" if "responses" in path else "messages": turns}, ensure_ascii=False).encode()


async def timings(http, url, body):
    start = time.perf_counter()
    async with http.post(url, data=aiohttp.BytesPayload(body)) as reply:
        await reply.content.readuntil(b"Opening")
        first = time.perf_counter()
        await reply.read()
    return (first - start) * 1000, (time.perf_counter() - start) * 1000


async def compare(direct, guard, texts):
    print(f"{'median ms of ' + str(ROUNDS):32} first token: direct   added   end: direct   added")
    async with aiohttp.ClientSession() as http:
        for path in ("/v1/chat/completions", "/v1/messages", "/v1/responses", "/api/chat"):
            for name, size in (("small", 0), ("1 MB", 2**20)):
                body = agent_request(path, texts, size)
                pairs = [[await timings(http, url + path, body) for url in (direct, guard)] for _ in range(ROUNDS)]
                medians = [
                    statistics.median(figure(*pair) for pair in pairs)
                    for i in (0, 1)
                    for figure in (lambda a, b, i=i: a[i], lambda a, b, i=i: b[i] - a[i])
                ]
                print("{:32} {:19.1f} {:7.1f} {:13.1f} {:7.1f}".format(f"{path}, {name}", *medians))


if __name__ == "__main__":
    with in_a_process(upstream()) as direct, rerail(direct, "--engine", "vllm") as (guard, _):
        run(compare(direct, guard, real_texts(Path(sys.argv[1]), 64, 500)))
