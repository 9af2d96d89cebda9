"""A conversation that the server has never seen, against the same again, whole or with a new last line."""

from functools import partial

from msgspec.structs import replace

from rerail.tools.doctor.context import Experiment, ExperimentContext
from rerail.tools.doctor.contrast import rule_out
from rerail.tools.doctor.findings import LIKELY, SHOWN, Cause, NotTested, RuledOut
from rerail.tools.doctor.outcome import Outcome, Outcomes, failed, in_words, rate
from rerail.tools.doctor.tasks import echo

_SHORTEST, _LONGEST = 200, 4000  # tokens of conversation


async def run(context: ExperimentContext) -> Experiment:
    affordable = min(context.tokens_read_in(context.seconds_left / 10), context.dialect.context_length // 2)
    tokens = max(_SHORTEST, min(_LONGEST, affordable))
    colds: list[Outcome] = []

    async def warm_trials(seed: int) -> Outcomes:
        warm, cold = await _warm_and_cold(context, tokens, seed)
        colds.extend(cold)
        return [] if failed(cold) else warm  # what a weak model gets wrong when cold says nothing of the cache

    screened = await context.screen(warm_trials, 2, 10)
    hits = [outcome.trial.usage.cached for outcome in screened]
    if rate(screened).value > 2 * rate(colds).value and (causes := await confirm(context, tokens, screened, colds)):
        yield causes
    elif not rate(screened).replies:
        yield NotTested("prefix-cache", f"Conversations of {tokens:,} tokens fail even when cold.")
    elif set(hits) == {0}:
        yield RuledOut("prefix-cache", "The server reports no cache hits, even for the same request twice.")
    elif most := max(hit or 0 for hit in hits):
        yield rule_out("prefix-cache", f"Of warm replies, with up to {most:,} tokens cached", screened)
    else:
        yield rule_out(
            "prefix-cache", "Of warm replies, for which the server reports no count of cached tokens", screened
        )


async def confirm(context: ExperimentContext, tokens: int, warm: Outcomes, cold: Outcomes) -> list[Cause]:
    """Returns the causes, if conversations of this length fail more on a warm cache."""
    contrast = await context.confirm(("warm cache", "cold cache"), partial(_warm_and_cold, context, tokens), warm, cold)
    if not contrast.differs:
        return []
    evidence = f"Replies {in_words(contrast.suspect)} when the server has seen the conversation before."
    # A cold prefill reads its own exact values, so a hit may be the first to read the quantized ones.
    is_quantized = bool(context.setup.as_served.kv_type)
    causes = [contrast.cause("prefix-cache", evidence, strength=LIKELY if is_quantized else SHOWN)]
    if is_quantized or (not contrast.is_severe and context.left_open("kv-quantization")):
        rounding = "Mistakes on cache hits can also come from a cache that stores fewer bits than it computes with."
        causes.append(contrast.cause("kv-quantization", rounding, strength=LIKELY))
    return causes


async def _warm_and_cold(context: ExperimentContext, tokens: int, seed: int) -> tuple[Outcomes, Outcomes]:
    first = context.case(echo(seed, tokens))
    cold, warm = await context.send(first), []
    for case in (first, context.case(echo(seed + 1, tokens, history=seed))):
        (outcome,) = await context.send(case)
        warm.append(outcome._replace(case=replace(case, bodies=first.bodies + case.bodies)))
    context.count_as_ordinary(cold + warm)
    return warm, cold
