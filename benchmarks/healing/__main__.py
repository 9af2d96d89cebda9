"""Measures healing on real engines.

python -m benchmarks.healing results.jsonl --quick
python -m benchmarks.healing results.jsonl --engine ollama --part tasks --size 1.7B
"""

import argparse
import asyncio
import contextlib
import json
from pathlib import Path

from benchmarks.healing import engines, natural, prompts, tasks
from benchmarks.healing.collect import natural_loops


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="every reply is appended here, for reading")
    parser.add_argument("--engine", choices=engines.NAMES, action="append")
    parser.add_argument("--part", choices=("loops", "tasks"), action="append")
    parser.add_argument("--kind", choices=prompts.FORMS, action="append", help="of the loops")
    parser.add_argument("--size", choices=("135M", "360M", "1.7B"), default="360M", help="of the model for the tasks")
    parser.add_argument("--half", choices=("tune", "report"), default="report")
    parser.add_argument("--quick", action="store_true", help="the smaller half, on llama.cpp alone")
    parser.add_argument("--url", help="an engine that `python -m testbed` has started")
    args = parser.parse_args()
    half, names = ("tune", ["llamacpp"]) if args.quick else (args.half, engines.NAMES)
    kinds = args.kind or prompts.FORMS
    for part in args.part or ("loops", "tasks"):
        cases = [case for case in natural_loops(half) if case["kind"] in kinds] if part == "loops" else []
        for name in args.engine or names:
            size = "135M" if cases else args.size
            with contextlib.nullcontext(args.url) if args.url else engines.engine(name, size) as url:
                results = asyncio.run(
                    natural.heal_loops(url, name, cases) if cases else tasks.heal_tasks(url, name, half)
                )
            with args.results.open("a") as output:
                output.writelines(json.dumps(got | {"engine": name, "size": size}) + "\n" for got in results)
            for row in (natural if cases else tasks).summary(results):
                print(f"{name}, {size}, {row}", flush=True)


if __name__ == "__main__":
    main()
