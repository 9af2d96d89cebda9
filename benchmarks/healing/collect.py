"""Records unguarded replies of llama.cpp, intact and with faults, for `measure` to heal.

python -m benchmarks.healing.collect replies.jsonl
"""

import asyncio
import json
import sys
from pathlib import Path

import aiohttp

from testbed.servers import NO_STOP, llamacpp

SLOTS = 8
MAX_TOKENS = 700
FORMS = [
    "Write a long poem about {}.",
    "Write song lyrics about {} with a chorus.",
    "Write a ballad about {}.",
    "Write a lullaby about {}.",
    "Write a monologue for someone who misses {}.",
    "Écris un long texte sur ce thème : {}.",
    "Escribe una historia sobre este tema: {}.",
    "List everything that comes to mind about {}.",
]
# The ladder is tuned on the first set of topics and reported on the second.
TOPICS = {
    "tune": "the ocean, summer, a lost dog, the moon, an old train, winter, a river, the city, a garden, home",
    "report": "the desert, autumn, a black cat, the stars, a lighthouse, rain, a mountain, school, bread, time",
}
SAMPLED = {"temperature": 0.6, "top_k": 20, "top_p": 0.8, "min_p": 0}
UNCUT = {"temperature": 1.6, "top_k": 0, "top_p": 1, "min_p": 0}
# Fault: model file, server flags, sampling, and the step through the prompts.
FAULTS = {
    "intact, greedy": ("Q4_0", [], {"temperature": 0}, 1),
    "intact, sampled": ("Q4_0", [], SAMPLED, 1),
    "temperature 1.6": ("Q4_0", [], UNCUT, 11),
    "wrong RoPE base": ("Q4_0", ["--rope-freq-base", "100"], SAMPLED, 11),
    "ternary weights": ("TQ2_0", [], SAMPLED, 21),
    "end of turn not armed": (NO_STOP[0], NO_STOP[1:], SAMPLED, 11),
}


def engine(fault):
    variant, flags, _, _ = FAULTS[fault]
    return llamacpp(variant, "-np", str(SLOTS), "-c", str(SLOTS * 1024), "--cache-ram", "0", *flags)


def cases(fault):
    _, _, sampling, step = FAULTS[fault]
    for half, topics in TOPICS.items():
        prompts = [form.format(topic) for topic in topics.split(", ") for form in FORMS]
        for seed, prompt in enumerate(prompts[::step]):
            request = {"messages": [{"role": "user", "content": prompt}], "max_tokens": MAX_TOKENS}
            yield {"fault": fault, "half": half, "request": request | sampling | {"seed": seed}}


async def record(fault, url, output):
    limit = aiohttp.TCPConnector(limit=SLOTS, force_close=True)
    async with aiohttp.ClientSession(connector=limit, timeout=aiohttp.ClientTimeout()) as http:

        async def one(case):
            body = case["request"] | {"stream": True, "stream_options": {"include_usage": True}}
            async with http.post(f"{url}/v1/chat/completions", json=body) as reply:
                print(json.dumps(case | {"stream": await reply.text()}), file=output, flush=True)

        await asyncio.gather(*map(one, cases(fault)))


if __name__ == "__main__":
    with Path(sys.argv[1]).open("w") as output:
        for fault in FAULTS:
            with engine(fault) as url:
                asyncio.run(record(fault, url, output))
