"""The garble model: two small forests of decision trees, and a table of what healthy text contains.

`python -m training.garble` makes the file: one line of JSON with the trees, then the table.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from rerail.guard.detection.garble.features import char_classes, is_script_salad, measure

PATH = Path(__file__).with_name("model.bin")
_MIXED_SCRIPTS_SCORE = 7.0

# A leaf's value, or [question, threshold, tree if the answer is at most that, tree otherwise].
Tree = Any


@dataclass(frozen=True)
class Model:
    gate: list[tuple[Tree, float]]
    """Trees, each with the running total under which a window is healthy.

    Their questions are pieces to count: in the window's character classes or, after "=", in the window itself.
    """
    forest: list[Tree]
    """Its questions are indices into the measurements."""
    table: bytes
    """A set of 32-bit keys: each is in it if its slot holds its fingerprint, which is its top byte or else 1."""

    def seen(self, keys: Iterable[int]) -> list[bool]:
        table, size = self.table, len(self.table)
        return [table[key % size] == (key >> 24 or 1) for key in keys]

    def is_plainly_healthy(self, window: str) -> bool:
        """Settles nearly all healthy text in a few microseconds, by counting only what the gate asks for."""
        in_classes, in_window, total = char_classes(window).decode().count, window.count, 0.0
        for node, bar in self.gate:
            while node.__class__ is list:
                piece, threshold, fewer, more = node
                count = in_classes(piece) if piece[0] != "=" else in_window(piece[1:])
                node = fewer if count <= threshold else more
            total += node
            if total < bar:
                return True
        return False

    def score(self, window: str) -> float:
        """The log-odds that a window is garble."""
        measured, total = measure(window, self.seen), 0.0
        for node in self.forest:
            while node.__class__ is list:
                node = node[2] if measured[node[0]] <= node[1] else node[3]
            total += node
        return max(total, _MIXED_SCRIPTS_SCORE) if is_script_salad(measured) else total


@cache
def load() -> Model:
    trees, _, table = PATH.read_bytes().partition(b"\n")
    gate, forest = json.loads(trees)
    return Model(gate, forest, table)
