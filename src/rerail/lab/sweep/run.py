"""Every batch through every cell, with each result on disk as soon as it is known."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from rerail.lab.faults.kv_quantization import KvQuantization
from rerail.lab.kv.quantizer import KvQuantizer
from rerail.lab.sweep.grid import Cell
from rerail.lab.sweep.measure import Batch, Sample
from rerail.lab.sweep.plan import Plan
from rerail.tools.progress import progress
from rerail.tools.trials.journal import Journal, digest, in_cache, locked

_VERSION = 1
_BATCH = 16


class Result(NamedTuple):
    cell: Cell
    length: int
    samples: list[Sample]


class _Row(msgspec.Struct):
    cell: str
    length: int
    first: int  # sample
    samples: list[Sample]


def sweep(plan: Plan, cells: Sequence[Cell], path: Path | None) -> list[Result]:
    """Measures every cell. With no `path`, the journal is in the user's cache until the sweep is whole."""
    for kv in filter(None, (cell.find(KvQuantization) for cell in cells)):
        KvQuantizer(kv, plan.model.network.config)  # refuses a bad rotation now, and not after an hour
    keys = {cell: cell.key() for cell in cells}
    header = {
        "model": plan.model.name,
        "prompts": digest(plan.requests),
        "--samples": plan.samples,
        "--max-tokens": plan.max_tokens,
        "--temperature": plan.temperature,
    }
    file = path or in_cache(f"sweep-{digest([header, plan.lengths, *keys.values()])}.jsonl")
    with locked(file):
        journal = Journal(file, "sweep", _VERSION, _Row)
        journal.resume(header)
        results = _complete(plan, keys, journal)
        if path is None:
            file.unlink(missing_ok=True)
    return results


def _complete(plan: Plan, keys: dict[Cell, str], journal: Journal[_Row]) -> list[Result]:
    """Measures the batches that the journal lacks, and returns all of them by length and cell."""
    done = {(row.cell, row.length, row.first): row.samples for row in journal.rows}
    firsts = range(0, plan.samples, _BATCH)
    wanted = [(key, length, first) for key in keys.values() for length in plan.lengths for first in firsts]
    with progress("Batches", len(wanted), sum(each in done for each in wanted)) as advance:
        for length, first in ((length, first) for length in plan.lengths for first in firsts):
            batch = Batch(plan, length, range(first, min(first + _BATCH, plan.samples)))
            for cell, key in keys.items():
                if (key, length, first) not in done:
                    done[key, length, first] = samples = batch.measure(cell)
                    journal.add(_Row(key, length, first, samples))
                    advance(1)
    return [
        Result(cell, length, [sample for first in firsts for sample in done[key, length, first]])
        for length in plan.lengths
        for cell, key in keys.items()
    ]
