"""A conversation that the server has never seen, against the same again, whole or with a new last line."""

from functools import partial

from msgspec.structs import replace

from rerail.tools.doctor.bench import Bench
from rerail.tools.doctor.contrast import share
from rerail.tools.doctor.findings import Strength
from rerail.tools.doctor.outcome import Outcome, Outcomes, arm, failed, in_words
from rerail.tools.doctor.tasks import echo

_SHORTEST, _LONGEST = 200, 4000  # tokens of conversation


async def run(bench: Bench) -> None:
    tokens = max(_SHORTEST, min(_LONGEST, bench.prompt_in(bench.seconds / 10), bench.context // 2))
    colds: list[Outcome] = []

    async def warm_ones(seed: int) -> Outcomes:
        """What a weak model gets wrong when cold says nothing of the cache."""
        warm, cold = await _warm_and_cold(bench, tokens, seed)
        colds.extend(cold)
        return [] if failed(cold) else warm

    screened = await bench.screen(warm_ones, 2, 10)
    warm, cold = arm("", screened), arm("", colds)
    if share(warm) > 2 * share(cold) and await confirm(bench, tokens, screened, colds):
        return
    hits = [outcome.trial.usage.cached for outcome in screened]
    if not warm.trials:
        bench.skip("prefix-cache", f"Conversations of {tokens:,} tokens fail even when cold.")
    elif set(hits) == {0}:
        bench.rule_out("prefix-cache", "The server reports no cache hits, even for the same request twice.")
    else:
        proof = (
            f"with up to {max(filter(None, hits)):,} tokens cached"
            if any(hits)
            else "whose hits the server does not report"
        )
        bench.clear("prefix-cache", f"Of warm replies, {proof}", screened)


async def confirm(bench: Bench, tokens: int, screened: Outcomes, colds: Outcomes) -> bool:
    both = partial(_warm_and_cold, bench, tokens)
    contrast = await bench.confirm(("warm cache", "cold cache"), both, screened, against=colds)
    if contrast.differs:
        evidence = f"Replies {in_words(contrast.suspect)} when the server has seen the conversation before."
        bench.found(contrast.cause("prefix-cache", evidence))
        if not contrast.grave:
            rounding = "Slips on cache hits can also come from a cache that stores fewer bits than it computes with."
            bench.found(contrast.cause("kv-quantization", rounding, strength=Strength.LIKELY))
    return contrast.differs


async def _warm_and_cold(bench: Bench, tokens: int, seed: int) -> tuple[Outcomes, Outcomes]:
    first = bench.case(echo(seed, tokens))
    cold, warm = await bench.play(first), []
    for case in (first, bench.case(echo(seed + 1, tokens, history=seed))):
        (outcome,) = await bench.play(case)
        warm.append(outcome._replace(case=replace(case, bodies=first.bodies + case.bodies)))
    bench.ordinary += cold + warm
    return warm, cold
