"""Records the loops that SmolLM2-135M falls into by itself on Ollama, so that every engine can meet the same ones."""

import asyncio
import contextlib
import json

import aiohttp

from benchmarks.healing import judge, prompts
from benchmarks.healing.engines import chunks, delta_of, engine
from testbed.install import HOME

RECORDED, REPLAYED = 720, 1100  # tokens


def exact_period(deltas):
    """Finds a period with at least three copies and 100 tokens at the end."""
    periods = (period for period in range(1, len(deltas) // 3 + 1) if len(deltas) >= max(3 * period, 100))
    return next((p for p in periods if deltas[-max(3 * p, 100) : -p] == deltas[p - max(3 * p, 100) :]), None)


async def record(http, url, kind, body):
    """Returns a case if the reply loops. An exact cycle is not generated to the limit, but copied on."""
    deltas, period = [], None
    async with contextlib.aclosing(chunks(http, url, body | {"max_tokens": RECORDED})) as reply:
        async for chunk in reply:
            deltas += filter(None, [delta_of(chunk)])
            if len(deltas) % 10 == 0 and (period := exact_period(deltas)):
                break
    while period and len(deltas) < REPLAYED:
        deltas.append(deltas[-period])
    loops = len(deltas) > RECORDED - 20 and judge.circles("".join(deltas))
    return {"kind": kind, "request": body, "deltas": deltas} if loops else None


async def record_all(url, half):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as http:
        cases = await asyncio.gather(*(record(http, url, kind, body) for kind, body in prompts.requests(half)))
    return [case for case in cases if case]


def natural_loops(half):
    """Returns the recorded loops, and first records them if the testbed's folder has none."""
    path = HOME / f"natural-loops-{half}.json"
    if not path.exists():
        with engine("ollama") as url:
            path.write_text(json.dumps(asyncio.run(record_all(url, half))))
    return json.loads(path.read_text())
