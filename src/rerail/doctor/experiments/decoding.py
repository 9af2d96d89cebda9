"""A word that went wrong while decoding, asked for again as the first token after the same text.

The weights are the same both times. Only decoding verifies drafts, and reads what a quantized cache has stored.
"""

from itertools import takewhile

from msgspec.structs import replace

from rerail.doctor.bench import Bench, Round, Way
from rerail.doctor.contrast import Contrast
from rerail.doctor.dialect import CONTINUE
from rerail.doctor.findings import Strength
from rerail.doctor.outcome import Outcome, Outcomes, failed
from rerail.doctor.tasks import echo
from rerail.engines.drafts import Drafts
from rerail.engines.engine import with_prefill
from rerail.report import percent
from rerail.wire.ask import CHAT

NAMES = "while decoding", "in one pass"
_EVIDENCE = "Words that go wrong while decoding come out right when the text before them is read in one pass."


async def run(bench: Bench) -> None:
    slips = failed([outcome for outcome in bench.ordinary if outcome.case.expected])
    acceptance = await draft_acceptance(bench)
    if acceptance is not None and not slips:
        slips = failed(await bench.screen(bench.way(echo), 4, 20))
    if len(slips) < 2:
        if acceptance is not None:
            bench.rule_out("speculation", f"Lines were copied well, with {percent(acceptance)} of drafts accepted.")
        return
    contrast = await bench.confirm(NAMES, slips_of(bench, bench.way(echo)), slips)
    if contrast.differs:
        await blame(bench, contrast)
        bench.halted = "Decoding spoils even short replies."


async def blame(bench: Bench, contrast: Contrast) -> None:
    """A wrong draft is a word of the text so far, so it is a slip and not salad."""
    acceptance = await draft_acceptance(bench)
    cache = contrast.cause("kv-quantization", f"{_EVIDENCE} That clears the weights.", strength=Strength.LIKELY)
    drafts = replace(cache, id="speculation")
    if acceptance is None:
        bench.found(
            cache, replace(drafts, evidence="It would look the same, but the server reports no drafts.", arms=())
        )
        return
    drafts = replace(drafts, evidence=f"{_EVIDENCE} The server drafts, and accepts {percent(acceptance)}.")
    bench.found(*([cache, drafts] if bench.has_found("context-length") else [drafts, cache]))


def slips_of(bench: Bench, way: Way, known: Outcomes = ()) -> Round:
    """Each round takes a failure, from those `known` or a fresh one, and asks again at its first wrong word."""
    waiting = failed(known)

    async def both(seed: int) -> tuple[Outcomes, Outcomes]:
        outcomes = [waiting.pop()] if waiting else await way(seed)
        return outcomes, [await _in_one_pass(bench, outcome) if outcome.symptom else outcome for outcome in outcomes]

    return both


async def _in_one_pass(bench: Bench, slip: Outcome) -> Outcome:
    wanted, body = slip.case.expected.split(), slip.case.bodies[-1]
    pairs = zip(wanted, slip.trial.content.split(), strict=False)
    right = [word for word, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
    if not 0 < len(right) < len(wanted) or slip.case.path != CHAT or slip.trial.reasoning:
        return slip
    word = wanted[len(right)]
    said = "".join(slip.trial.content.split()[len(right) : len(right) + 1])
    if said.startswith(word.rstrip(",.")):  # only the mark after it is wrong
        return slip
    begun = " " * (body["messages"][-1]["role"] == "assistant") + " ".join(right)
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
        drafts = Drafts()
        drafts.read_metrics("all:spec_decode_num_draft_tokens_total 0")  # so that it gives the rate since the start
        drafts.read_metrics((await bench.dialect.server.client.ask("/metrics")).text)
        acceptance = drafts.recent
    if acceptance is not None:
        bench.findings.setup["Draft acceptance"] = percent(acceptance)
    return acceptance
