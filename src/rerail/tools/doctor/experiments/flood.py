"""One token for ever, from the start. A real loop yields to heat and penalties, and NaN logits to nothing."""

import re

from rerail.tools.doctor.bench import Bench
from rerail.tools.doctor.findings import Cause, Strength
from rerail.tools.doctor.outcome import Outcome, arm, typical

_FLOOD = re.compile(r"\s*(.{1,24}?)\1{15,}", re.S)
_SHAKEN = {"temperature": 1.5, "frequency_penalty": 2}
_TOKENS = 20
_NOT_A_NUMBER = re.compile(r"\bnan\b|not JSON compliant|\binf\b", re.I)


async def run(bench: Bench) -> None:
    if not (make := bench.trouble) or sum(map(_is_flood, bench.basics)) <= len(bench.basics) / 2:
        return
    shaken = await bench.screen(bench.way(lambda seed: make(seed)._replace(limit=_TOKENS), _SHAKEN), 3, 3)
    stuck = [outcome for outcome in shaken if _is_flood(outcome) or _NOT_A_NUMBER.search(outcome.trial.error)]
    if len(stuck) <= len(shaken) / 2:
        bench.rule_out("overflow-fp16", "Replies flood with one token, but heat and a penalty change it.")
        return
    arms, case = (arm("greedy", bench.basics), arm("hot, with a penalty", shaken)), typical(bench.basics).exhibit
    evidence = "Replies are one token from the start, even when hot and penalized: the mark of logits that are NaN."
    bench.found(
        Cause("overflow-fp16", Strength.LIKELY, evidence, "", arms, case),
        Cause("corrupt-files", Strength.LIKELY, "Bad bytes in the weights can give the NaN that the replies show."),
        Cause("kernels", Strength.LIKELY, "A faulty kernel can give the NaN that the replies show."),
    )
    bench.halted = "Every reply is a flood."


def _is_flood(outcome: Outcome) -> bool:
    """A special token that is stripped floods unseen."""
    return outcome.symptom == "empty" or bool(outcome.symptom and _FLOOD.match(outcome.trial.text))
