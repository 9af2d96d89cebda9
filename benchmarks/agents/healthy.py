"""What the guard makes of real replies and runs: calls that it would invent, notes, and calls that it would leave.

    python -m benchmarks.agents.healthy DATA RUNS [--show]

DATA holds the corpus. RUNS holds whole runs from two of its sources: the sessions in
packages/coding-agent/test/fixtures of badlogic/pi-mono, and historical_trajectories of sierra-research/tau-bench.
"""

import argparse
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rerail.guard.calls.call import Offer, ToolCall
from rerail.guard.calls.review import Reviewer
from rerail.guard.wire.request import function_call, text_of
from training.sources import read_lines


def runs(folder: Path) -> Iterator[list[dict]]:
    for path in sorted(folder.glob("*.json")):
        yield from (run["traj"] for run in json.loads(path.read_text()))
    for path in sorted(folder.glob("*.jsonl")):
        records = map(json.loads, path.read_text().split("\n")[:-1])
        yield [_as_chat(record["message"]) for record in records if record["type"] == "message"]


def _as_chat(message: dict) -> dict:
    blocks = message.get("content") or []
    calls = [
        function_call(block["id"], block["name"], json.dumps(block["arguments"]))
        for block in blocks
        if isinstance(block, dict) and block["type"] == "toolCall"
    ]
    role = {"toolResult": "tool", "assistant": "assistant"}.get(message["role"], "user")
    return {"role": role, "content": text_of(blocks), "tool_calls": calls}


def judge_run(run: list[dict]) -> Iterator[tuple[str, str]]:
    """Judges each turn's calls as they were made, and again as markup after the turn's own text."""
    for number, message in enumerate(run):
        calls = [ToolCall(**call["function"]) for call in message.get("tool_calls") or ()]
        if not calls:
            continue
        reviewer = Reviewer(Offer({call.name: {} for call in calls}), lambda number=number: run[:number])
        problem = reviewer.of_calls(calls).problem
        yield ("turns with a note", problem.notes[0]) if problem else ("turns with no note", "")
        said = message["content"] or ""
        markup = "".join(f'\n<tool_call>{{"name": "{name}", "arguments": {text}}}</tool_call>' for name, text in calls)
        recovered = reviewer.of_text(said + markup, allows_bare=True).recovered
        yield ("as text, recovered", "") if recovered else ("as text, left", said[-200:])


def judge_text(row: dict) -> tuple[str, str]:
    """Offers every word of the text as a tool, so that any call in it would be allowed."""
    if row["text"].rstrip().endswith((">", "}", "]")):
        offer = Offer(dict.fromkeys(re.findall(r"[\w.-]+", row["text"])))
        reviewer = Reviewer(offer, lambda: [{"role": "user", "content": row["prompt"]}])
        if reviewer.of_text(row["text"], allows_bare=True).calls:
            return "texts taken for a call", row["text"][-300:]
    return "texts left alone", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--show", action="store_true")
    options = parser.parse_args()
    rows = (row for path in sorted(options.data.glob("corpus/*.xz")) for row in read_lines(path))
    verdicts = [judge_text(row) for row in rows if row["channel"] != "tool_args"]
    for run in runs(options.runs):
        verdicts += [("runs", ""), *judge_run(run)]
    for verdict, text in verdicts:
        if options.show and text:
            print(f"{verdict}: {text!r}")
    print(dict(sorted(Counter(verdict for verdict, _ in verdicts).items())))


if __name__ == "__main__":
    main()
