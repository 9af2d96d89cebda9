"""Runs the doctor, as a user would, on servers whose faults it is not told of. docs/doctor.md has the figures.

    python -m benchmarks.doctor.score RESULTS.jsonl [--budget SECONDS] [--only PATTERN]

A setup that RESULTS has is not run again, so the whole can be done in parts. Each setup takes up to
its budget, and needs a core to itself, since the doctor sizes its experiments by the clock. The published figures are
from llama.cpp b9222, with its CPU kernels built for the machine; a run of 120 seconds sent at most 160 requests.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.doctor.setups import SETUPS
from rerail.tools.trials.journal import Journal


def examine(url, budget, *options):
    command = [sys.executable, "-m", "rerail", "doctor", url, "--budget", str(budget), "--format", "json"]
    return json.loads(subprocess.run([*command, *options], stdout=subprocess.PIPE, check=False).stdout)


def show(rows):
    print("| Setup | Truth | Verdict | First cause, or its rivals | Traffic |\n|---|---|---|---|---|")
    for row in rows:
        report = row["report"]
        row["first"] = [cause["id"] for cause in report["causes"][:1]] + report.get("rivals", [])
        first = " or ".join(row["first"])
        cells = row["setup"], row["truth"] or "healthy", report["verdict"], first, report["setup"]["Traffic"]
        print(f"| {' | '.join(cells)} |")
    faulty = [row for row in rows if row["truth"]]
    found = [row["first"] for row in faulty if row["report"]["verdict"] == "problem" and row["truth"] in row["first"]]
    alone = sum(len(first) == 1 for first in found)
    healthy = [row["report"]["verdict"] for row in rows if not row["truth"]]
    print(f"\nOf {len(faulty)} faults, {alone} are singled out, and {len(found) - alone} are named among rivals.")
    print(
        f"Of {len(healthy)} healthy setups, {healthy.count('clean')} are clean, {healthy.count('problem')} a problem."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--budget", type=float, default=300)
    parser.add_argument("--only", default="", help="run and show only the setups whose name this pattern finds")
    options = parser.parse_args()
    journal = Journal(options.results, "doctor_benchmark", 1, dict)
    journal.resume({})
    chosen = [name for name in SETUPS if re.search(options.only, name)]
    for name in chosen:
        if all(row["setup"] != name for row in journal.rows):
            truth, start = SETUPS[name]
            with start() as url:
                report = examine(url, options.budget)
            journal.add({"setup": name, "truth": truth, "budget": options.budget, "report": report})
    show([row for row in journal.rows if row["setup"] in chosen])


if __name__ == "__main__":
    main()
