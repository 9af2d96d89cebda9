"""Failures that nothing in the request changes. HTTP cannot tell their causes apart, so they are listed together."""

from collections.abc import Collection

from rerail.report import Rate
from rerail.tools.doctor.bench import Bench
from rerail.tools.doctor.findings import Cause, CauseId, Strength
from rerail.tools.doctor.outcome import BROKEN, SYMPTOMS, Outcomes, arm, failed, in_words, typical
from rerail.tools.doctor.tasks import echo

# Shares of our short tasks, which a rate must pass at the low end of its interval. A sound 135M model fails about 2%.
_UNUSUAL, _BEYOND_ANY_HABIT = 0.12, 0.22
_NO_HABITS = ("garble", "runaway")
_ROUNDS = 12
_OTHERS: dict[CauseId, str] = {
    "kv-quantization": "A quantized KV cache spoils replies whatever the request.",
    "corrupt-files": "A damaged download spoils replies whatever the request.",
    "checkpoint-mismatch": "A checkpoint that the loader misreads, or wrong RoPE settings, would look the same.",
    "kernels": "A faulty kernel or attention backend would look the same.",
}
_BY_SYMPTOM: dict[str, tuple[CauseId, ...]] = {
    "runaway": ("stop-set", "chat-template"),
    "leak": ("parser", "chat-template"),
    "empty": ("overflow-fp16", "chat-template"),
}


async def run(bench: Bench) -> None:
    """The arms that the cures were tried against are fresh trials of this too."""
    if not (make := bench.trouble) or bench.has_found("chat-template"):
        return
    for done in range(_ROUNDS):
        await bench.screen(bench.way(make if done % 2 else echo), 3, 4)
        short = _worst(bench.ordinary)
        if _low(short) > _BEYOND_ANY_HABIT:
            blame(bench, short, f"Replies to the shortest tasks {in_words(short)}, and no request mends them.")
            bench.halted = "Even the shortest tasks fail."
            return
        if len(failed(short)) < _BEYOND_ANY_HABIT * len(short) or bench.seconds_to_confirm <= 0:
            break
    bench.trouble = None


def conclude(bench: Bench) -> None:
    """Judges all our requests together, once no experiment has tied their failures to a condition."""
    unsettled = {id(outcome.trial) for contrast in bench.contrasts if contrast.is_open for outcome in contrast.suspect}
    ours: Outcomes = [outcome for outcome in bench.ordinary if bench.trouble or id(outcome.trial) not in unsettled]
    if bench.trouble and _low(ours := _worst(ours)) > _BEYOND_ANY_HABIT:
        evidence = f"Replies to short chats {in_words(ours)}. The budget ran out before the causes were told apart."
        exhibit = typical(ours).exhibit
        first, *others = _BY_SYMPTOM.get(exhibit.symptom, ("weight-quantization", "chat-template", *_OTHERS))
        bench.found(Cause(first, Strength.LIKELY, evidence, "", (arm("as served", ours),), exhibit))
        bench.found(*(Cause(id, Strength.LIKELY, "It would look the same.") for id in others))
    elif _low(ours) > _BEYOND_ANY_HABIT or (len(failed(ours, _NO_HABITS)) >= 3 and _low(ours, _NO_HABITS) > 0.01):
        blame(bench, ours, f"Some replies {in_words(ours)}, under no one condition.")
    elif _low(ours) > _UNUSUAL or _low(ours, BROKEN) > _UNUSUAL / 2 or failed(ours, ["garble"]):
        bench.doubts.append(f"Some replies {in_words(ours)}, under no one condition. --control would tell more.")
        evidence = "The model fails tasks that a sound one of 135M passes. It is either weak or damaged."
        arms, exhibit = (arm("as served", ours),), typical(ours).exhibit
        bench.findings.causes.insert(0, Cause("weight-quantization", Strength.HINT, evidence, "", arms, exhibit))


def blame(bench: Bench, outcomes: Outcomes, evidence: str) -> None:
    arms, case = (arm("as served", outcomes),), typical(outcomes).exhibit
    bench.found(Cause("weight-quantization", Strength.LIKELY, evidence, "", arms, case))
    bench.found(*(Cause(id, Strength.LIKELY, text) for id, text in _OTHERS.items()))
    if "Draft acceptance" in bench.findings.setup:
        bench.found(
            Cause("speculation", Strength.LIKELY, "Speculative decoding is on, and a fault in it would look the same.")
        )


def _worst(outcomes: Outcomes) -> Outcomes:
    """All, or those with a known answer: a damaged model may still greet well."""
    return max(outcomes, [outcome for outcome in outcomes if outcome.case.expected], key=_low)


def _low(outcomes: Outcomes, symptoms: Collection[str] = SYMPTOMS) -> float:
    counted = arm("", outcomes, symptoms)
    return Rate(counted.failures, counted.trials).low
