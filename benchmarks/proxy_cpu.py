"""CPU per streamed event, for each API, beside nginx in the same run.

    python -m benchmarks.proxy_cpu CORPUS_FOLDER

64 streams of real model text at once, an event every 20 ms each, with detection on. Needs nginx on PATH.
"""

import argparse
import asyncio
import json
import secrets
import statistics
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import aiohttp
import psutil

from benchmarks.traffic import paced_upstream, real_texts, request_for
from rerail.proxy.server import run
from testbed.dialects import STREAMS
from testbed.servers import free_port, rerail, running

STREAMS_AT_ONCE, EVENTS, INTERVAL = 64, 300, 0.02
CHAT = "/v1/chat/completions"
RUNNING_USAGE = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}
KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM does not start without one
OFFLINE_LITELLM = {
    "LITELLM_MASTER_KEY": KEY,
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}
NGINX = """
daemon off; master_process off; user root; pid {home}/pid; error_log stderr;
events {{}}
http {{
    access_log off;
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass {upstream}; proxy_buffering off; proxy_http_version 1.1; }}
    }}
}}
"""


@contextmanager
def nginx(upstream):
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        config = Path(home, "nginx.conf")
        config.write_text(NGINX.format(home=home, port=port, upstream=upstream))
        with running(["nginx", "-c", config], f"http://127.0.0.1:{port}/v1/models") as process:
            yield f"http://127.0.0.1:{port}", process


@contextmanager
def litellm(program, upstream):
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        model = {"model": "openai/m", "api_base": f"{upstream}/v1", "api_key": "none"}
        config = Path(home, "config.yaml")
        config.write_text(json.dumps({"model_list": [{"model_name": "m", "litellm_params": model}]}))
        command = [program, "--config", config, "--host", "127.0.0.1", "--port", str(port), "--telemetry", "False"]
        with running(command, f"http://127.0.0.1:{port}/health/liveliness", OFFLINE_LITELLM) as process:
            yield f"http://127.0.0.1:{port}", process


async def cost(url, process, path, fields=None):
    """Microseconds of CPU, user and system, an event."""

    async def one(http, number):
        body = request_for(path, number) | (fields or {})
        async with http.post(url + path, json=body, headers={"Authorization": f"Bearer {KEY}"}) as reply:
            stream = await reply.read()
        assert reply.status == 200
        assert b'"rerail"' not in stream, "the guard changed a healthy reply"
        return stream.count(b"\n" if path.startswith("/api/") else b"\n\n")

    before = sum(psutil.Process(process.pid).cpu_times()[:2])
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as http:
        events = sum(await asyncio.gather(*(one(http, number) for number in range(STREAMS_AT_ONCE))))
    return (sum(psutil.Process(process.pid).cpu_times()[:2]) - before) / events * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chat-only", action="store_true")
    parser.add_argument("--litellm", help="the path of a litellm program, to measure too")
    args = parser.parse_args()
    texts = real_texts(args.corpus, STREAMS_AT_ONCE, EVENTS)
    with ExitStack() as stack:
        upstream = stack.enter_context(paced_upstream(texts, INTERVAL))
        arms = {"nginx": (*stack.enter_context(nginx(upstream)), CHAT)}
        generic = stack.enter_context(rerail(upstream))
        arms |= {path: (*generic, path) for path in ([CHAT] if args.chat_only else STREAMS)}
        arms[f"{CHAT} with usage"] = (*stack.enter_context(rerail(upstream, "--engine", "vllm")), CHAT, RUNNING_USAGE)
        for engine in ("sglang", "llamacpp"):  # for these, running figures are read and taken out of every event
            arms[f"{CHAT} as {engine}"] = (*stack.enter_context(rerail(upstream, "--engine", engine)), CHAT)
        arms[f"{CHAT}, observed"] = (*stack.enter_context(rerail(upstream, "--mode", "observe")), CHAT)
        if args.litellm:
            arms["LiteLLM"] = (*stack.enter_context(litellm(args.litellm, upstream)), CHAT)
        rounds = [{name: run(cost(*arm)) for name, arm in arms.items()} for _ in range(args.rounds)]
    print(f"{'median of ' + str(args.rounds):36}  µs/event  × nginx  × chat")
    for name in arms:
        ratios = (statistics.median(costs[name] / costs[peer] for costs in rounds) for peer in ("nginx", CHAT))
        print(f"{name:36}  {statistics.median(costs[name] for costs in rounds):8.1f}", *(f"{r:7.2f}" for r in ratios))


if __name__ == "__main__":
    main()
