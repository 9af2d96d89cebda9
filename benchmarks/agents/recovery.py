"""How many calls that are left as text the guard recovers, on the fixtures of `canitoolcall`.

    pip install --no-deps canitoolcall==0.1.1
    python -m benchmarks.agents.recovery [--show]

Each raw output is the content of a reply from an engine that parses nothing, whole and then four characters at a time.
Fixtures whose id has an odd CRC-32 are held out: the formats were written without them, and `--show` omits them.
"""

import argparse
import json
import zlib
from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from benchmarks.agents.through import through_guard


def fixtures() -> Iterator[dict]:
    folder = Path(find_spec("canitoolcall").origin).parent / "_data/fixtures"
    for path in sorted(folder.glob("*/*.jsonl")):
        yield from map(json.loads, path.read_text().splitlines())


def verdict(fixture: dict) -> str:
    expected = [(call["name"], call["arguments"]) for call in fixture.get("expected", {}).get("tool_calls", ())]
    truncated = "truncated" in fixture["tags"]
    whole, streamed = (
        through_guard(fixture["raw_output"], fixture["tools"], stream=stream, truncated=truncated)
        for stream in (False, True)
    )
    # As JSON, since Python takes 1 and true for equal.
    if any(got.calls and _as_json(got.calls) != _as_json(expected) for got in (whole, streamed)):
        return "wrong"
    if truncated or not expected:
        return "rightly left"
    if not (whole.calls and streamed.calls):
        return "missed"
    return "exact" if whole.content == streamed.content else "exact, but some markup was streamed"


def _as_json(calls: list) -> str:
    return json.dumps(calls, sort_keys=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--show", action="store_true", help="list the tuning fixtures that are not exact")
    show = parser.parse_args().show
    counts = {"tuning": Counter(), "held out": Counter()}
    for fixture in fixtures():
        part, found = "held out" if zlib.crc32(fixture["id"].encode()) % 2 else "tuning", verdict(fixture)
        counts[part][found] += 1
        if show and part == "tuning" and found not in ("exact", "rightly left"):
            print(found, fixture["id"], repr(fixture["raw_output"][-200:]))
    for part, count in counts.items():
        print(f"{part}: {count.total()} fixtures: {dict(sorted(count.items()))}")


if __name__ == "__main__":
    main()
