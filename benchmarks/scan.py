"""Time and memory of `rerail scan` on a log and on one ten times its size, beside a bare loop in the same run.

    python -m benchmarks.scan CORPUS_FOLDER

The log is a gateway's: each line has a request with three earlier exchanges, and its reply, all real model text.
The bare loop is the least that could do the job: `json.loads` and `detect` on each line, in one process.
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


def write_log(path, exchanges, megabytes):
    """Gives the share of its bytes that are replies, which is what the time goes with."""
    rng, replied = random.Random(0), 0
    with path.open("wb") as log:
        while log.tell() < megabytes * 10**6:
            rows = rng.sample(exchanges, 4)
            turns = [turn for row in rows for turn in (("user", row["prompt"]), ("assistant", row["text"]))]
            *messages, reply = ({"role": role, "content": text} for role, text in turns)
            body = {
                "id": log.tell(),
                "model": rows[-1]["model"],
                "choices": [{"message": reply, "finish_reason": "stop"}],
            }
            log.write(json.dumps({"request": {"messages": messages}, "response": body}, ensure_ascii=False).encode())
            log.write(b"\n")
            replied += len(reply["content"].encode())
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
    exchanges, results = real_exchanges(args.corpus), {}
    with tempfile.TemporaryDirectory() as folder:
        log, sizes = Path(folder, "log.jsonl"), (args.megabytes // 10, args.megabytes)
        for size in sizes:
            share = write_log(log, exchanges, size)
            if not results:
                results[f"bare loop, {size} MB"] = measure("-c", BARE_LOOP, log)
            results[f"rerail scan, {size} MB"] = measure("-m", "rerail", "scan", log, "--format", "json")
    print(f"{psutil.cpu_count()} cores; replies are {share:.0%} of the bytes")
    print(f"{'':24}{'wall s':>10}{'CPU s':>10}{'reader s':>10}{'peak MB':>10}")
    for name, figures in results.items():
        print(f"{name:24}" + "".join(f"{figure:10.1f}" for figure in figures))
    bare, small, large = results.values()
    print(f"against the bare loop: {small[0] / bare[0]:.2f} × wall, {small[1] / bare[1]:.2f} × CPU")
    print(f"ten times the input:   {large[0] / small[0]:.2f} × wall, {large[1] / small[1]:.2f} × CPU")


if __name__ == "__main__":
    main()
