"""The CPU that `rerail.wrap` adds to an SDK's own for a stream, measured in turns in one process.

    python -m benchmarks.wrap_cpu CORPUS_FOLDER

The upstream sends real model text, an event every 5 ms, so that each event is a read of its own.
"""

import asyncio
import statistics
import sys
import time
from pathlib import Path

import anthropic
import openai

import rerail
from benchmarks.traffic import paced_upstream, real_texts

ROUNDS, EVENTS, INTERVAL = 9, 400, 0.005


async def cost(client, number):
    """Microseconds of this process's CPU for each event."""
    create = client.chat.completions.create if hasattr(client, "chat") else client.messages.create
    before = time.process_time()
    stream = create(model="m", messages=[{"role": "user", "content": f"#{number}"}], max_tokens=999, stream=True)
    events = [event async for event in await stream] if asyncio.iscoroutine(stream) else list(stream)
    return (time.process_time() - before) / len(events) * 1e6


async def main(url):
    print(f"{'median of ' + str(ROUNDS):16} µs an event: SDK  wrapped  added")
    for kind in (openai.OpenAI, openai.AsyncOpenAI, anthropic.Anthropic, anthropic.AsyncAnthropic):
        plain = kind(base_url=url + ("/v1" if "OpenAI" in kind.__name__ else ""), api_key="none")
        clients = plain, rerail.wrap(plain)
        rounds = [[await cost(client, number) for client in clients] for number in range(ROUNDS + 1)][1:]
        own, wrapped = map(statistics.median, zip(*rounds, strict=True))
        added = statistics.median(after / before - 1 for before, after in rounds)
        print(f"{kind.__name__:16} {own:16.0f} {wrapped:8.0f} {added:6.0%}")


if __name__ == "__main__":
    with paced_upstream(real_texts(Path(sys.argv[1]), ROUNDS + 1, EVENTS), INTERVAL) as upstream:
        asyncio.run(main(upstream))
