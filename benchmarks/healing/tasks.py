"""Tasks with a checkable answer. Those that the model gets right are given a loop, and must still be right after it."""

import asyncio
import json
import re
from dataclasses import replace
from unittest.mock import patch

import aiohttp

from benchmarks.healing.engines import chunks, delta_of
from benchmarks.healing.replay import guarded
from rerail.guard.healing import retries
from rerail.report.rates import Rate

MAX_TOKENS = 70
NAMES = {
    "tune": [("order", "tax", 17), ("cart", "fee", 23)],
    "report": [("invoice", "rate", 12), ("user", "quota", 31), ("parcel", "weight", 44), ("ticket", "seat", 26)],
}
# Each arm has the steps that the guard may take, and the temperature. The last is what the guard avoids, as a control.
ARMS = {
    "the guard's first choice": (retries.RETRY_ORDER, 0),
    "one token changed": ((retries.change_one_token,), 0),
    "new seed": ((retries.reseed,), 0.2),
    "control: a penalty": ((lambda _, retry: replace(retry, change="penalty", penalty=1),), 0),
}


def prompts_and_answers(thing, field, number):
    code = f"def load_{thing}(path):\n    {thing} = read(path)\n    {thing}.{field} = {number}\n    return {thing}"
    settings = f"[{thing}]\n{field} = {number}\nmax_{field} = {number * 3}\nlog = /var/log/{thing}.log"
    path, city = f"src/{thing}s/{thing}_{field}s.py", "Lisbon" if number % 2 else "Oslo"
    yield f"Print this file again.\n{code}", code
    yield f"Show me this once more.\n{settings}", settings
    yield f"Change {number} to 99.\n{code}", code.replace(str(number), "99")
    yield f"Open {path}.", json.dumps({"name": "read_file", "arguments": {"path": path}})
    yield f"The {thing} A-{number}07 went to {city}.", json.dumps({"id": f"A-{number}07", "city": city})
    yield f"Add {number} and 10.", f"First {number}, then 10 more: {number} + 10 = {number + 10}"


def tasks(half):
    """Yields each conversation, which has one solved example, and the text that a right answer contains."""
    for names in NAMES[half]:
        for (example, shown), (prompt, answer) in zip(
            prompts_and_answers("note", "size", 8), prompts_and_answers(*names), strict=True
        ):
            turns = [("user", example), ("assistant", shown), ("user", prompt)]
            yield [{"role": role, "content": content} for role, content in turns], answer


def is_right(text, wanted):
    """Only white space may differ, and no line may be there twice."""
    lines = [line.strip() for line in text.splitlines() if re.search(r"\w", line)]
    return "".join(wanted.split()) in "".join(text.split()) and len(set(lines)) == len(lines)


def with_a_loop(deltas, wanted):
    """Repeats the last six tokens from the middle of the answer on."""
    ends = (end for end in range(len(deltas)) if is_right("".join(deltas[: end + 1]), wanted))
    middle = max(6, next(ends) * 2 // 3)
    return deltas[:middle] + deltas[middle - 6 : middle] * 200


async def solved_tasks(url, half):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as http:

        async def solve(messages, wanted):
            body = {"messages": messages, "temperature": 0, "max_tokens": MAX_TOKENS}
            deltas = [delta async for chunk in chunks(http, url, body) if (delta := delta_of(chunk))]
            return (
                (body, wanted, deltas) if len(deltas) < MAX_TOKENS - 20 and is_right("".join(deltas), wanted) else None
            )

        return [task for task in await asyncio.gather(*(solve(*task) for task in tasks(half))) if task]


async def heal_tasks(url, engine, half, arms=tuple(ARMS)):
    solved = await solved_tasks(url, half)

    async def heal(send, arm, body, wanted, deltas):
        body = body | {"temperature": ARMS[arm][1], "max_tokens": 1300, "seed": 1}
        got = await send(body, lambda attempt, *_: with_a_loop(deltas, wanted) if attempt == 1 else None)
        return got | {"arm": arm, "request": body, "right": got["ending"] == "stop" and is_right(got["text"], wanted)}

    results = []
    for arm in arms:
        with patch.object(retries, "RETRY_ORDER", ARMS[arm][0]):
            async with guarded(url, engine) as send:
                results += await asyncio.gather(*(heal(send, arm, *task) for task in solved))
    return results


def summary(results):
    for arm in dict.fromkeys(got["arm"] for got in results):
        own = [got for got in results if got["arm"] == arm]
        right, healed = sum(got["right"] for got in own), [g for g in own if g["note"].get("action") == "healed"]
        wrong = sum(not got["right"] for got in healed)
        yield f"{arm}: {right} of {len(own)} right, {Rate(right, len(own))}; {wrong} wrong and noted as healed"
