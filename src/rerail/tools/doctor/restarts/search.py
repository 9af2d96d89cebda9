"""Which suspects to switch off next. No I/O: it runs again from the start, on the results so far."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence

from rerail.tools.doctor.restarts.suspects import ROUNDS, Suspect

Cures = Callable[[list[Suspect]], bool]  # whether the failure goes away without these


def search(suspects: Sequence[Suspect], cures: Cures) -> Iterator[list[Suspect]]:
    """Each set that cures. It has two members when there are two faults; there are two sets when a fault needs both."""
    pools = ([s for s in suspects if s.round <= round and not s.within] for round in ROUNDS)
    pool = next((pool for pool in pools if pool and cures(pool)), [])
    culprits: list[str] = []
    while pool and cures(pool):
        yield (needed := _needed(pool, cures))
        culprits += [suspect.name for suspect in needed]
        pool = [suspect for suspect in pool if suspect not in needed]
    # Switching off a part of a quantizer may also do harm, so parts cannot be halved.
    yield from ([part] for part in suspects if part.within in culprits and cures([part]))


def _needed(pool: list[Suspect], cures: Cures) -> list[Suspect]:
    """Halves its way to the shortest start of the pool that cures, whose last member is then needed."""
    needed: list[Suspect] = []
    while not (needed and cures(needed)):
        last = bisect_left(range(1, len(pool)), True, key=lambda length: cures([*pool[:length], *needed]))
        needed.insert(0, pool[last])
        pool = pool[:last]
    return needed
