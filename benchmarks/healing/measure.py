"""How many real failures end normally with `heal`.

    python -m benchmarks.healing.measure replies.jsonl results.jsonl --half report --arm llamacpp --arm no-dry

Every arm meets the same failures: the first attempt is replayed from the recording, and retries go to the engine.
"""

import argparse
import asyncio
import json
import re
from collections import Counter, defaultdict
from pathlib import Path
from unittest.mock import patch

import aiohttp
from aiohttp import web

from benchmarks.healing.arms import ARMS
from benchmarks.healing.collect import SLOTS, engine
from rerail import detect
from rerail.guard.engines.llamacpp import LlamaCpp
from rerail.guard.wire.framing import objects
from rerail.proxy.app import Proxy
from rerail.proxy.server import listening
from rerail.proxy.settings import load

NEW_WORDS = 20


def read_stream(stream):
    got = {"text": "", "reason": "error", "tokens": 0, "note": {}}
    for chunk in objects(stream):
        got["note"] = chunk.get("rerail", got["note"])
        for choice in chunk.get("choices", ()):
            got["text"] += choice["delta"].get("content") or ""
            got["tokens"] += bool(choice["delta"].get("content"))
            got["reason"] = choice["finish_reason"] or got["reason"]
    return got


def finding_in(got, case):
    return detect(got["text"], prompt=case["request"]["messages"][0]["content"], truncated=got["reason"] == "length")


def has_failed(case):
    got = read_stream(case["stream"].encode())
    finding = finding_in(got, case)
    return (finding and finding.kind != "leak") or got["reason"] == "error"


class Replayer:
    """Stands between the guard and the engine, and notes each retry's prefill."""

    def __init__(self, http, url, cases):
        self._http, self._url, self._cases = http, url, cases
        self.prefills = defaultdict(list)
        self.app = web.Application()
        self.app.router.add_post("/v1/chat/completions", self._handle)

    async def _handle(self, request):
        number, body = int(request.headers["Case"]), await request.json()
        last = body["messages"][-1]
        self.prefills[number].append(last["content"] if last["role"] == "assistant" else "")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        if len(self.prefills[number]) == 1:
            for event in self._cases[number]["stream"].encode().split(b"\n\n")[:-1]:
                await response.write(event + b"\n\n")
                await asyncio.sleep(0.004)
        else:
            async with self._http.post(self._url + request.path, json=body) as reply:
                async for chunk in reply.content.iter_any():
                    await response.write(chunk)
        return response


async def heal_all(url, cases):
    slots = asyncio.Semaphore(SLOTS)
    connector = aiohttp.TCPConnector(force_close=True)
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as http:
        replayer = Replayer(http, url, cases)

        async def heal(guard, number, case):
            request = {"json": case["request"] | {"stream": True}, "headers": {"Case": str(number)}}
            async with slots, http.post(f"{guard}/v1/chat/completions", **request) as reply:
                got = read_stream(await reply.read())
            kept, before = replayer.prefills[number][-1], read_stream(case["stream"].encode())
            natural = got["reason"] == "stop" and not finding_in(got, case)
            new_words = len(re.findall(r"\w+", got["text"][len(kept) :]))
            return got | {
                "fault": case["fault"],
                "prompt": case["request"]["messages"][0]["content"],
                "kept": len(kept),
                "ended_well": natural and (new_words >= NEW_WORDS or got["note"].get("kind") == "runaway"),
                "natural": natural,
                "unguarded": {"reason": before["reason"], "tokens": before["tokens"]},
            }

        async with listening(replayer.app) as upstream:
            proxy = Proxy(load(None, {"upstream": upstream, "engine": "llamacpp", "retry_share": 1}), lambda _: None)
            async with listening(proxy.app) as guard:
                return await asyncio.gather(*(heal(guard, *numbered) for numbered in enumerate(cases)))


def summary(results):
    generated = sum(got["tokens"] + got["note"].get("discarded_tokens", 0) for got in results)
    unguarded = sum(got["unguarded"]["tokens"] for got in results)
    rungs = Counter((got["note"].get("retries") or ["cut"])[-1] for got in results if got["ended_well"])
    return (
        f"{len(results)} failures | stop unguarded {sum(got['unguarded']['reason'] == 'stop' for got in results)} | "
        f"natural stop {sum(got['natural'] for got in results)} | healed {sum(got['ended_well'] for got in results)} | "
        f"tokens {unguarded} to {generated} | {dict(rungs)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("replies", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--half", choices=("tune", "report"), required=True)
    parser.add_argument("--arm", choices=ARMS, action="append", required=True)
    parser.add_argument("--fault", default="", help="only faults whose name has this in it")
    parser.add_argument("--every", type=int, default=1, help="only every nth failure")
    args = parser.parse_args()
    failures = defaultdict(list)
    for case in map(json.loads, args.replies.read_text().splitlines()):
        if case["half"] == args.half and args.fault in case["fault"] and has_failed(case):
            failures[case["fault"]].append(case)
    for arm in args.arm:
        for fault, cases in failures.items():
            with engine(fault) as url, patch.object(LlamaCpp, "penalties", ARMS[arm]):
                results = asyncio.run(heal_all(url, cases[:: args.every]))
            with args.results.open("a") as output:
                output.writelines(json.dumps(got | {"arm": arm, "half": args.half}) + "\n" for got in results)
            print(f"{arm} | {fault} | {summary(results)}", flush=True)


if __name__ == "__main__":
    main()
