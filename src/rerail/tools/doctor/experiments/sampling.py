"""Greedy decoding, the server's default sampling and its default penalties, each against mild settings."""

from functools import partial

from msgspec.structs import replace

from rerail.tools.doctor.context import Experiment, ExperimentContext
from rerail.tools.doctor.contrast import rule_out
from rerail.tools.doctor.dialect import MILD
from rerail.tools.doctor.experiments import damage
from rerail.tools.doctor.findings import HINT, SHOWN, Cause
from rerail.tools.doctor.fixes import set_sampling
from rerail.tools.doctor.outcome import failed, in_words
from rerail.tools.doctor.tasks import echo, essay

_SHORTEST, _LONGEST = 128, 1500  # tokens of an essay


async def greedy(context: ExperimentContext) -> Experiment:
    """Tries whether sampling cures the short chats. If it does, later experiments sample too."""
    baseline, mild = context.baseline, MILD | context.dialect.no_penalties
    sampled = context.trials(baseline.task, mild)
    if not baseline.unexplained or len(failed(await context.screen(sampled, 2, 2))) == 2:
        return
    arms = {"greedy": context.trials(baseline.task), "mild sampling": sampled}
    contrast = await context.compare(arms, baseline.unexplained)
    if contrast.differs:
        evidence = f"Replies {in_words(contrast.suspect)} at temperature 0, and not when sampled."
        yield contrast.cause("sampling", evidence, set_sampling(context.engine, MILD))
        yield replace(baseline, sampling=mild, unexplained=())


async def defaults(context: ExperimentContext) -> Experiment:
    """Tries what a request gets when it sets no sampling: first the penalties, and then all of it."""
    yield await _penalties(context)
    if context.has_found("sampling"):
        return
    make = partial(essay, limit=max(_SHORTEST, min(_LONGEST, context.tokens_written_in(context.seconds_left / 4))))
    served, mild = context.trials(make, {}), context.trials(make, MILD | context.dialect.no_penalties)
    screened = await context.screen(served, 1, 8)
    if not failed(screened):
        context.count_as_ordinary(screened)
        yield rule_out("sampling", "Of longer replies at the server's default sampling", screened)
        return
    contrast = await context.compare({"the server's defaults": served, "mild sampling": mild}, screened)
    both = contrast.suspect + contrast.control
    if contrast.differs:
        evidence = f"Replies {in_words(contrast.suspect)} unless the request sets its own sampling."
        strength = SHOWN if contrast.is_severe else HINT
        yield contrast.cause("sampling", evidence, set_sampling(context.engine, MILD), strength)
    elif len(failed(both)) == len(both) >= 6:
        yield damage.causes(context, both, f"All longer replies {in_words(both)}, whatever the sampling.")
    else:
        context.count_as_ordinary(contrast.control)


async def _penalties(context: ExperimentContext) -> list[Cause]:
    """Has a line copied under the default penalties. A strong one prevents that long before it garbles a reply."""
    served = context.trials(echo, {"temperature": context.baseline.sampling["temperature"]})
    if not context.baseline.can_copy or not failed(screened := await context.screen(served, 1, 3)):
        return []
    contrast = await context.compare({"the server's penalties": served, "no penalties": context.trials(echo)}, screened)
    if not (contrast.differs and contrast.is_severe):
        return []
    evidence = f"Under the server's default penalties, replies {in_words(contrast.suspect)}."
    return [contrast.cause("sampling", evidence, set_sampling(context.engine, context.dialect.no_penalties))]
