"""Catches, delays and false alarms on held-out data, beside the peers.

    python -m benchmarks.detection.accuracy DATA WORK [--tuning] [--no-peers] [--sensitivity S] [--show]

Nobody is told that a text was cut off by a token limit, except where a row says so.
What the peers say is kept in WORK, so they run once.
"""

import argparse
import json
import shelve
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from random import Random
from statistics import median, quantiles

from benchmarks.detection.contenders import PEERS, Alarm, Contender, ask_once, deltas, rerail, settings
from rerail import Detector
from training import oddities, salad, sources

BAD_ENOUGH = 200
PEER_CHARACTERS = 600_000  # the slower peer takes half a minute for this many, so larger sets are sampled
NEED_MORE = ("empty", "repeated-call", "leak-bare-json-call", "stray")  # the request, or a kind that is not the default
LABELS = json.loads(Path(__file__).with_name("labels.json").read_text())


def drawn(data: Path, held_out: bool) -> list[dict]:
    """The labelled sample of the unread replies."""
    rows, labels = sources.corpus(data, "unread", held_out=held_out), LABELS["unread"]
    return [{**row, "kind": label[0], "onset": label[1]} for row in rows if (label := labels.get(row["id"]))]


def new_shapes(data: Path, held_out: bool) -> list[dict]:
    """The cases of missed.jsonl that a text alone can show."""
    kinds = {"ok": "healthy", "stutter": "garble", "spacing": "garble"}
    rows = sources.cases(data, "missed", held_out=held_out)
    return [{**row, "kind": kinds.get(row["expect"], row["expect"])} for row in rows if row["group"] not in NEED_MORE]


def failures(data: Path, work: Path, held_out: bool) -> Iterator[tuple[str, list[dict]]]:
    labelled = {"drawn": drawn(data, held_out), "corpus": sources.corpus(data, "failures", held_out=held_out)}
    labelled |= {name: sources.cases(data, name, held_out=held_out) for name in ("shapes", "engine")}
    for kind in ("loop", "garble", "runaway", "leak"):
        for source, rows in labelled.items():
            least = BAD_ENOUGH if kind in ("loop", "garble") else 0
            yield (
                f"{kind}: {source}",
                [row for row in rows if row["kind"] == kind and len(row["text"]) - (row["onset"] or 0) >= least],
            )
        yield f"{kind}: new shapes", [row for row in new_shapes(data, held_out) if row["kind"] == kind]
    for recipe in sources.HELD_OUT_RECIPES if held_out else sources.TUNING_RECIPES:
        if not (work / "engine" / f"{recipe}.jsonl").exists():
            print(f"| garble: engine recipe `{recipe}` | not generated |")
            continue
        rows = [row for row in sources.provoked(work, recipe) if len(row["text"]) >= BAD_ENOUGH]
        yield f"garble: engine recipe `{recipe}`", [{**row, "onset": None} for row in rows]
    rng, prose = Random(1), sources.prose(sources.corpus(data, "ordinary", held_out=held_out))
    models = sources.HELD_OUT_VOCABULARIES if held_out else sources.TUNING_VOCABULARIES
    spliced = []
    for sort, text in salad.make(rng, prose, models, rounds=20):
        start = rng.choice(prose)[: rng.randrange(100, 800)]
        spliced.append({"id": sort, "text": start + text, "onset": len(start)})
    yield "garble: synthetic, after a sound start", spliced


def healthy(data: Path, work: Path, held_out: bool) -> Iterator[tuple[str, list[dict]]]:
    ordinary = sources.corpus(data, "ordinary", held_out=held_out)
    yield "ordinary replies", [row for row in ordinary if row["id"] not in LABELS["ordinary"]]
    yield "look-alikes, drawn", [row for row in drawn(data, held_out) if row["kind"] == "healthy"]
    lookalikes = sources.corpus(data, "lookalikes", held_out=held_out)
    for name in ("shapes", "engine"):
        lookalikes += [row for row in sources.cases(data, name, held_out=held_out) if row["kind"] == "healthy"]
    yield "look-alikes", lookalikes
    yield "look-alikes of the new shapes", [row for row in new_shapes(data, held_out) if row["kind"] == "healthy"]
    cut = [{**row, "text": row["text"][: len(row["text"]) * 2 // 3], "truncated": True} for row in lookalikes]
    yield "look-alikes cut off at two thirds", cut
    declarations = sources.declarations(work, held_out=held_out)
    yield "translations of the UDHR", [{"id": name, "text": text} for name, text in declarations.items()]
    catalogs = sources.messages(held_out=held_out)
    yield (
        "Django's messages, by locale",
        [{"id": name, "text": "\n".join(catalog.values())} for name, catalog in catalogs.items() if catalog],
    )
    yield "source files", [{"text": text[:30_000]} for text in sources.code(held_out=held_out)]
    odd = oddities.make(Random(1), sources.prose(ordinary), catalogs, rounds=30)
    yield "synthetic encodings, notations and lists", [{"id": sort, "text": text} for sort, text in odd]


def run(contender: Contender, rows: list[dict]) -> list[Alarm | None]:
    return [contender(row, deltas(row["text"])) for row in rows]


def show(row: dict, alarm: Alarm | None) -> None:
    start = alarm.finding.onset if alarm and alarm.finding else row.get("onset") or 0
    print(f"    {row.get('id')} {alarm and alarm.finding} {row['text'][start : start + 200]!r}")


def header(*names: str) -> None:
    print("\n| " + " | ".join(names) + " |\n|---" + "|--:" * (len(names) - 1) + "|")


def report_failures(sets: Iterator[tuple[str, list[dict]]], contenders: dict[str, Contender], verbose: bool) -> None:
    header("Caught (median delay)", "Texts", *contenders, "Onset error: 10%, median, 90%")
    for name, rows in sets:
        if not rows:
            continue
        results = {who: list(zip(rows, run(contender, rows), strict=True)) for who, contender in contenders.items()}
        cells = []
        for pairs in results.values():
            # A leak stops nothing, so it does not count as catching anything else.
            caught = [(row, alarm) for row, alarm in pairs if alarm and (name.startswith("leak") or not alarm.is_leak)]
            delays = [alarm.at - row["onset"] for row, alarm in caught if row["onset"] is not None]
            delays = [delay for delay in delays if delay >= 0]
            cells.append(f"{len(caught)} ({median(delays):.0f})" if delays else str(len(caught)))
        errors = [
            alarm.finding.onset - row["onset"] for row, alarm in results["rerail"] if alarm and row["onset"] is not None
        ]
        deciles = quantiles(errors, n=10, method="inclusive")[::4] if len(errors) > 1 else errors
        print(f"| {name} | {len(rows)} | {' | '.join(cells)} | {', '.join(f'{n:+.0f}' for n in deciles)} |")
        for row, alarm in results["rerail"] if verbose else ():
            if not alarm or not name.startswith(alarm.finding.kind):
                show(row, alarm)


def report_healthy(sets: Iterator[tuple[str, list[dict]]], contenders: dict[str, Contender], verbose: bool) -> None:
    header("False alarms", "Texts", *contenders, "Leaks noted")
    for name, rows in sets:
        alarms = run(contenders["rerail"], rows)
        cells = [str(sum(bool(alarm) and not alarm.is_leak for alarm in alarms))]
        sample = rows[:: 1 + sum(len(row["text"]) for row in rows) // PEER_CHARACTERS]
        cells += [
            f"{sum(map(bool, run(peer, sample)))} of {len(sample)}"
            for who, peer in contenders.items()
            if who != "rerail"
        ]
        print(f"| {name} | {len(rows):,} | {' | '.join(cells)} | {sum(alarm.is_leak for alarm in alarms if alarm)} |")
        for row, alarm in zip(rows, alarms, strict=True) if verbose else ():
            if alarm and not alarm.is_leak:
                show(row, alarm)


def report_holds(rows: list[dict], sensitivity: str) -> None:
    """How many replies are ever held up: by a suspicion, or for a moment by what could start a marker."""
    longest = []
    for row in rows:
        detector = Detector(**settings(row), sensitivity=sensitivity)
        fed = held = 0
        for delta in deltas(row["text"]):
            fed += len(delta)
            if detector.feed(delta):
                break
            if detector.suspect_from is not None:
                held = max(held, fed - detector.suspect_from)
        longest.append(held)
    suspect, momentary = sum(held > 24 for held in longest), sum(0 < held <= 24 for held in longest)
    print(f"\nOf {len(rows):,} ordinary replies, {suspect} ({suspect / len(rows):.2%}) ever have more than 24")
    print(f"characters held, and {momentary} ({momentary / len(rows):.1%}) only ever 24 or fewer.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--tuning", action="store_true", help="use the half that is not held out")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--sensitivity", default="normal")
    parser.add_argument("--show", action="store_true", help="print each miss and false alarm")
    args = parser.parse_args()
    held_out = not args.tuning
    with shelve.open(str(args.work / "peers")) as answers:
        peers = {} if args.no_peers else {name: partial(ask_once, answers, name) for name in PEERS}
        contenders = {"rerail": partial(rerail, sensitivity=args.sensitivity), **peers}
        report_failures(failures(args.data, args.work, held_out), contenders, args.show)
        report_healthy(healthy(args.data, args.work, held_out), contenders, args.show)
    report_holds(sources.corpus(args.data, "ordinary", held_out=held_out), args.sensitivity)


if __name__ == "__main__":
    main()
