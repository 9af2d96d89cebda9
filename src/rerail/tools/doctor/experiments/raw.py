"""A bare question on the raw endpoint against the same through chat. It harms only clients that ask in that way."""

from rerail.tools.doctor.bench import Bench, in_turn
from rerail.tools.doctor.findings import Strength
from rerail.tools.doctor.outcome import DEGENERATE, Outcomes, failed, in_words
from rerail.tools.doctor.tasks import greeting


async def run(bench: Bench) -> None:
    async def bare(seed: int) -> Outcomes:
        task = greeting(seed)._replace(ends=False, limit=128)
        question = f"Question {seed % 100}: {task.messages[-1]['content']}"
        outcomes = await bench.play(bench.dialect.raw(question, task, bench.sampling))
        return [outcome if outcome.symptom in DEGENERATE else outcome._replace(symptom="") for outcome in outcomes]

    screened = await bench.screen(bare, 1, 3)
    if len(failed(screened)) < 2:
        return
    contrast = await bench.confirm(("bare prompt", "through chat"), in_turn(bare, bench.way(greeting)), screened)
    if contrast.differs:
        evidence = f"Replies to bare prompts {in_words(contrast.suspect)}, as is usual for a chat model."
        bench.found(contrast.cause("raw-completion", evidence, strength=Strength.HINT))
