"""A word that went wrong while decoding, asked for again as the first token after the same text.

The weights are the same both times. Only decoding verifies drafts, and reads what a quantized cache has stored.
"""

import re

from msgspec.structs import replace

from rerail.guard.engines.drafts import DraftTotals, draft_gauge, draft_rate, draft_totals
from rerail.guard.engines.engine import with_prefill
from rerail.guard.wire.request import CHAT
from rerail.report import percent
from rerail.tools.doctor.context import Experiment, ExperimentContext, PairFactory, TrialFactory
from rerail.tools.doctor.dialect import CONTINUE
from rerail.tools.doctor.findings import LIKELY, Cause, CauseId, Fact, RuledOut
from rerail.tools.doctor.outcome import Outcome, Outcomes, failed
from rerail.tools.doctor.tasks import echo

ARMS = "while decoding", "in one pass"
EVIDENCE = "Words that go wrong while decoding come out right when the text before them is prefilled in one pass."
_WORD_OR_MARK = re.compile(r"\s*(?:\w+|\S)")


async def run(context: ExperimentContext) -> Experiment:
    """Tests short replies. Drafts go wrong at any length, so here they are blamed before a quantized cache."""
    mistakes = [one for one in failed(context.ordinary) if one.symptom not in context.baseline.excused]
    mistakes = [one for one in mistakes if _first_mistake(one)]
    if (acceptance := await _draft_acceptance(context)) is not None:
        yield replace(context.baseline, draft_acceptance=acceptance)
        yield Fact("Draft acceptance", percent(acceptance))
        if len(mistakes) < 2 and context.baseline.can_copy:
            mistakes += failed(await context.screen(context.trials(echo), 4, 20))
        if len(mistakes) < 2:
            yield RuledOut(
                "speculation", f"The model copied lines correctly, with {percent(acceptance)} of drafts accepted."
            )
    if len(mistakes) < 2:
        return
    copies = [outcome for outcome in context.ordinary if outcome.case.expected]
    contrast = await context.confirm(ARMS, pairs(context, context.trials(echo), mistakes), copies)
    if not contrast.differs:
        return
    if acceptance is None:
        yield contrast.cause(suspect(context), f"{EVIDENCE} That rules out the weights.", strength=LIKELY)
    else:
        yield contrast.cause("speculation", f"{EVIDENCE} {about_drafts(acceptance)}", strength=LIKELY)
        yield Cause(suspect(context), LIKELY, "This cause would also spoil only the decoding.")
    yield replace(context.baseline, blocker="Even short replies go wrong while decoding.")


def suspect(context: ExperimentContext) -> CauseId:
    """Names the likeliest cause, other than speculation, of mistakes that decoding makes and a prefill does not."""
    return context.left_open("kv-quantization", "kernels")[0]


def about_drafts(acceptance: float) -> str:
    return f"The server uses speculative decoding, and accepts {percent(acceptance)} of the drafted tokens."


def pairs(context: ExperimentContext, trials: TrialFactory, known: Outcomes) -> PairFactory:
    """Each round takes a failure, from those `known` or a fresh one, and asks again at its first wrong word."""
    waiting = failed(known)

    async def pair(seed: int) -> tuple[Outcomes, Outcomes]:
        outcomes = [waiting.pop()] if waiting else await trials(seed)
        return outcomes, [await _in_one_pass(context, outcome) if outcome.symptom else outcome for outcome in outcomes]

    return pair


def _first_mistake(outcome: Outcome) -> tuple[str, str] | None:
    """Returns the text that was right and the word or mark due next, if the reply began well and can be continued."""
    if outcome.case.path != CHAT or outcome.trial.reasoning:
        return None
    expected, said = outcome.case.expected, _WORD_OR_MARK.findall(outcome.trial.content.strip())
    spellings = [_WORD_OR_MARK.findall(line) for line in (expected, expected.replace(" and ", ", and "))]
    wanted = max(spellings, key=lambda spelling: _in_common(said, spelling))
    right = _in_common(said, wanted)
    return ("".join(wanted[:right]), wanted[right].strip()) if 0 < right < len(wanted) else None


def _in_common(said: list[str], wanted: list[str]) -> int:
    return next((at for at, piece in enumerate(wanted) if said[at : at + 1] != [piece]), len(wanted))


async def _in_one_pass(context: ExperimentContext, failure: Outcome) -> Outcome:
    """Prefills the right part of a failed reply. Returns a sound outcome if the next token is right too."""
    if not (mistake := _first_mistake(failure)):
        return failure
    (right, word), body = mistake, failure.case.bodies[-1]
    prefill = f" {right}" if body["messages"][-1]["role"] == "assistant" else right
    again = with_prefill(body, prefill) | CONTINUE | context.dialect.uncached() | {"max_tokens": 1}
    (outcome,) = await context.send(replace(failure.case, bodies=(again,), expected="", ends=False))
    token = outcome.trial.content.strip()
    return outcome._replace(symptom="") if token and word.startswith(token) else failure


async def _draft_acceptance(context: ExperimentContext) -> float | None:
    """Returns the share of drafted tokens that were accepted, or None if the server shows no drafts."""
    usages = [outcome.trial.usage for outcome in context.sent]
    if drafted := sum(usage.drafted or 0 for usage in usages):
        return sum(usage.accepted or 0 for usage in usages) / drafted
    metrics = (await context.dialect.server.client.ask("/metrics")).text
    totals = draft_totals(metrics)
    return draft_rate(DraftTotals(), totals) if totals else draft_gauge(metrics) or None
