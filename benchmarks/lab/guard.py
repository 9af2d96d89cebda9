"""How many replies end normally under each of the lab's faults, with and without the guard.

    python -m benchmarks.lab.guard results.jsonl --half report

The unguarded replies are recorded, and replayed to the guard as its first attempts, so that every arm meets the same
failures at a real server's pace. Retries go to the engine, which still has its fault. A run resumes from its results.
"""

import argparse
import asyncio
import json
from contextlib import AsyncExitStack
from itertools import product
from pathlib import Path

import aiohttp

from benchmarks.healing.measure import Replayer, read_stream
from rerail import detect
from rerail.cli.lab import DEFAULT_MODEL
from rerail.guard.wire.request import CHAT
from rerail.lab.engine.engine import Engine
from rerail.lab.faults import FAULTS, parse
from rerail.lab.model import load
from rerail.proxy import settings
from rerail.proxy.app import Proxy
from rerail.proxy.server import listening
from testbed.lab import serving

TASKS = (
    "Explain in one paragraph how {} works.",
    "Give me three short facts about {}.",
    "Write a short note to a friend about {}.",
    "Write a small Python function that has to do with {}.",
)
TOPICS = {
    "tuning": ("a bicycle", "the calendar"),
    "report": ("a thermometer", "the post office", "sorting", "a lighthouse"),
}
SETUPS = ["", *(name + ":tokens=96" * (name == "long-context") for name in FAULTS)]
ARMS = {"direct": None, "guarded": {}, "hold-all": {"hold": "all"}}
EARLIER = [
    {"role": "user", "content": "Hello! I have a few questions for you today."},
    {"role": "assistant", "content": "Of course. What would you like to know?"},
]
USAGE = {"include_usage": True, "continuous_usage_stats": True}  # which the guard would ask for
SAMPLING = {"temperature": 0.6, "max_tokens": 320, "stream": True, "stream_options": USAGE}


async def measure(model, fault, prompts, options, recorded):
    """With `options` for the guard, through it. Each reply has its prompt and its stream."""
    history = EARLIER if fault == "stale-prefix" else []
    async with AsyncExitStack() as stack:
        url = await stack.enter_async_context(serving(Engine(model, parse([fault] if fault else []))))
        http = await stack.enter_async_context(aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()))
        if history:  # the first turn, which fills the cache
            (await http.post(url + CHAT, json={"messages": history, "max_tokens": 1})).close()
        if options is not None:
            upstream = await stack.enter_async_context(listening(Replayer(http, url, recorded).app))
            options = options | {"upstream": upstream, "engine": "vllm", "retry_share": 1}
            url = await stack.enter_async_context(listening(Proxy(settings.load(None, options), lambda _: None).app))

        async def ask(number, prompt):
            body = SAMPLING | {"messages": [*history, {"role": "user", "content": prompt}], "seed": number}
            async with http.post(url + CHAT, json=body, headers={"Case": str(number)}) as response:
                return {"prompt": prompt, "stream": await response.text()}

        return await asyncio.gather(*(ask(*case) for case in enumerate(prompts)))


def outcome(reply):
    got = read_stream(reply["stream"].encode())
    failed = bool(detect(got["text"], prompt=reply["prompt"], truncated=got["reason"] == "length"))
    normal = got["reason"] == "stop" and bool(got["text"].strip()) and not failed
    return {"normal": normal, "failed": failed, "changed": bool(got["note"]) or got["reason"] == "error"}


def row(fault, arms):
    outcomes = [[*map(outcome, replies)] for replies in arms]
    columns = (("normal", outcomes), ("failed", outcomes), ("changed", outcomes[1:]))
    cells = (" / ".join(str(sum(each[name] for each in arm)) for arm in shown) for name, shown in columns)
    return f"| {fault or 'None'} | {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--half", choices=TOPICS, default="report")
    parser.add_argument("--fault", action="append", help="Only this one. May be repeated.")
    parser.add_argument("--record", action="store_true", help="Only record the unguarded replies.")
    args = parser.parse_args()
    prompts = [task.format(topic) for topic, task in product(TOPICS[args.half], TASKS)]
    arms = ["direct"] if args.record else [*ARMS]
    args.results.touch()
    saved = map(json.loads, args.results.read_text().splitlines())
    done = {(each["fault"], each["arm"]): each["replies"] for each in saved if each["half"] == args.half}
    model = load(DEFAULT_MODEL)
    print(f"Of {len(prompts)} replies, {' / '.join(arms)}:\n")
    print("| Fault | End normally | Hold a failure | Changed |\n|---|--:|--:|--:|")
    for fault in args.fault or SETUPS:
        for arm in (arm for arm in arms if (fault, arm) not in done):
            replies = asyncio.run(measure(model, fault, prompts, ARMS[arm], done.get((fault, "direct"))))
            done[fault, arm] = replies
            with args.results.open("a") as file:
                print(json.dumps({"half": args.half, "fault": fault, "arm": arm, "replies": replies}), file=file)
        print(row(fault, [done[fault, arm] for arm in arms]), flush=True)


if __name__ == "__main__":
    main()
