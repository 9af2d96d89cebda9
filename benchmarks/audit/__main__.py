"""Runs `rerail audit` on servers with quiet faults, with plain faults and with none. It is told nothing about them.

For a quiet fault, `rerail compare` also holds the server against a sound lab, with ever more replies until it tells
them apart. Its count of failures shows whether the detector sees the fault. Runs that the results file has
already are not repeated.
"""

import argparse
import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks.audit.setups import SETUPS
from testbed.lab import lab

NO_DEADLINE = ("--budget", "36000")  # so that a slow machine changes no verdict
WORKLOAD = ("--max-tokens", "192", "--concurrency", "32")
SAMPLES = (32, 128)


def rerail(*arguments):
    done = subprocess.run([sys.executable, "-m", "rerail", *arguments, "--format", "json"], capture_output=True)
    if not done.stdout:
        raise SystemExit(done.stderr.decode())
    return json.loads(done.stdout)


def compared(url, results):
    """Returns the first comparison with a sound lab that fails, or else the largest."""
    for samples in SAMPLES:
        baseline = results.with_suffix(f".sound-{samples}.jsonl")
        if not baseline.exists():
            with lab() as sound:
                rerail("compare", sound, "--samples", str(samples), *WORKLOAD, "--save", baseline)
        if (comparison := rerail("compare", baseline, url))["verdict"] == "fail":
            break
    return comparison


def measure(part, setup, runs, results):
    with ExitStack() as stack:
        url = stack.enter_context(setup.server())
        reference = ("--reference", stack.enter_context(setup.reference())) if setup.reference else ()
        for _ in range(runs):
            row = {"audit": rerail("audit", url, *reference, *setup.flags, *NO_DEADLINE)}
            if part == "quiet":
                row["compare"] = compared(url, results)
            yield row


def line(row):
    audit = row["audit"]
    largest = max(condition["mean"] for condition in audit["conditions"].values())
    place = audit["place"] or ("sampler" if audit["verdict"] == "drift" else "")
    cells = [row["part"], row["name"], audit["verdict"], place, audit["tokens"]]
    cells += [
        f"mean {audit['drift']['mean']:.2g}",
        f"largest {largest:.2g}",
        f"worst reply {audit['worst']['drift']:.2g}",
    ]
    if compare := row.get("compare"):
        failures = " and ".join(str(arm["rates"]["failed"]["count"]) for arm in compare["arms"])
        tokens = compare["arms"][1]["tokens"]
        cells += [f"compare: {compare['verdict']} after {tokens} tokens", f"failures {failures}"]
    return " | ".join(map(str, cells))


parser = argparse.ArgumentParser("python -m benchmarks.audit", description=__doc__)
parser.add_argument("results", type=Path, help="a JSON Lines file to add to")
parser.add_argument("--only", default="", help="text in the part or the name of a setup")
options = parser.parse_args()
options.results.touch()
rows = [json.loads(text) for text in options.results.read_text().splitlines()]
for part, setups in SETUPS.items():
    for name, setup in setups.items():
        done = [row for row in rows if (row["part"], row["name"]) == (part, name)]
        for row in done:
            print(line(row), flush=True)
        if options.only in f"{part} {name}" and len(done) < setup.runs:
            for row in measure(part, setup, setup.runs - len(done), options.results):
                row |= {"part": part, "name": name}
                with options.results.open("a") as file:
                    print(json.dumps(row), file=file)
                print(line(row), flush=True)
