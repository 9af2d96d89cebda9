"""Failures that nothing in the request changes. HTTP cannot tell their causes apart, so they are listed together."""

from typing import Any

from msgspec.structs import replace

from rerail.tools.doctor.context import Experiment, ExperimentContext
from rerail.tools.doctor.data import table
from rerail.tools.doctor.findings import HINT, LIKELY, Cause, CauseId, Doubt
from rerail.tools.doctor.outcome import BROKEN, Outcomes, blame, failed, in_words, rate, typical
from rerail.tools.doctor.tasks import echo

# Shares of our short tasks, which a rate must pass at the low end of its interval. A sound 135M model fails about 2%.
_UNUSUAL, _DAMAGED = 0.12, 0.22
_ROUNDS = 12
_ALIKE = table("look_alikes", dict[str, Any])
_LOOK_ALIKES: dict[CauseId, str] = _ALIKE["weights"]
_BY_SYMPTOM: dict[str, list[CauseId]] = _ALIKE["symptoms"]


async def run(context: ExperimentContext) -> Experiment:
    """Repeats short chats until they have failed too often for a weak model, or seldom enough."""
    if not context.baseline.unexplained or context.has_found("chat-template"):
        return
    for done in range(_ROUNDS):
        await context.screen(context.trials(context.baseline.task if done % 2 else echo), 3, 4)
        short = _worst(context.ordinary)
        if rate(short).low > _DAMAGED:
            yield causes(context, short, f"Replies to the shortest tasks {in_words(short)}, whatever the request.")
            yield replace(context.baseline, blocker="Even the shortest tasks fail.")
            return
        if len(failed(short)) < _DAMAGED * len(short) or context.seconds_to_confirm <= 0:
            break
    yield replace(context.baseline, unexplained=())


async def conclude(context: ExperimentContext) -> Experiment:
    """Judges all our requests together, if no experiment has tied their failures to a condition."""
    if context.has_found():
        return
    if context.baseline.unexplained:
        ours = _worst(context.ordinary)
    else:
        undecided = {
            id(one.trial) for contrast in context.contrasts if contrast.is_undecided for one in contrast.suspect
        }
        ours = [outcome for outcome in context.ordinary if id(outcome.trial) not in undecided]
    severe = rate(ours, ("garble", "runaway"))  # a weak model on a sound server shows neither
    if context.baseline.unexplained and rate(ours).low > _DAMAGED:
        evidence = f"Replies to short chats {in_words(ours)}. The budget ran out before the causes were told apart."
        alike = _BY_SYMPTOM.get(typical(ours).symptom, ["weight-quantization", "chat-template", *_LOOK_ALIKES])
        first, *others = context.left_open(*alike)
        yield blame(first, LIKELY, evidence, {"as served": ours})
        yield [Cause(other, LIKELY, "This cause would give the same symptom.") for other in others]
    elif rate(ours).low > _DAMAGED or (severe.failures >= 3 and severe.low > 0.01):
        yield causes(context, ours, f"Some replies {in_words(ours)}, under no particular condition.")
    elif rate(ours).low > _UNUSUAL or rate(ours, BROKEN).low > _UNUSUAL / 2 or failed(ours, ["garble"]):
        yield Doubt(f"Some replies {in_words(ours)}, under no particular condition. Give --control to learn more.")
        if context.left_open("weight-quantization"):
            evidence = "The model fails tasks that a healthy model of 135M parameters passes, so it is weak or damaged."
            yield blame("weight-quantization", HINT, evidence, {"as served": ours})


def causes(context: ExperimentContext, outcomes: Outcomes, evidence: str) -> list[Cause]:
    """Lists the weights and the causes that would look the same, and gives these failures to the first."""
    first, *others = context.left_open("weight-quantization", *_LOOK_ALIKES)
    found = [blame(first, LIKELY, evidence, {"as served": outcomes})]
    found += [Cause(id, LIKELY, _LOOK_ALIKES[id]) for id in others]
    if context.baseline.draft_acceptance is not None:
        found.append(Cause("speculation", LIKELY, "Speculative decoding is on, and a fault in it would look the same."))
    return found


def _worst(outcomes: Outcomes) -> Outcomes:
    """Returns only the tasks with a known answer if they fail more, since a damaged model may still greet well."""
    copies = [outcome for outcome in outcomes if outcome.case.expected]
    return copies if rate(copies).low > rate(outcomes).low else outcomes
