"""The garble model: two small forests of decision trees, and a table of what healthy text contains.

`python -m training.garble` makes the file: one line of JSON with the trees, then the table.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from rerail.detection.garble.features import glance, study

PATH = Path(__file__).with_name("model.bin")
CLEAN = -8.0
"""The score of a window that passes at a glance."""

Tree = Any  # a leaf's value, or [feature, threshold, tree if at most that, tree otherwise]


def vote(forest: list[Tree], features: list[float]) -> float:
    total = 0.0
    for node in forest:
        while node.__class__ is list:
            node = node[2] if features[node[0]] <= node[1] else node[3]
        total += node
    return total


def fingerprint(key: int) -> int:
    return key >> 24 or 1


@dataclass(frozen=True)
class Model:
    gate: list[Tree]
    forest: list[Tree]
    table: bytes
    """A set of 32-bit keys: each is in it if its slot holds its fingerprint."""

    def seen(self, keys: Iterable[int]) -> int:
        table, size = self.table, len(self.table)
        return sum([table[key % size] == (key >> 24 or 1) for key in keys])

    def score(self, window: str) -> float:
        """The log-odds that a window is garble."""
        features = glance(window)
        if vote(self.gate, features) < 0:
            return CLEAN
        return vote(self.forest, features + study(window, self.seen))

    def save(self) -> None:
        trees = json.dumps([self.gate, self.forest], separators=(",", ":"))
        PATH.write_bytes(trees.encode() + b"\n" + self.table)


@cache
def load() -> Model:
    trees, _, table = PATH.read_bytes().partition(b"\n")
    gate, forest = json.loads(trees)
    return Model(gate, forest, table)
