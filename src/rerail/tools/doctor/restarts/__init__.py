"""Causes that take a restart: switch the suspects off, then halve them.

Each command that we print begins with a mark. Given back as `--launch`, it says which search the running server
belongs to and what is off in it. With a `Launcher`, we do the restarts ourselves.
"""

import shlex
import sys

from rerail.report.words import printable
from rerail.tools.doctor.files import Setup
from rerail.tools.doctor.findings import Arm, Case, Findings, Note, Strength
from rerail.tools.doctor.restarts.launcher import Launcher
from rerail.tools.doctor.restarts.memory import Memory, Result
from rerail.tools.doctor.restarts.probe import first_rate, later_rate
from rerail.tools.doctor.restarts.suspects import OFTEN, names, suspects_in, without
from rerail.tools.doctor.restarts.verdict import is_cure, verdict
from rerail.tools.errors import ToolError
from rerail.tools.trials.server import Server

__all__ = ["Launcher", "advise", "narrow"]

_HADAMARD = "First make the two files with OSCAR's compute_kv_rotation.py --method hadamard. "


def advise(setup: Setup, findings: Findings) -> None:
    """The first restart, when there is no failure at hand by which to judge it."""
    suspects = suspects_in(setup)
    usual = [suspect for suspect in suspects if suspect.round == OFTEN and not suspect.within]
    if usual and setup.launch.script:
        script = without(setup.launch, usual).keyless().script
        findings.next_steps.append(Note(f"Restart without {names(usual)}, and see whether it still fails", script))
    if parts := [f"{part.name}: {part.remedy(setup.launch)}" for part in suspects if part.within]:
        findings.next_steps.append(Note("If a 16-bit cache cures it, go back and try each of these", "\n".join(parts)))


async def narrow(
    setup: Setup,
    server: Server,
    case: Case | None,
    findings: Findings,
    seconds: float,
    launcher: Launcher | None = None,
) -> None:
    """Judges the running server, and goes on as far as it can. `findings` has the results even after Ctrl-C.

    `case` is the failure, which a marked launch remembers unless it is private. `seconds` bounds its first replay.
    """
    id, _, off = setup.launch.mark.partition("-")
    memory = Memory(id) if id else Memory.begin(setup, case) if case else None
    case = (memory and memory.start.case) or case
    if not memory or not case:
        raise ToolError("This search is judged by your own request, which is not stored. Give the same --request.")
    if id:
        await _measure(memory, int(off, 16), server, case)
    elif 0 not in memory.results:
        first = await first_rate(server, case, seconds)
        if not is_cure(first, Arm("", 0, first.trials)):
            rare = f"Replayed, it failed in {first.failures} of {first.trials} trials: too few to judge a restart by."
            findings.not_tested.append(Note("restart", f"{rare} Raise --budget."))
            return advise(setup, findings)
        memory.add(Result(0, first.failures, first.trials))
    try:
        while launcher and (bits := verdict(memory, case)[1]) is not None:
            print(printable(f"Restarting without {names(memory.members(bits))}"), file=sys.stderr)
            if error := await launcher.start(memory.launch(bits)):
                memory.add(Result(bits, error=error))
            else:
                await _measure(memory, bits, server, case)
    finally:
        _conclude(memory, case, findings)


async def _measure(memory: Memory, bits: int, server: Server, case: Case) -> None:
    later = await later_rate(server, case, memory.arm(0))
    memory.add(Result(bits, later.failures, later.trials, "" if later.trials else "It answered no request."))


def _conclude(memory: Memory, case: Case, findings: Findings) -> None:
    found, bits = verdict(memory, case)
    if found.causes:  # the other suspects for this failure were only guesses
        kept = (one for one in findings.causes if one.strength == Strength.SHOWN or one.case not in (case, None))
        findings.causes, found.causes = [*found.causes, *kept], []
    findings.add(found)
    arms = map(memory.arm, memory.results)
    findings.setup["Restarts"] = "\n".join(f"{arm.failures} of {arm.trials} failed, {arm.name}" for arm in arms)
    if bits is not None:
        script, path = memory.launch(bits).keyless().script, shlex.quote(str(memory.write_script(bits)))
        step = f"Restart without {names(memory.members(bits))}, then run the doctor again with --launch {path}"
        findings.next_steps.append(Note(_HADAMARD * ("_hadamard.pt" in script) + step, script))
