"""Time and memory of `rerail scan` on a log and on one ten times its size, beside a bare loop in the same run.

    python -m benchmarks.scan CORPUS_FOLDER

The log is a gateway's: each line has a request with three earlier exchanges, and its reply, all real model text.
The bare loop is the least that could do the job: `json.loads` and `detect` on each line, in one process.
An agent's log is measured too, since its lines must be parsed in order. Each of its turns makes the same call, which
is the most work for the check of repeated calls. Replies are 16% of the gateway's bytes, and 23% of the agent's.

docs/scan.md's count of stray fragments is `fragments.replies` of `rerail scan CORPUS_FOLDER/ordinary.jsonl.xz`.
"""

import argparse
import contextlib
import json
import lzma
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

BARE_LOOP = """
import json, sys
from rerail import detect
for record in map(json.loads, open(sys.argv[1], encoding="utf-8")):
    prompt = "\\n".join(m["content"] for m in record["request"]["messages"] if m["role"] == "user")
    detect(record["response"]["choices"][0]["message"]["content"], prompt=prompt, model=record["response"]["model"])
"""


def real_exchanges(corpus):
    with lzma.open(corpus / "ordinary.jsonl.xz", "rt", encoding="utf-8") as lines:
        return [row for row in map(json.loads, lines) if row["channel"] == "content"]


def gateway_records(rows, number):
    turns = [turn for row in rows for turn in (("user", row["prompt"]), ("assistant", row["text"]))]
    *messages, reply = ({"role": role, "content": text} for role, text in turns)
    body = {"id": number, "model": rows[-1]["model"], "choices": [{"message": reply, "finish_reason": "stop"}]}
    return [{"request": {"messages": messages}, "response": body}]


def agent_records(rows, number):
    """A turn of Claude Code, in sessions of a hundred."""
    result = {"type": "tool_result", "tool_use_id": "t", "content": "\n".join(row["text"] for row in rows[:-1])}
    blocks = [{"type": "text", "text": rows[-1]["text"]}, {"type": "tool_use", "id": "t", "input": {"path": "a.py"}}]
    messages = [("user", result), *(("assistant", block) for block in blocks)]
    return [{"type": t, "message": {"id": number, "content": [b]}, "session_id": number // 100} for t, b in messages]


def write_log(path, records, exchanges, megabytes):
    """Gives the share of its bytes that are replies, which is what the time goes with."""
    rng, replied, number = random.Random(0), 0, 0
    with path.open("wb") as log:
        while log.tell() < megabytes * 10**6:
            rows = rng.sample(exchanges, 4)
            log.writelines(json.dumps(record, ensure_ascii=False).encode() + b"\n" for record in records(rows, number))
            replied, number = replied + len(rows[-1]["text"].encode()), number + 1
        return replied / log.tell()


def measure(*arguments):
    """Seconds of wall time, of CPU in all processes and of CPU in the first; and the peak megabytes of the largest."""
    start, cpu, peak = time.perf_counter(), {}, 0
    with psutil.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as main:
        while main.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in [main, *main.children(recursive=True)]:
                    cpu[process.pid] = sum(process.cpu_times()[:2])
                    peak = max(peak, process.memory_info().rss)
            time.sleep(0.1)
    assert main.returncode in (0, 1)
    return time.perf_counter() - start, sum(cpu.values()), cpu[main.pid], peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--megabytes", type=int, default=1000, help="of the larger log")
    args = parser.parse_args()
    exchanges, tenth = real_exchanges(args.corpus), args.megabytes // 10
    print(f"{f'{psutil.cpu_count()} cores':32}{'replies':>8}{'wall s':>10}{'CPU s':>10}{'reader s':>10}{'peak MB':>10}")
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.jsonl")
        scan = ("-m", "rerail", "scan", log, "--format", "json")

        def run(name, command, records, megabytes):
            share = write_log(log, records, exchanges, megabytes)
            figures = measure(*command)
            print(f"{f'{name}, {megabytes} MB':32}{share:8.0%}" + "".join(f"{f:10.1f}" for f in figures), flush=True)
            return figures

        bare = run("bare loop, gateway", ("-c", BARE_LOOP, log), gateway_records, tenth)
        small = run("rerail scan, gateway", scan, gateway_records, tenth)
        large = run("rerail scan, gateway", scan, gateway_records, args.megabytes)
        run("rerail scan, agent", scan, agent_records, tenth)
    print(f"against the bare loop: {small[0] / bare[0]:.2f} × wall, {small[1] / bare[1]:.2f} × CPU")
    print(f"ten times the input:   {large[0] / small[0]:.2f} × wall, {large[1] / small[1]:.2f} × CPU")


if __name__ == "__main__":
    main()
