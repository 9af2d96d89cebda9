"""Requests side by side, with shared prefixes, mixed lengths and cancels, against the like one at a time."""

from rerail.tools.doctor.context import Experiment, ExperimentContext
from rerail.tools.doctor.contrast import rule_out
from rerail.tools.doctor.findings import SHOWN, Cause, NotTested
from rerail.tools.doctor.outcome import Outcomes, arm, failed, in_words, rate
from rerail.tools.doctor.tasks import Task, echo

_SHORTEST, _LONGEST = 200, 8000  # tokens of a conversation that is worth sharing


async def run(context: ExperimentContext) -> Experiment:
    at_once, name = context.concurrency, f"{context.concurrency} at once"
    room = context.dialect.context_length // (2 * at_once)
    tokens = min(_LONGEST, room, context.tokens_read_in(context.seconds_left / 20))

    def task(seed: int, index: int) -> Task:
        """Every other task has a short prompt of its own. The rest share one of two, unless that is known to fail."""
        if index % 2 or context.has_found("prefix-cache"):
            return echo(seed + index)
        is_long = index % 4 == 0 and tokens >= _SHORTEST
        return echo(seed + index, tokens if is_long else 0, history=seed - 1 - index % 4)

    async def loaded(seed: int) -> Outcomes:
        tasks = [task(seed, index) for index in range(at_once * 3 // 2)]
        case = context.side_by_side([context.case(one) for one in tasks], tuple(one.expected for one in tasks))
        outcomes = await context.send(case)
        context.count_as_ordinary(outcomes)
        return [outcome for outcome in outcomes if outcome.judged] or outcomes[:1]

    async def alone(seed: int) -> Outcomes:
        # Other tasks than under load, since what load has spoilt may stay in the cache.
        return [outcome for index in range(at_once) for outcome in await context.ask(task(seed + 2**31, index))]

    earlier = [outcome for outcome in context.ordinary if outcome.case.expected and outcome.case.concurrency == 1]
    screened = await context.screen(loaded, 1, 8)
    if failed(screened) and not failed(screened, ["crossed"]):
        contrast = await context.compare({name: loaded, "alone": alone}, screened, against=earlier)
        if contrast.differs:
            yield contrast.cause(
                "concurrency", f"Replies {in_words(contrast.suspect)} only when other requests run at the same time."
            )
            return
        screened = contrast.suspect if earlier else screened + contrast.suspect
    if crossed := failed(screened, ["crossed"]):
        evidence = "A reply contains words from another request that ran at the same time."
        yield Cause("concurrency", SHOWN, evidence, "", (arm(name, screened),), crossed[0].example)
    elif rate(screened).replies:
        yield rule_out("concurrency", f"With {name}", screened)
    else:
        yield NotTested("concurrency", f"The server refused the load ({screened[0].trial.error}).")
