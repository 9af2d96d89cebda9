"""Decides which suspects to switch off next. The search runs again from the start on the results so far."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence

from rerail.report import Rate
from rerail.report.rates import fisher_test
from rerail.tools.doctor.findings import SHOWN, Case, Cause, Finding, NextStep, NotTested, RuledOut
from rerail.tools.doctor.restarts.probe import is_audit
from rerail.tools.doctor.restarts.saved import Restart, SavedSearch
from rerail.tools.doctor.restarts.suspects import ROUNDS, Suspect, names

Cures = Callable[[list[Suspect]], bool]  # whether the failure goes away without these


class _Untried(Exception):
    """The search needs the result of a restart that has not been done."""


def is_cure(first: Rate, later: Rate) -> bool:
    return later.replies > 0 and later.value <= first.value / 3 and fisher_test(first, later) <= 0.05


def search(suspects: Sequence[Suspect], cures: Cures, lead: Suspect | None = None) -> Iterator[list[Suspect]]:
    """Yields each set that cures. Two faults give one set of two, and a fault that needs two features two sets."""
    pools = ([s for s in suspects if s.round <= round and not s.within] for round in ROUNDS)
    culprits: list[str] = []
    if lead and cures([lead]):
        yield [lead]
        culprits, pool = [lead.name], [suspect for suspect in next(pools) if suspect is not lead]
    else:
        pool = next((pool for pool in pools if pool and cures(pool)), [])
    while pool and cures(pool):
        yield (needed := _needed(pool, cures))
        culprits += [suspect.name for suspect in needed]
        pool = [suspect for suspect in pool if suspect not in needed]
    # Switching off a part of a quantizer may also do harm, so parts cannot be halved.
    yield from ([part] for part in suspects if part.within in culprits and cures([part]))


def _needed(pool: list[Suspect], cures: Cures) -> list[Suspect]:
    """Bisects for the shortest start of the pool that cures, whose last member is needed, and repeats on the rest."""
    needed: list[Suspect] = []
    while not (needed and cures(needed)):
        last = bisect_left(range(1, len(pool)), True, key=lambda length: cures([*pool[:length], *needed]))
        needed.insert(0, pool[last])
        pool = pool[:last]
    return needed


def conclusions(saved: SavedSearch, case: Case) -> tuple[list[Finding], int | None]:
    """Returns what the restarts so far show, and the suspects to switch off next, or None if the search is over."""

    def cures(off: list[Suspect]) -> bool:
        if (bits := saved.bits(off)) not in saved.results:
            raise _Untried(bits)
        return is_cure(saved.arm(0).rate, saved.arm(bits).rate)

    findings: list[Finding] = []
    culprits: list[Suspect] = []
    effect, example = ("ends the drift that an audit finds", None) if is_audit(case) else ("cures it", case)
    try:
        for cure in search(saved.suspects, cures, saved.lead):
            culprits += cure
            arms, evidence = (saved.arm(0), saved.arm(saved.bits(cure))), f"A restart without {names(cure)} {effect}."
            if len(cure) > 1:
                evidence += " None of these is enough alone."
            for suspect in cure:
                fix = f"Launch {suspect.remedy(saved.first)}."
                findings.append(Cause(suspect.cause, SHOWN, evidence, fix, arms, example))
    except _Untried as untried:
        return findings, untried.args[0]
    return [*findings, *_cleared(saved, culprits)], None


def _cleared(saved: SavedSearch, culprits: list[Suspect]) -> Iterator[Finding]:
    """Reports the suspects whose absence changed nothing, and the restarts that failed."""
    cleared: dict[Suspect, Restart] = {}
    for number, restart in enumerate(saved.results.values()):
        off = saved.members(restart.off)
        if restart.error:
            yield NotTested(f"restart {number}", f"Without {names(off)} the server did not work. {restart.error}")
        elif not is_cure(saved.arm(0).rate, saved.arm(restart.off).rate):
            cleared |= {suspect: restart for suspect in off if suspect not in culprits}
    for suspect, restart in cleared.items():
        is_only_one = [other for other in saved.suspects if other.cause == suspect.cause] == [suspect]
        reason = f"It still failed in {restart.failures} of {restart.trials} trials without {suspect.name}."
        yield RuledOut(suspect.cause if is_only_one else suspect.name, reason)
    if not culprits:
        other = "Serve a checkpoint of higher precision, or another version of the engine, and give it as --control."
        yield NextStep("No restart cured it", other)
