"""A JSON grammar that lets white space run on, against the same request without it."""

from rerail.tools.doctor.bench import Bench, in_turn
from rerail.tools.doctor.outcome import Outcomes
from rerail.tools.doctor.tasks import NOUNS, Task, greeting, user

_BLANKS = 40


async def run(bench: Bench) -> None:
    async def constrained(seed: int) -> Outcomes:
        outcomes = await bench.ask(_record(seed), response_format={"type": "json_object"})
        return [outcome._replace(symptom="loop" * _trails_off(outcome.trial.content)) for outcome in outcomes]

    screened = await bench.screen(constrained, 1, 4)
    if not any(outcome.judged for outcome in screened):
        bench.skip("grammar", f"The server refused JSON mode ({screened[0].trial.error}).")
    elif not any(outcome.symptom for outcome in screened):
        bench.rule_out("grammar", f"In JSON mode, 0 of {len(screened)} trailed off into white space.")
    else:
        contrast = await bench.confirm(("JSON mode", "free text"), in_turn(constrained, bench.way(_record)), screened)
        if contrast.differs:
            bench.found(contrast.cause("grammar", "Replies trail off into white space only in JSON mode."))


def _record(seed: int) -> Task:
    question = user(f'Give {{"name": "{NOUNS[seed % len(NOUNS)]}"}} as JSON, and nothing else.')
    return Task([greeting(seed).messages[0], question], ends=False)


def _trails_off(text: str) -> bool:
    return len(text) - len(text.rstrip()) >= _BLANKS
