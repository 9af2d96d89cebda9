"""Failures that nothing in the request changes. HTTP cannot tell their causes apart, so they are listed together."""

from rerail.doctor.bench import Bench
from rerail.doctor.findings import Cause, CauseId, Strength
from rerail.doctor.outcome import DEGENERATE, Outcome, Outcomes, arm, failed, in_words, typical
from rerail.report import Rate

_BEYOND_HABIT = 0.35  # the least share of short tasks that must fail, at the low end of its interval
_BEYOND_CHANCE = 0.1  # the same, for what a detector finds
_ROUNDS = 8
_OTHERS: dict[CauseId, str] = {
    "kv-quantization": "A quantized KV cache can do the same.",
    "corrupt-files": "So can a damaged download.",
    "checkpoint-mismatch": "So can a checkpoint that the loader misreads, or wrong RoPE settings.",
    "kernels": "So can a faulty kernel or attention backend.",
}


async def run(bench: Bench) -> None:
    if not bench.trouble or bench.has_found("chat-template"):
        return
    fresh: list[Outcome] = []
    for _ in range(_ROUNDS):
        fresh += await bench.screen(bench.way(bench.trouble), 4, 4)
        if _low(fresh) > _BEYOND_HABIT or _low(degenerate(fresh)) > _BEYOND_CHANCE:
            blame(bench, fresh, f"Replies to the shortest tasks {in_words(fresh)}, in any template and sampling tried.")
            bench.halted = "Even the shortest tasks fail."
            return
        if len(failed(fresh)) <= len(fresh) / 8 or bench.seconds <= 0:
            break
    if len(failed(fresh)) > len(fresh) / 2:
        bench.doubts.append(f"{len(failed(fresh))} of {len(fresh)} short tasks failed; the model may only be weak.")
    bench.trouble = None


def blame(bench: Bench, outcomes: Outcomes, evidence: str) -> None:
    arms, case = (arm("as served", outcomes),), typical(outcomes).exhibit
    bench.found(Cause("weight-quantization", Strength.LIKELY, evidence, "", arms, case))
    bench.found(*(Cause(id, Strength.LIKELY, text) for id, text in _OTHERS.items()))
    if "Draft acceptance" in bench.findings.setup:
        bench.found(Cause("speculation", Strength.LIKELY, "So can speculative decoding, which is on."))


def degenerate(outcomes: Outcomes) -> Outcomes:
    """With only what a detector found as failures."""
    return [outcome if outcome.symptom in DEGENERATE else outcome._replace(symptom="") for outcome in outcomes]


def _low(outcomes: Outcomes) -> float:
    tally = arm("", outcomes)
    return Rate(tally.failures, tally.trials).low
