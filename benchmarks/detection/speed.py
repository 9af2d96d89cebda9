"""CPU, pauses and memory, beside the peers.

python -m benchmarks.detection.speed DATA
"""

import argparse
import time
import tracemalloc
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random

from benchmarks.detection.contenders import DELTA, PEERS, Contender, deltas, rerail
from rerail import Detector, detect
from training import sources

MEGABYTE = 1_000_000


def cpu_seconds(contender: Contender, row: dict) -> tuple[float, int]:
    """For one reply, set-up included, and how many characters were read before any alarm."""
    stream = deltas(row["text"])
    started = time.process_time()
    alarm = contender(row, stream)
    spent = time.process_time() - started
    return spent, alarm.at if alarm and not alarm.is_leak else len(row["text"])


def cpu_per_character(contenders: dict[str, Contender], rows: list[dict]) -> dict[str, float]:
    """Microseconds. They take turns on each reply and the best of five counts, so a busy machine favours none."""
    spent, read = Counter(), Counter()
    for number, row in enumerate(rows):
        entered = [name for name in contenders if name != "simurg" or number % 20 == 0]  # it is slow
        rounds = [[cpu_seconds(contenders[name], row) for name in entered] for _ in range(5)]
        for name, results in zip(entered, zip(*rounds, strict=True), strict=True):
            seconds, characters = min(results)
            spent[name] += seconds
            read[name] += characters
    return {name: 1e6 * spent[name] / read[name] for name in contenders}


def feed_timed(text: str, prompt: str) -> tuple[int, float, float]:
    """Characters read, CPU seconds with the clock's own cost, and the longest single call."""
    detector = Detector(prompt=prompt)
    total = longest = 0.0
    for start in range(0, len(text), DELTA):
        delta = text[start : start + DELTA]
        before = time.thread_time()
        finding = detector.feed(delta)
        took = time.thread_time() - before
        total, longest = total + took, max(longest, took)
        if finding:
            break
    return start + len(delta), total, longest


def peak_memory(text: str) -> int:
    detector = Detector()
    tracemalloc.start()
    for start in range(0, len(text), 1024):
        detector.feed(text[start : start + 1024])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def stresses(healthy: str) -> Iterator[tuple[str, str, str]]:
    prompt = healthy[-MEGABYTE:]
    yield "1 MB reply", healthy[:MEGABYTE], ""
    yield "10 MB reply", healthy[: 10 * MEGABYTE], ""
    yield "1 MB reply, 1 MB prompt", healthy[:MEGABYTE], prompt
    yield "reply that copies a loop from a 1 MB prompt", "No way out. " * 5000, prompt + "No way out. " * 5000
    yield "flood, 1 MB prompt of near misses", "a" * 5000, ("a" * 150 + "b") * 6600
    yield "salad, 1 MB prompt", "".join(Random(0).choices(healthy[:MEGABYTE], k=5000)), prompt
    yield "reserved tokens, 1 MB prompt", "".join(f"word {n}<unused{n}> " for n in range(3000)), prompt
    for unit in ("<PRE>", "1", " ", "([{", "write 1,", ' "a', "\ud83d"):
        hostile = unit * (MEGABYTE // len(unit))
        yield f"loop, 1 MB prompt of {unit!a}", "No way out. " * 5000, hostile
        yield f"reply of {unit!a} that copies a 1 MB prompt", hostile[:100_000], hostile


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    rows = sources.corpus(parser.parse_args().data, "ordinary", held_out=True)
    detect("Load the model.")

    costs = cpu_per_character({"rerail": rerail, **PEERS}, rows[::10])
    fastest = min(costs[name] for name in PEERS)
    print("| Detector | µs a character | Ratio to the fastest peer |\n|---|--:|--:|")
    for name, cost in costs.items():
        print(f"| {name} | {cost:.2f} | {cost / fastest:.2f} |")

    # Replies with no markup or fence left open, so that they are still healthy when joined.
    texts = (row["text"] for row in rows if row["text"].count("```") % 2 == 0 and not detect(row["text"]))
    healthy = "\n\n".join(f"Reply {n} follows:\n{text} (End.)" for n, text in enumerate(texts))
    print("\n| Stress | Characters read | µs a character | Longest `feed`, ms |\n|---|--:|--:|--:|")
    for name, text, prompt in stresses(healthy):
        read, total, longest = map(min, feed_timed(text, prompt), feed_timed(text, prompt))
        print(f"| {name} | {read:,} | {1e6 * total / read:.2f} | {1e3 * longest:.1f} |")
    for size in (1, 10):
        print(f"\nPeak memory over {size} MB: {peak_memory(healthy[: size * MEGABYTE]) / 1000:,.0f} kB")


if __name__ == "__main__":
    main()
