"""The results so far, as findings and as the next restart."""

from rerail.doctor.contrast import fisher, share
from rerail.doctor.findings import Arm, Case, Cause, Findings, Note, Strength
from rerail.doctor.restarts.memory import Memory, Result
from rerail.doctor.restarts.search import search
from rerail.doctor.restarts.suspects import Suspect

_ALPHA = 0.05


class _Untried(Exception):
    pass


def is_cure(first: Arm, later: Arm) -> bool:
    return later.trials > 0 and share(later) <= share(first) / 3 and fisher(first, later) <= _ALPHA


def names(suspects: list[Suspect]) -> str:
    *others, last = [suspect.name for suspect in suspects]
    return f"{', '.join(others)} and {last}" if others else last


def verdict(memory: Memory, case: Case) -> tuple[Findings, int | None]:
    """Also gives the suspects to switch off next, or None when the search is over."""
    results, findings = memory.results, Findings()

    def arm(result: Result) -> Arm:
        off = memory.members(result.off)
        return Arm(f"restarted without {names(off)}" if off else "as first launched", result.failures, result.trials)

    def cures(off: list[Suspect]) -> bool:
        if (bits := memory.bits(off)) not in results:
            raise _Untried(bits)
        return is_cure(arm(results[0]), arm(results[bits]))

    culprits: list[Suspect] = []
    try:
        for cure in search(memory.suspects, cures):
            culprits += cure
            arms = arm(results[0]), arm(results[memory.bits(cure)])
            evidence = f"A restart without {names(cure)} cures it." + " None of these is enough alone." * (
                len(cure) > 1
            )
            fixes = ((suspect.cause, f"Launch {suspect.remedy(memory.first)}.") for suspect in cure)
            findings.causes += [Cause(id, Strength.SHOWN, evidence, fix, arms, case) for id, fix in fixes]
    except _Untried as untried:
        return findings, untried.args[0]
    guilty, cleared = {suspect.cause for suspect in culprits}, set(culprits)
    for result in sorted(results.values(), key=lambda result: -result.off.bit_count()):
        off = memory.members(result.off)
        if result.error:
            findings.not_tested.append(
                Note("restart", f"Without {names(off)} the server did not start. {result.error}")
            )
        elif off and not cures(off):
            still = f"It still failed in {result.failures} of {result.trials} trials"
            fresh = [suspect for suspect in off if suspect not in cleared]
            findings.ruled_out += [
                Note(s.name if s.cause in guilty else s.cause, f"{still} after a restart without {s.name}.")
                for s in fresh
            ]
            cleared.update(fresh)
    if not culprits:
        other = "Serve a checkpoint of higher precision, or another version of the engine, and give it as --control."
        findings.next_steps.append(Note("No switch cures it", other))
    return findings, None
