"""`NAME:key=a|b,key=c|d + NAME` to the cells that it spans."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import TypeVar

from rerail.lab.engine.fault import Fault
from rerail.lab.errors import LabError
from rerail.lab.faults import FAULTS, describe, parse
from rerail.lab.faults.kv_quantization import KvQuantization

_MOST_CELLS = 256
_AND = re.compile(rf"\s\+\s|\+(?={'|'.join(FAULTS)})")
_CHOICES = re.compile(r"([^:,=|]*(?:\|[^:,=|]*)+)")

SomeFault = TypeVar("SomeFault", bound=Fault)


@dataclass(frozen=True)
class Cell:
    faults: tuple[Fault, ...] = ()
    label: str = "no fault"

    def find(self, kind: type[SomeFault]) -> SomeFault | None:
        return next((fault for fault in self.faults if isinstance(fault, kind)), None)

    def key(self) -> str:
        """What a saved result is a result of. Rotations that were fitted again are another cell."""
        parts = [describe(fault) for fault in self.faults]
        if (kv := self.find(KvQuantization)) and kv.rotation not in ("none", "hadamard"):
            files = sorted(Path(kv.rotation).expanduser().rglob("[kv]_*.pt"))
            parts.append(hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16])
        return " + ".join(parts)


def cells_of(grids: Iterable[str]) -> list[Cell]:
    """Lists each cell once, after the one with no fault."""
    specs = list(islice((spec for grid in grids for spec in _expanded(grid)), _MOST_CELLS + 1))
    if len(specs) > _MOST_CELLS:
        raise LabError(f"The grid has more than {_MOST_CELLS} cells. Split it into several sweeps.")
    labels = {tuple(parse(_AND.split(spec))): spec for spec in specs}
    return [Cell(), *(Cell(faults, label) for faults, label in labels.items())]


def _expanded(grid: str) -> Iterator[str]:
    joined = [_CHOICES.split(part.strip()) for part in _AND.split(grid)]
    pieces = [piece for part in joined for piece in (" + ", *part)][1:]
    return map("".join, product(*(piece.split("|") for piece in pieces)))
