"""What each `--lag` costs: in the smoothness of healthy streams, and in bad characters delivered.

    python -m benchmarks.lag SHARED_FOLDER

It drives the guard on a simulated clock at 50 tokens a second, so the figures do not depend on the machine.
"""

import json
import lzma
import random
import statistics
import sys
from itertools import pairwise
from pathlib import Path

from benchmarks.traffic import real_texts
from rerail.embed.driver import TICK
from rerail.guard.exchange import Exchange
from rerail.guard.guard import Guard
from rerail.guard.options import Options
from rerail.guard.protocol import Answer, Data, Ended, Opened, Probe, Send, Start, Tick, Write
from rerail.guard.wire.framing import objects
from testbed.dialects import STREAMS, Reply

LAGS = (0, 2, 10, 30)
INTERVAL = 1 / 50
CHAT = "/v1/chat/completions"


def arrivals(text, lag, prompt="Go on."):
    """Returns the time and the text of each write to the client, and whether the reply was cut."""
    exchange, writes = Exchange(Guard(Options(mode="stop", lag=lag))), []

    def handle(event, now):
        for command in exchange.handle(event, now):
            if isinstance(command, Probe | Send):
                handle(
                    Answer(404) if isinstance(command, Probe) else Opened(200, [("Content-Type", "text/event-stream")]),
                    now,
                )
            elif isinstance(command, Write):
                choices = (choice for chunk in objects(command.data) for choice in chunk.get("choices", ()))
                writes.append((now - 1, "".join(choice["delta"].get("content") or "" for choice in choices)))

    handle(Start(CHAT, [], json.dumps({"messages": [{"role": "user", "content": prompt}], "stream": True}).encode()), 1)
    for number, event in enumerate(STREAMS[CHAT]([Reply(text)], {})):
        handle(Data(event), now := 1 + number * INTERVAL)
        if number % round(TICK / INTERVAL) == 0:
            handle(Tick(), now)
    handle(Ended(), now)
    was_cut = any(incident.action == "stopped" for incident in exchange.outcome().incidents)
    return [(time, piece) for time, piece in writes if piece], was_cut


def time_of(writes, character):
    sent = 0
    for time, piece in writes:
        if (sent := sent + len(piece)) >= character:
            return time
    return writes[-1][0]


def smoothness(texts, lag):
    lateness, gaps, longest, lumps = [], [], [], []
    for text in texts:
        writes, _ = arrivals(text, lag)
        direct = [(INTERVAL * (1 + number), delta) for number, delta in enumerate(Reply().deltas(text))]
        lateness.append(time_of(writes, 200) / time_of(direct, 200))
        own = [1000 * (after - before) for (before, _), (after, _) in pairwise(writes)]
        gaps, longest = gaps + own, [*longest, max(own)]
        lumps.append(100 * len(writes[-1][1]) / len(text))
    percentile = statistics.quantiles
    late = f"{statistics.median(lateness):.2f} and {percentile(lateness, n=10)[-1]:.2f}"
    gap = percentile(gaps, n=100)[-1]
    return f"{late} | {gap:.0f} | {statistics.median(longest):.0f} | {statistics.median(lumps):.0f}%"


def bad_characters(rows, lag):
    """The median and the mean that arrive past the labelled onset, in the replies that the guard cuts."""
    cut = [
        (row, writes)
        for row in rows
        for writes, was_cut in [arrivals(row["text"], lag, row.get("prompt") or "")]
        if was_cut
    ]
    bad = [max(0, sum(len(piece) for _, piece in writes) - row["onset"]) for row, writes in cut]
    return f"{statistics.median(bad):.0f} and {statistics.mean(bad):.0f} in {len(bad)}"


def main(shared):
    texts = real_texts(shared / "corpus", 100, 200)
    with lzma.open(shared / "corpus/failures.jsonl.xz", "rt", encoding="utf-8") as lines:
        rows = [*map(json.loads, lines), *map(json.loads, (shared / "cases/engine.jsonl").read_text().splitlines())]
    rows = [
        row | {"text": row["text"][: row["onset"] + 3000]}
        for row in rows
        if row.get("onset") is not None and row["onset"] < 2000
    ]
    random.Random(0).shuffle(rows)
    failures = [[row for row in rows if row["kind"] == kind][:80] for kind in ("loop", "garble")]
    print("lag | 200th character, median and 90th percentile | gap in ms, 99th percentile | longest gap, median")
    print("    | share in the last write | bad characters of loops | of garble")
    for lag in LAGS:
        print(lag, smoothness(texts, lag), *(bad_characters(own, lag) for own in failures), sep=" | ", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
