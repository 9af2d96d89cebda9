"""One worker under load: many streams at once, many requests in a row, and a full dashboard.

python -m benchmarks.service_load CORPUS_FOLDER [streams] [requests] [dashboard]
"""

import asyncio
import random
import statistics
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import aiohttp
import psutil

from benchmarks.traffic import paced_upstream, real_texts, request_for
from rerail.proxy.dashboard.view import RANGES
from rerail.proxy.server import run
from rerail.proxy.store import Database, StoreWriter, Totals, writer
from rerail.proxy.store.records import CACHE, LOADS
from rerail.report import BUCKETS
from testbed.incidents import facets, incident
from testbed.servers import rerail

CHAT = "/v1/chat/completions"


def megabytes(process):
    return psutil.Process(process.pid).memory_info().rss / 2**20


def session():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())


async def ending(http, url, number):
    async with http.post(url + CHAT, json=request_for(CHAT, number)) as reply:
        stream = await reply.read()
    proper = stream.endswith(b"data: [DONE]\n\n") and b'"finish_reason":"stop"' in stream
    return ("healed" if b'"action":"healed"' in stream else "healthy") if proper else "improper"


def streams(corpus):
    """1,000 at once, an event every 200 ms each, one in ten looping."""

    async def load(url, process):
        async with session() as http:
            replies, idle, peak = asyncio.gather(*(ending(http, url, n) for n in range(1000))), megabytes(process), 0
            while not replies.done():
                peak = max(peak, megabytes(process))
                await asyncio.wait([replies], timeout=0.2)
        print(f"1,000 streams: {dict(Counter(replies.result()))}; peak {peak:.0f} MB, idle {idle:.0f} MB")

    with (
        paced_upstream(real_texts(corpus, 64, 300), 0.2, looping_every=10) as upstream,
        rerail(upstream, "--engine", "vllm") as guard,
    ):
        run(load(*guard))


def requests(corpus):
    """100,000 short replies, 32 at a time, one in a hundred looping. It takes about seven minutes."""

    async def load(url, process):
        numbers, endings = iter(range(1, 100_001)), Counter()

        async def client():
            for number in numbers:
                endings[await ending(http, url, number)] += 1
                if number % 10_000 == 0:
                    print(f"{megabytes(process):.0f} MB after {number:,} requests", flush=True)

        async with session() as http:
            await asyncio.gather(*(client() for _ in range(32)))
        print(f"100,000 requests: {dict(endings)}")

    with (
        paced_upstream(real_texts(corpus, 64, 8), 0, looping_every=100) as upstream,
        rerail(upstream, "--engine", "vllm") as guard,
    ):
        run(load(*guard))


def fill(location, count):
    """Incidents over 29 days, each with healthy traffic of the same facets beside it."""
    rng = random.Random(0)
    with patch.object(writer, "MAX_WAITING", 2 * count):
        store = StoreWriter(Database(location), 30)
        for _ in range(count):
            days, kind = rng.uniform(0, 29), rng.choice(["loop", "garble", "runaway"])
            values = {"context": BUCKETS, "cache": CACHE, "load": LOADS, "model": "ab", "replica": "xyz"}
            alike = facets(days, **{name: rng.choice(options) for name, options in values.items()})
            store.add(incident(days, kind=kind, model=alike.model, replica=alike.replica), context=alike.context)
            store.count(alike, Totals(100))
            store.count(alike._replace(kind=kind, action="healed"), Totals(1, 900, 100))
        while store.waiting:
            time.sleep(0.1)
        store.close()


def dashboard(corpus):
    """The median of five loads of each view. The guard's CPU time is beside it, which a busy machine changes less."""
    views = [f"?range={span}" for span in RANGES]
    views += ["incidents", "incidents?page=4000", "incidents?model=a&kind=loop&range=30d", "incidents?search=again"]

    def seconds(url, process):
        start, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
        with urllib.request.urlopen(url) as page:
            assert b"<mark>" in page.read()
        return time.perf_counter() - start, sum(process.cpu_times()[:2]) - cpu

    with tempfile.TemporaryDirectory() as home, paced_upstream([""], 0) as upstream:
        fill(f"{home}/db", 100_000)
        with rerail(upstream, "--db", f"{home}/db") as (url, process):
            for view in views:
                loads = [seconds(f"{url}/rerail/{view}", psutil.Process(process.pid)) for _ in range(5)]
                wall, cpu = map(statistics.median, zip(*loads, strict=True))
                print(f"{view} on 100,000 incidents: {wall:.2f} s, {cpu:.2f} s of CPU", flush=True)


if __name__ == "__main__":
    for part in (streams, requests, dashboard):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part(Path(sys.argv[1]))
