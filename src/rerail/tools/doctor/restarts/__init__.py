"""Causes that take a restart: switch the suspects off, then halve them.

Each command that we print begins with a mark. Given back as `--launch`, it says which search the running server
belongs to and what is off in it. With a `Launcher`, we do the restarts ourselves.
"""

import shlex
import sys
from collections.abc import Iterator, Sequence

from rerail.report import Rate, printable
from rerail.tools.doctor.files import Setup
from rerail.tools.doctor.findings import Case, Cause, Fact, Findings, NextStep, NotTested
from rerail.tools.doctor.restarts.launcher import Launcher
from rerail.tools.doctor.restarts.probe import audit_case, first_rate, is_audit, later_rate
from rerail.tools.doctor.restarts.saved import Restart, SavedSearch
from rerail.tools.doctor.restarts.search import conclusions, is_cure
from rerail.tools.doctor.restarts.suspects import OFTEN, best_lead, names, suspects_in, without
from rerail.tools.errors import ToolError
from rerail.tools.trials.server import Server

__all__ = ["Launcher", "advice", "audit_case", "narrow"]

_HADAMARD = "First make the two files with OSCAR's compute_kv_rotation.py --method hadamard. "


def advice(setup: Setup, in_files: Sequence[Cause] = ()) -> Iterator[NextStep]:
    """Suggests the first restart, when there is no failure at hand by which to judge it."""
    suspects = suspects_in(setup)
    usual = [suspect for suspect in suspects if suspect.round == OFTEN and not suspect.within]
    lead = best_lead(suspects, in_files)
    steps = [[lead], usual] if lead and [lead] != usual else [usual]
    for opening, off in zip(("Restart", "If it does, restart"), steps, strict=False):
        if off and setup.launch.script:
            script = without(setup.launch, off).without_keys().script
            yield NextStep(f"{opening} without {names(off)}, and see whether it still fails", script)
    if parts := [f"{part.name}: {part.remedy(setup.launch)}" for part in suspects if part.within]:
        yield NextStep("If a 16-bit cache cures it, return to the 2-bit cache and try each of these", "\n".join(parts))


async def narrow(
    setup: Setup,
    server: Server,
    case: Case | None,
    findings: Findings,
    seconds: float,
    launcher: Launcher | None = None,
    in_files: Sequence[Cause] = (),
) -> None:
    """Measures the running server, and does or names the next restarts. Adds to `findings` even after Ctrl-C.

    `case` is the failure, which a marked launch remembers unless it is private. `seconds` bounds its first replay.
    The best lead among the causes `in_files` is tried first, and alone. If the failure is too rare to
    count, the restarts are judged by the drift that an audit finds.
    """
    id, _, off = setup.launch.mark.partition("-")
    saved = SavedSearch(id, setup) if id else None
    if not (case := (saved and saved.start.case) or case):
        raise ToolError("This search replays your own request, which is not stored. Give the same --request.")
    saved = saved or SavedSearch.begin(setup, case, in_files)
    if id:
        await _measure(saved, int(off, 16), server, case)
    elif 0 not in saved.results:
        first = await first_rate(server, case, seconds)
        if not _could_show_a_cure(first) and not is_audit(case):
            drifted = await first_rate(server, audit_case(), seconds)
            if _could_show_a_cure(drifted):
                case, first, saved = audit_case(), drifted, SavedSearch.begin(setup, audit_case(), in_files)
        if not _could_show_a_cure(first):
            rare = (
                f"The fault showed in {first.failures} of {first.replies} trials, which is too seldom to tell whether "
                "a restart cures it. Give a larger --budget."
            )
            findings.add(NotTested("restart", rare), *advice(setup, in_files))
            return
        saved.add(Restart(0, first.failures, first.replies))
    try:
        while launcher and (bits := conclusions(saved, case)[1]) is not None:
            print(printable(f"Restarting without {names(saved.members(bits))}"), file=sys.stderr)
            if error := await launcher.start(saved.launch(bits)):
                saved.add(Restart(bits, error=error))
            else:
                await _measure(saved, bits, server, case)
    finally:
        _conclude(saved, case, findings)


def _could_show_a_cure(first: Rate) -> bool:
    return is_cure(first, Rate(0, first.replies))


async def _measure(saved: SavedSearch, bits: int, server: Server, case: Case) -> None:
    first = saved.arm(0).rate
    later = await later_rate(server, case, first)
    if later.replies < first.replies and 2 * later.failures < first.failures:  # the errors could hide failures
        saved.add(Restart(bits, error=f"Only {later.replies} of the trials got a reply that could be judged."))
    else:
        saved.add(Restart(bits, later.failures, later.replies))


def _conclude(saved: SavedSearch, case: Case, findings: Findings) -> None:
    """Adds what the restarts so far show, and the next one if the search is not over."""
    found, bits = conclusions(saved, case)
    did = "drifted" if is_audit(case) else "failed"
    counts = (f"{arm.failures} of {arm.trials} {did}, {arm.name}" for arm in map(saved.arm, saved.results))
    findings.add(*found, Fact("Restarts", "\n".join(counts)))
    if bits is not None:
        script, path = saved.launch(bits).without_keys().script, shlex.quote(str(saved.write_script(bits)))
        step = f"Restart without {names(saved.members(bits))}, then run the doctor again with --launch {path}"
        findings.add(NextStep(_HADAMARD + step if "_hadamard.pt" in script else step, script))
