"""A word that went wrong while decoding, asked for again as the first token after the same text.

The weights are the same both times. Only decoding verifies drafts, and reads what a quantized cache has stored.
"""

import re
from functools import partial

from msgspec.structs import replace

from rerail.guard.engines.drafts import DraftTotals, draft_gauge, draft_rate, draft_totals
from rerail.guard.engines.engine import with_prefill
from rerail.guard.wire.request import CHAT
from rerail.report import percent
from rerail.tools.doctor.bench import Bench, Round, Way
from rerail.tools.doctor.contrast import Contrast
from rerail.tools.doctor.dialect import CONTINUE
from rerail.tools.doctor.findings import Cause, Strength
from rerail.tools.doctor.outcome import Outcome, Outcomes, failed
from rerail.tools.doctor.tasks import echo

_PIECE = re.compile(r"\s*(?:\w+|\S)")
NAMES = "while decoding", "in one pass"
_EVIDENCE = "Words that go wrong while decoding come out right when the text before them is read in one pass."


async def run(bench: Bench) -> None:
    slips = [
        outcome for outcome in failed(bench.ordinary) if outcome.symptom not in bench.excused and _slip_in(outcome)
    ]
    acceptance = await draft_acceptance(bench)
    if acceptance is not None and len(slips) < 2 and bench.knows_answers:
        slips += failed(await bench.screen(bench.way(echo), 4, 20))
    if len(slips) < 2:
        if acceptance is not None:
            bench.rule_out("speculation", f"Lines were copied well, with {percent(acceptance)} of drafts accepted.")
        return
    copies = [outcome for outcome in bench.ordinary if outcome.case.expected]
    contrast = await bench.confirm(NAMES, slips_of(bench, bench.way(echo), slips), copies)
    if contrast.differs:
        bench.found(*blame(bench, contrast, short=True))
        bench.halted = "Decoding spoils even short replies."


def blame(bench: Bench, contrast: Contrast, *, short: bool) -> list[Cause]:
    """Drafts go wrong at any length, and a quantized cache more in a long text."""
    acceptance = bench.findings.setup.get("Draft acceptance")
    cache = contrast.cause("kv-quantization", f"{_EVIDENCE} That clears the weights.", strength=Strength.LIKELY)
    if not acceptance:
        return [cache]
    drafts = f"The server drafts, and accepts {acceptance}."
    if short:
        alike = Cause("kv-quantization", Strength.LIKELY, "If the KV cache is quantized, that would look the same.")
        return [replace(cache, id="speculation", evidence=f"{_EVIDENCE} {drafts}"), alike]
    return [cache, Cause("speculation", Strength.LIKELY, drafts)]


def slips_of(bench: Bench, way: Way, known: Outcomes = ()) -> Round:
    """Each round takes a failure, from those `known` or a fresh one, and asks again at its first wrong word."""
    waiting = failed(known)

    async def both(seed: int) -> tuple[Outcomes, Outcomes]:
        outcomes = [waiting.pop()] if waiting else await way(seed)
        return outcomes, [await _in_one_pass(bench, outcome) if outcome.symptom else outcome for outcome in outcomes]

    return both


def _slip_in(outcome: Outcome) -> tuple[str, str] | None:
    """The text that was right and the word or mark due next, if the reply began well and can be continued."""
    if outcome.case.path != CHAT or outcome.trial.reasoning:
        return None
    expected, said = outcome.case.expected, _PIECE.findall(outcome.trial.content.strip())
    spellings = [_PIECE.findall(line) for line in (expected, expected.replace(" and ", ", and "))]
    wanted = max(spellings, key=partial(_in_common, said))
    right = _in_common(said, wanted)
    return ("".join(wanted[:right]), wanted[right].strip()) if 0 < right < len(wanted) else None


def _in_common(said: list[str], wanted: list[str]) -> int:
    return next((at for at, piece in enumerate(wanted) if said[at : at + 1] != [piece]), len(wanted))


async def _in_one_pass(bench: Bench, slip: Outcome) -> Outcome:
    if not (found := _slip_in(slip)):
        return slip
    (right, word), body = found, slip.case.bodies[-1]
    begun = " " * (body["messages"][-1]["role"] == "assistant") + right
    again = with_prefill(body, begun) | CONTINUE | bench.dialect.uncached() | {"max_tokens": 1}
    (outcome,) = await bench.play(replace(slip.case, bodies=(again,), expected="", ends=False))
    token = outcome.trial.content.strip()
    return outcome._replace(symptom="") if token and word.startswith(token) else slip


async def draft_acceptance(bench: Bench) -> float | None:
    """The share of drafted tokens that were accepted, or None if the server shows no drafts."""
    usages = [outcome.trial.usage for outcome in bench.sent]
    if drafted := sum(usage.drafted or 0 for usage in usages):
        acceptance: float | None = sum(usage.accepted or 0 for usage in usages) / drafted
    else:
        metrics = (await bench.dialect.server.client.ask("/metrics")).text
        acceptance = draft_gauge(metrics) or draft_rate(DraftTotals(), draft_totals(metrics) or DraftTotals())
    if acceptance is not None:
        bench.findings.setup["Draft acceptance"] = percent(acceptance)
    return acceptance
