"""Requests side by side, with shared prefixes, mixed lengths and cancels, against the like one at a time."""

from msgspec.structs import replace

from rerail.tools.doctor.bench import Bench, in_turn
from rerail.tools.doctor.findings import Cause, Strength
from rerail.tools.doctor.outcome import Outcome, Outcomes, arm, failed, in_words
from rerail.tools.doctor.tasks import Task, echo

_LONGEST = 8000  # tokens of a shared conversation
_WORTH_SHARING = 200


async def run(bench: Bench) -> None:
    tokens = min(_LONGEST, bench.prompt_in(bench.seconds / 20), bench.context // (2 * bench.concurrency))
    tokens *= tokens >= _WORTH_SHARING

    def tasks(seed: int) -> list[Task]:
        """Half have a short prompt of their own. The others share one of two, unless that is known to fail."""
        shares = not bench.has_found("prefix-cache")
        return [
            echo(seed + index, tokens * (index % 4 == 0), history=seed - 1 - index % 4)
            if shares and index % 2 == 0
            else echo(seed + index)
            for index in range(bench.concurrency * 3 // 2)
        ]

    async def loaded(seed: int) -> Outcomes:
        cases = [bench.case(task) for task in tasks(seed)]
        bodies, answers = tuple(case.bodies[0] for case in cases), tuple(task.expected for task in tasks(seed))
        outcomes = await bench.play(replace(cases[0], bodies=bodies, answers=answers, concurrency=bench.concurrency))
        bench.ordinary += outcomes
        return [outcome for outcome in outcomes if outcome.judged] or outcomes[:1]

    async def alone(seed: int) -> Outcomes:
        """Other tasks, since what load has spoilt may stay in the cache."""
        outcomes: list[Outcome] = []
        for task in tasks(seed + 2**31)[: bench.concurrency]:
            outcomes += await bench.ask(task)
        return outcomes

    earlier = [outcome for outcome in bench.ordinary if outcome.case.expected and outcome.case.concurrency == 1]
    screened = await bench.screen(loaded, 1, 8)
    loads = arm(f"{bench.concurrency} at once", screened)
    if failed(screened) and not failed(screened, ["crossed"]):
        contrast = await bench.confirm((loads.name, "alone"), in_turn(loaded, alone), screened, against=earlier)
        if contrast.differs:
            bench.found(
                contrast.cause("concurrency", f"Replies {in_words(contrast.suspect)} only when others run too.")
            )
            return
        screened = contrast.suspect if earlier else screened + contrast.suspect
        loads = arm(loads.name, screened)
    if crossed := failed(screened, ["crossed"]):
        evidence = "A reply holds the words that another request, running beside it, was given to repeat."
        bench.found(Cause("concurrency", Strength.SHOWN, evidence, "", (loads,), crossed[0].exhibit))
    elif not loads.trials:
        bench.skip("concurrency", f"The server refused the load ({screened[0].trial.error}).")
    else:
        bench.clear("concurrency", f"With {loads.name}", screened)
