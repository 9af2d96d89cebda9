"""Damage a real model's cache or weights in the lab, and keep the salad that it writes.

    python -m training.damage WORK [RECIPE...]

Each recipe adds one file to WORK/engine. Sampling is mild, so unlike training.provoke this is salad that the model
is sure of: familiar pieces that come again and again, in no order.
"""

import sys
from functools import cache
from pathlib import Path

from rerail.lab.engine.batch import generate
from rerail.lab.engine.engine import Engine
from rerail.lab.engine.sampling import Sampling
from rerail.lab.faults import parse
from rerail.lab.model import load
from training.provoke import ESSAYS, keep, prompts_of

SMALL, LARGER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
RECIPES = {
    "stale": (SMALL, "stale-prefix:tokens=16,loaded=0.5"),
    "staler": (SMALL, "stale-prefix:tokens=16,loaded=0.2"),
    "bare-2-bit": (SMALL, "kv-quantization:rotation=none,prefix=0,recent=0"),
    "int3": (SMALL, "weight-quantization:format=int3"),
    "larger-stale": (LARGER, "stale-prefix:tokens=16,loaded=0.35"),
}
SAMPLING = Sampling(temperature=0.7, max_tokens=220, min_tokens=220, seed=0)


def main(work: Path, names: list[str]) -> None:
    prompts = prompts_of(ESSAYS)
    model_of = cache(load)
    for name in names:
        model, fault = model_of(RECIPES[name][0]), RECIPES[name][1]
        engine = Engine(model, parse([fault]))
        chats = [model.chat([{"role": "user", "content": prompt}]) for prompt in prompts]
        generate(engine, chats, Sampling(max_tokens=1))  # so that each is a cache hit
        texts = [
            model.tokenizer.decode(reply.output, skip_special_tokens=True)
            for reply in generate(engine, chats, SAMPLING)
        ]
        pairs = zip(prompts, texts, strict=True)
        keep(work, name, [{"prompt": prompt, "text": text, "truncated": True} for prompt, text in pairs])


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(RECIPES))
