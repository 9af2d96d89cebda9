"""What failed, sent again to the server and to a build that is known to be good."""

from collections import defaultdict
from itertools import cycle

from msgspec.structs import replace

from rerail.tools.doctor.context import Experiment, ExperimentContext
from rerail.tools.doctor.experiments import damage
from rerail.tools.doctor.findings import HINT, LIKELY, Case, Cause, NotTested, Revision, RuledOut, ranked
from rerail.tools.doctor.outcome import Outcomes, arm, failed, send
from rerail.tools.trials.server import Server

_OF_THE_REQUEST = ("raw-completion", "history", "sampling", "grammar", "base-model")  # any build would show these


async def run(control: Server, context: ExperimentContext) -> Experiment:
    causes = ranked(context.causes)
    first = next((cause for cause in causes if cause.case), None)
    if not first or not first.case:
        yield NotTested("--control", "Nothing failed, so there was nothing to repeat on the control.")
        return
    alike = [] if first.case.private or first.id == "sampling" else failed(context.ordinary, [first.case.symptom])
    # Greedy repeats of one prompt would be a single trial, so the rounds take turns among failures of the same shape.
    cases = cycle([first.case, *(outcome.case for outcome in alike if _same_shape(outcome.case, first.case))])
    case_of: dict[int, Case] = defaultdict(lambda: next(cases))

    async def on_this_server(seed: int) -> Outcomes:
        return await send(context.dialect.server, case_of[seed])

    async def on_the_control(seed: int) -> Outcomes:
        bodies = tuple(body | {"model": control.model} for body in case_of[seed].bodies)
        return await send(control, replace(case_of[seed], bodies=bodies))

    screened = alike or failed(context.sent)
    contrast = await context.compare({"this server": on_this_server, "the control": on_the_control}, screened)
    here, there = arms = arm("this server", contrast.suspect), arm("the control", contrast.control)
    if not there.trials:
        yield NotTested("--control", "The control answered none of the requests that failed.")
    elif contrast.differs:
        yield RuledOut("model", "The control answers the same requests well.")
        evidence = "A known-good build does not fail on the same requests."
        blamed = first
        if first.id == "model":
            yield Revision(first)
            evidence = f"{first.evidence} {evidence}"
            if not (rivals := [cause for cause in causes if cause.id != "model" and cause.strength > HINT]):
                likeliest, *others = damage.causes(context, contrast.suspect, evidence)
                yield [replace(likeliest, arms=arms), *others]
                return
            blamed = rivals[0]
        yield Cause(blamed.id, max(blamed.strength, LIKELY), evidence, "", arms, first.case)
    elif there.failures >= 2 and there.rate.value > here.rate.value / 2 and first.id not in _OF_THE_REQUEST:
        for cause in causes:
            yield Revision(cause, None if cause.id == "model" else replace(cause, strength=HINT))
        evidence = "A known-good build fails on the same requests, so the cause is in the model or in the request."
        yield Cause("model", first.strength, evidence, first.fix if first.id == "model" else "", arms, first.case)


def _same_shape(one: Case, other: Case) -> bool:
    """Whether two cases send as many requests in the same way, and are about as long."""
    sizes = sorted(len(str(case.bodies)) for case in (one, other))
    return (len(one.bodies), one.concurrency) == (len(other.bodies), other.concurrency) and sizes[1] < 1.5 * sizes[0]
