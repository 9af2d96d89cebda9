"""How many replies end normally under each of the lab's faults, with and without the guard.

    python -m benchmarks.lab.guard RESULTS.jsonl

Each arm sends the same requests with the same seeds to a fresh engine. Retries go to that engine, which still has its
fault, and there is no fallback. A reply ends normally if it stops by itself, has text, and `detect` finds nothing in
it. The garble model was trained on stale-prefix replies to other prompts, so that row is not blind. A run resumes from
its results.
"""

import argparse
import asyncio
import json
from contextlib import AsyncExitStack
from itertools import product
from pathlib import Path

import aiohttp

from benchmarks.healing.engines import chunks, delta_of
from rerail import detect
from rerail.cli.lab import DEFAULT_MODEL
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
SAMPLING = {"model": DEFAULT_MODEL, "temperature": 0.6, "max_tokens": 320}


async def measure(model, fault, prompts, options):
    """Asks the engine directly, or through a guard with these `options`."""
    history = EARLIER if fault == "stale-prefix" else []
    async with AsyncExitStack() as stack:
        url = await stack.enter_async_context(serving(Engine(model, parse([fault] if fault else []))))
        http = await stack.enter_async_context(aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()))
        if history:  # the first turn, which fills the cache
            await reply_to(http, url, SAMPLING | {"messages": history, "max_tokens": 1})
        if options is not None:
            options = options | {"upstream": url, "engine": "vllm", "retry_share": 1}
            url = await stack.enter_async_context(listening(Proxy(settings.load(None, options), lambda _: None).app))

        async def ask(number, prompt):
            body = SAMPLING | {"messages": [*history, {"role": "user", "content": prompt}], "seed": number}
            return {"prompt": prompt} | await reply_to(http, url, body)

        return await asyncio.gather(*(ask(*case) for case in enumerate(prompts)))


async def reply_to(http, url, body):
    reply = {"text": "", "ending": "error", "note": {}}
    async for chunk in chunks(http, url, body):
        reply["text"] += delta_of(chunk)
        reply["note"] = chunk.get("rerail", reply["note"])
        for choice in chunk.get("choices", ()):
            reply["ending"] = choice.get("finish_reason") or reply["ending"]
    return reply


def outcome(reply):
    failed = bool(detect(reply["text"], prompt=reply["prompt"], truncated=reply["ending"] == "length"))
    normal = reply["ending"] == "stop" and bool(reply["text"].strip()) and not failed
    return {"normal": normal, "failed": failed, "changed": bool(reply["note"]) or reply["ending"] == "error"}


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
    args = parser.parse_args()
    prompts = [task.format(topic) for topic, task in product(TOPICS[args.half], TASKS)]
    args.results.touch()
    saved = map(json.loads, args.results.read_text().splitlines())
    done = {(each["fault"], each["arm"]): each["replies"] for each in saved if each["half"] == args.half}
    model = load(DEFAULT_MODEL)
    print(f"Of {len(prompts)} replies, {' / '.join(ARMS)}:\n")
    print("| Fault | End normally | Hold a failure | Changed |\n|---|--:|--:|--:|")
    for fault in args.fault or SETUPS:
        for arm in (arm for arm in ARMS if (fault, arm) not in done):
            replies = asyncio.run(measure(model, fault, prompts, ARMS[arm]))
            done[fault, arm] = replies
            with args.results.open("a") as file:
                print(json.dumps({"half": args.half, "fault": fault, "arm": arm, "replies": replies}), file=file)
        print(row(fault, [done[fault, arm] for arm in ARMS]), flush=True)


if __name__ == "__main__":
    main()
