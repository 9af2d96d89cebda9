"""What failed, sent again to the server and to a build that is known to be good."""

from itertools import cycle

from msgspec.structs import replace

from rerail.tools.doctor.bench import Bench, in_turn
from rerail.tools.doctor.cases import play
from rerail.tools.doctor.contrast import share
from rerail.tools.doctor.findings import Case, Cause, Strength
from rerail.tools.doctor.outcome import Outcomes, failed
from rerail.tools.trials.server import Server

_OF_THE_REQUEST = ("raw-completion", "history", "sampling", "grammar", "base-model")  # any build would show these


async def run(control: Server, bench: Bench) -> None:
    causes = bench.findings.causes
    shown = max((cause for cause in causes if cause.case), key=lambda cause: cause.strength, default=None)
    if not shown or not shown.case:
        bench.skip("--control", "Nothing failed, so there was nothing to repeat on it.")
        return
    symptom, private = shown.case.symptom, shown.case.private
    alike = [outcome for outcome in failed(bench.ordinary, [symptom]) if not private and shown.id != "sampling"]
    cases = cycle([shown.case, *(outcome.case for outcome in alike if _same_shape(outcome.case, shown.case))])

    async def on_the_control(case: Case) -> Outcomes:
        bodies = tuple(body | {"model": control.model} for body in case.bodies)
        return await play(control, replace(case, bodies=bodies))

    async def both(seed: int) -> tuple[Outcomes, Outcomes]:
        case = next(cases)
        return await in_turn(lambda _: play(bench.dialect.server, case), lambda _: on_the_control(case))(seed)

    contrast = await bench.confirm(("this server", "the control"), both, alike or failed(bench.sent))
    here, there = contrast.arms
    if not there.trials:
        bench.skip("--control", "It answered none of the requests that failed.")
    elif contrast.differs:
        causes[:] = [cause for cause in causes if cause.id != "model"]
        bench.rule_out("model", "The control answers the same requests well.")
        evidence = "A known-good build does not fail on the same requests."
        explains = next((cause for cause in causes if cause.id == shown.id), None) or next(iter(causes), shown)
        strength = max(explains.strength, Strength.LIKELY)
        bench.found(
            Cause(
                explains.id,
                strength,
                f"{shown.evidence * (shown.id == 'model')} {evidence}".strip(),
                "",
                contrast.arms,
                shown.case,
            )
        )
    elif there.failures >= 2 and share(there) > share(here) / 2 and shown.id not in _OF_THE_REQUEST:
        evidence = "A known-good build fails on the same requests, so the cause is in the model or in the request."
        causes[:] = [replace(cause, strength=Strength.HINT) for cause in causes if cause.id != "model"]
        fix = shown.fix if shown.id == "model" else ""
        bench.found(Cause("model", shown.strength, evidence, fix, contrast.arms, shown.case))


def _same_shape(one: Case, other: Case) -> bool:
    """So that the trials are of different prompts, which greedy repeats of one would not be."""
    sizes = sorted(len(str(case.bodies)) for case in (one, other))
    return (len(one.bodies), one.concurrency) == (len(other.bodies), other.concurrency) and sizes[1] < 1.5 * sizes[0]
