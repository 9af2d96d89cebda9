"""How many of the model's own loops end soundly with the guard."""

import asyncio

from benchmarks.healing import judge
from benchmarks.healing.replay import guarded
from rerail.guard.prefix import shared_length
from rerail.report.rates import Rate

MAX_TOKENS = 1200


async def heal_loops(url, engine, cases):
    async with guarded(url, engine) as send:

        async def heal(case):
            body = case["request"] | {"max_tokens": MAX_TOKENS}
            got = await send(body, lambda attempt, *_: case["deltas"] if attempt == 1 else None)
            kept = got["text"][: shared_length(got["text"], "".join(case["deltas"]))]
            fault = judge.fault(got["text"], got["ending"], kept)
            return got | {"kind": case["kind"], "request": case["request"], "kept": len(kept), "fault": fault}

        return await asyncio.gather(*map(heal, cases))


def summary(results):
    """Yields a row for each kind of text."""
    for kind in dict.fromkeys(got["kind"] for got in results):
        own = [got for got in results if got["kind"] == kind]
        healed = [got for got in own if got["note"].get("action") == "healed"]
        extra = sum(got["note"].get("discarded_tokens", 0) for got in own) / len(own)
        sound = Rate(sum(not got["fault"] for got in own), len(own))
        unsound = Rate(sum(bool(got["fault"]) for got in healed), len(healed))
        yield f"{kind}: sound {sound}; unsound among healed {unsound}; {extra:.0f} tokens discarded a reply"
