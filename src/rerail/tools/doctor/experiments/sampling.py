"""The server's default sampling and penalties against explicit, mild ones; and greedy decoding against those."""

from functools import partial

from rerail.tools.doctor.bench import Bench, in_turn
from rerail.tools.doctor.dialect import MILD
from rerail.tools.doctor.experiments import damage
from rerail.tools.doctor.findings import Strength
from rerail.tools.doctor.fixes import set_sampling
from rerail.tools.doctor.outcome import failed, in_words
from rerail.tools.doctor.tasks import echo, essay

_SHORTEST, _LONGEST = 128, 1500  # tokens of an essay


async def greedy(bench: Bench) -> None:
    if not (make := bench.trouble):
        return
    mild = MILD | bench.dialect.no_penalties
    if len(failed(await bench.screen(bench.way(make, mild), 2, 2))) == 2:
        return
    contrast = await bench.confirm(
        ("greedy", "mild sampling"), in_turn(bench.way(make), bench.way(make, mild)), bench.basics
    )
    if contrast.differs:
        evidence = f"Replies {in_words(contrast.suspect)} at temperature 0, and not when sampled."
        bench.found(contrast.cause("sampling", evidence, set_sampling(bench.engine, MILD)))
        bench.sampling, bench.trouble = mild, None


async def defaults(bench: Bench) -> None:
    await _penalties(bench)
    if bench.has_found("sampling"):
        return
    make = partial(essay, limit=max(_SHORTEST, min(_LONGEST, bench.tokens_in(bench.seconds / 4))))
    served, mild = bench.way(make, {}), bench.way(make, MILD | bench.dialect.no_penalties)
    screened = await bench.screen(served, 1, 8)
    if not failed(screened):
        bench.ordinary += screened
        bench.clear("sampling", "Of longer replies at the server's default sampling", screened)
        return
    contrast = await bench.confirm(("the server's defaults", "mild sampling"), in_turn(served, mild), screened)
    if contrast.differs:
        evidence = f"Replies {in_words(contrast.suspect)} unless the request sets its own sampling."
        strength = Strength.SHOWN if contrast.grave else Strength.HINT
        bench.found(contrast.cause("sampling", evidence, set_sampling(bench.engine, MILD), strength))
    elif len(failed(both := contrast.suspect + contrast.control)) == len(both) >= 6:
        damage.blame(bench, both, f"All longer replies {in_words(both)}, whatever the sampling.")
    else:
        bench.ordinary += contrast.control


async def _penalties(bench: Bench) -> None:
    """A strong penalty forbids copying, long before it turns a reply into a list of words."""
    served = bench.way(echo, {"temperature": bench.sampling["temperature"]})
    if not bench.knows_answers or not failed(screened := await bench.screen(served, 1, 3)):
        return
    contrast = await bench.confirm(
        ("the server's penalties", "no penalties"), in_turn(served, bench.way(echo)), screened
    )
    if contrast.differs and contrast.grave:
        evidence = f"Under the server's default penalties, replies {in_words(contrast.suspect)}."
        bench.found(contrast.cause("sampling", evidence, set_sampling(bench.engine, bench.dialect.no_penalties)))
