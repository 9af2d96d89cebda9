"""The results so far, as findings and as the next restart."""

from rerail.tools.doctor.contrast import fisher, share
from rerail.tools.doctor.findings import Arm, Case, Cause, Findings, Note, Strength
from rerail.tools.doctor.restarts.memory import Memory, Result
from rerail.tools.doctor.restarts.search import search
from rerail.tools.doctor.restarts.suspects import Suspect, names

_ALPHA = 0.05


class _Untried(Exception):
    pass


def is_cure(first: Arm, later: Arm) -> bool:
    return later.trials > 0 and share(later) <= share(first) / 3 and fisher(first, later) <= _ALPHA


def verdict(memory: Memory, case: Case) -> tuple[Findings, int | None]:
    """Also gives the suspects to switch off next, or None when the search is over."""
    findings = Findings()

    def cures(off: list[Suspect]) -> bool:
        if (bits := memory.bits(off)) not in memory.results:
            raise _Untried(bits)
        return is_cure(memory.arm(0), memory.arm(bits))

    culprits: list[Suspect] = []
    try:
        for cure in search(memory.suspects, cures):
            culprits += cure
            arms = memory.arm(0), memory.arm(memory.bits(cure))
            evidence = f"A restart without {names(cure)} cures it." + " None of these is enough alone." * (
                len(cure) > 1
            )
            fixes = ((suspect.cause, f"Launch {suspect.remedy(memory.first)}.") for suspect in cure)
            findings.causes += [Cause(id, Strength.SHOWN, evidence, fix, arms, case) for id, fix in fixes]
    except _Untried as untried:
        return findings, untried.args[0]
    _account(memory, culprits, findings)
    return findings, None


def _account(memory: Memory, culprits: list[Suspect], findings: Findings) -> None:
    cleared: dict[Suspect, Result] = {}
    for result in memory.results.values():
        off = memory.members(result.off)
        if result.error:
            reason = f"Without {names(off)} the server did not start. {result.error}"
            findings.not_tested.append(Note(f"restart {[*memory.results].index(result.off)}", reason))
        elif not is_cure(memory.arm(0), memory.arm(result.off)):
            cleared |= {suspect: result for suspect in off if suspect not in culprits}
    for suspect, result in cleared.items():
        is_its_class = [other for other in memory.suspects if other.cause == suspect.cause] == [suspect]
        reason = f"It still failed in {result.failures} of {result.trials} trials without {suspect.name}."
        findings.ruled_out.append(Note(suspect.cause if is_its_class else suspect.name, reason))
    if not culprits:
        other = "Serve a checkpoint of higher precision, or another version of the engine, and give it as --control."
        findings.next_steps.append(Note("No switch cures it", other))
