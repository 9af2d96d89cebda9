"""The public reports that the doctor is for, rebuilt on real models. docs/doctor.md has the results.

    python -m benchmarks.doctor.reports FOLDER [--budget SECONDS] [--only PATTERN]

FOLDER gets the doctor's report on each. tests/tools/doctor/test_reports.py has them on a simulated server. Each takes
up to its budget on a core of its own. The 2-bit cache needs a budget of 600 seconds.
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.doctor.score import examine
from rerail.proxy.client import new_session
from rerail.tools.trials.server import connect
from testbed.lab import lab
from testbed.servers import NO_STOP, llamacpp
from tests.tools.doctor.files.samples import GEMMA, OSCAR, OSCAR_LOG

POEM = {"role": "user", "content": "Write song lyrics about summer with a chorus."}
LOOPS = {"messages": [POEM], "temperature": 0.6, "top_p": 0.8, "top_k": 20, "min_p": 0, "max_tokens": 350}
BARE = {"prompt": "What is the capital of France?", "temperature": 0, "max_tokens": 256}
OF_OSCAR = {"launch": OSCAR, "log": OSCAR_LOG}

# The server, and the files that the doctor is given.
REPORTS = {
    "A-slot-reuse": (partial(lab, "slot-reuse"), OF_OSCAR),
    "A-2-bit-cache": (partial(lab, "kv-quantization:rotation=none,prefix=64,recent=256"), OF_OSCAR),
    "B-loops": (partial(llamacpp, "Q4_0", "--spec-default"), {"request": json.dumps(LOOPS)}),
    "C-no-stop": (partial(llamacpp, *NO_STOP), {}),
    "D-bare-prompt": (llamacpp, {"request": json.dumps(BARE), "launch": GEMMA}),
}


async def ending_of(url, body):
    async with new_session() as session:
        trial = await (await connect(session, url)).send(body)
    return trial.ending if trial.healthy else "a failure"


def rebuild(name, folder, budget):
    start, files = REPORTS[name]
    script = folder / f"{name}.py"
    options = ["--repro", script, "--private"]
    for option, text in files.items():
        (path := folder / f"{name}.{option}").write_text(text)
        options += [f"--{option}", path]
    with start() as url:
        report = examine(url, budget, *options)
        (folder / f"{name}.json").write_text(json.dumps(report, indent=1))
        print(f"{name}: {report['verdict']}; {', '.join(cause['id'] for cause in report['causes'])}")
        if rate := report["request"]:
            print(f"  The request failed in {rate['failures']} of {rate['replies']} replays.")
        for step in report["next_steps"]:
            print(f"  {step['subject']}")
        for cause in report["causes"]:
            if corrected := cause["fix"].partition("instead: ")[2]:
                print(f"  The corrected request ends with {asyncio.run(ending_of(url, json.loads(corrected)))}.")
        if script.exists():
            replayed = subprocess.run([sys.executable, "-IS", script], capture_output=True, check=False)
            print(f"  The script {'reproduces' if replayed.returncode == 1 else 'does not reproduce'} it.", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--budget", type=float, default=300)
    parser.add_argument("--only", default="", help="rebuild only the reports whose name this pattern finds")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in REPORTS:
        if re.search(options.only, name):
            rebuild(name, options.folder, options.budget)


if __name__ == "__main__":
    main()
