"""How many replies end normally under each of the lab's faults, with and without the guard.

    python -m benchmarks.lab.guard results.jsonl --half report

Both arms get the same requests and seeds, from a fresh engine. The results keep every text; a run resumes from them.
"""

import argparse
import asyncio
import json
from contextlib import AsyncExitStack
from itertools import product
from pathlib import Path

import aiohttp

from benchmarks.healing.measure import read_stream
from rerail import detect
from rerail.cli.lab.options import DEFAULT_MODEL
from rerail.lab.engine.engine import Engine
from rerail.lab.faults import FAULTS, parse
from rerail.lab.model import load
from rerail.proxy import settings
from rerail.proxy.app import Proxy
from rerail.proxy.server import listening
from rerail.wire.ask import CHAT
from testbed.lab import serving

TASKS = (
    "Explain in one paragraph how {} works.",
    "Give me three short facts about {}.",
    "Write a short note to a friend about {}.",
    "Write a small Python function that has to do with {}.",
)
TOPICS = {
    "tuning": ("a bicycle", "the calendar"),
    "report": ("a thermometer", "the post office", "a library", "sorting", "a lighthouse"),
}
SETUPS = ["", *(name + ":tokens=96" * (name == "long-context") for name in FAULTS)]
ARMS = ("direct", "guarded")
EARLIER = [
    {"role": "user", "content": "Hello! I have a few questions for you today."},
    {"role": "assistant", "content": "Of course. What would you like to know?"},
]
SAMPLING = {"temperature": 0.6, "max_tokens": 320, "stream": True}
AT_ONCE = 8


async def measure(model, fault, arm, prompts):
    engine, slots = Engine(model, parse([fault] if fault else [])), asyncio.Semaphore(AT_ONCE)
    history = EARLIER if fault == "stale-prefix" else []
    async with AsyncExitStack() as stack:
        url = await stack.enter_async_context(serving(engine))
        http = await stack.enter_async_context(aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()))
        if history:  # the first turn, which fills the cache
            (await http.post(url + CHAT, json={"messages": history, "max_tokens": 1})).close()
        if arm == "guarded":
            proxy = Proxy(settings.load(None, {"upstream": url}), lambda outcome: None)
            url = await stack.enter_async_context(listening(proxy.app))

        async def ask(seed, prompt):
            body = SAMPLING | {"messages": [*history, {"role": "user", "content": prompt}], "seed": seed}
            async with slots, http.post(url + CHAT, json=body) as response:
                return {"prompt": prompt} | read_stream(await response.read())

        replies = await asyncio.gather(*(ask(*case) for case in enumerate(prompts)))
    return {"fault": fault, "arm": arm, "generated": engine.counts["generation_tokens"], "replies": replies}


def finding_in(reply):
    return detect(reply["text"], prompt=reply["prompt"], truncated=reply["reason"] == "length")


def ends_normally(reply):
    return reply["reason"] == "stop" and bool(reply["text"].strip()) and not finding_in(reply)


def row(direct, guarded):
    def both(counted):
        return " and ".join(f"{sum(map(bool, map(counted, arm['replies'])))}" for arm in (direct, guarded))

    changed = sum(bool(reply["note"]) or reply["reason"] == "error" for reply in guarded["replies"])
    tokens = f"{direct['generated']:,} and {guarded['generated']:,}"
    return f"| {direct['fault'] or 'None'} | {both(ends_normally)} | {both(finding_in)} | {changed} | {tokens} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--half", choices=TOPICS, default="report")
    parser.add_argument("--fault", action="append", help="Only this one. May be repeated.")
    options = parser.parse_args()
    prompts = [task.format(topic) for topic, task in product(TOPICS[options.half], TASKS)]
    options.results.touch()
    done = {(each["fault"], each["arm"]): each for each in map(json.loads, options.results.read_text().splitlines())}
    model = load(DEFAULT_MODEL)
    print(f"Of {len(prompts)} replies, without and with the guard:\n")
    print("| Fault | End normally | Hold a failure | Changed | Tokens generated |\n|---|--:|--:|--:|--:|")
    for fault in options.fault or SETUPS:
        for arm in ARMS:
            if (fault, arm) not in done:
                done[fault, arm] = asyncio.run(measure(model, fault, arm, prompts))
                with options.results.open("a") as file:
                    print(json.dumps(done[fault, arm]), file=file)
        print(row(*(done[fault, arm] for arm in ARMS)), flush=True)


if __name__ == "__main__":
    main()
