"""The server's chat template against one applied here, on the raw endpoint; then that one without its BOS."""

from rerail.tools.doctor.bench import Bench, Way, in_turn
from rerail.tools.doctor.contrast import Contrast
from rerail.tools.doctor.families import FAMILIES, Markup, Published
from rerail.tools.doctor.findings import Strength
from rerail.tools.doctor.outcome import failed, in_words
from rerail.tools.doctor.tasks import Maker, Task

_MARKS = 4


async def run(bench: Bench) -> None:
    if not (make := bench.trouble):
        return
    counts = [await _tokens(bench, family.mark * _MARKS) for family in FAMILIES]
    if None in counts:
        bench.skip("chat-template", "The server takes no raw prompts.")
        return
    own: list[Markup] = [
        family for family, count in zip(FAMILIES, counts, strict=True) if 0 < (count or 0) <= _MARKS + 2
    ]
    own *= len(own) < len(FAMILIES) / 2  # or else the counts are not of tokens
    if bench.setup.templated(make(0).messages):
        own = [Published(bench.setup)]
    if own and await _is_served(bench, make, own[0]):
        bench.rule_out("chat-template", f"The server's prompts have as many tokens as in {own[0].name} markup.")
        return
    tried = own * 2 or FAMILIES
    working = [family for family in tried if not failed(await _templated(bench, make, family)(bench.seed()))]
    for family in list({family.name: family for family in working}.values())[:2]:
        names = "the server's template", f"{family.name} markup, applied here"
        contrast = await bench.confirm(names, in_turn(bench.way(make), _templated(bench, make, family)), bench.basics)
        if contrast.differs:
            await _blame(bench, make, family, contrast, specific=len(working) < len(FAMILIES))
            return
    bench.rule_out("chat-template", "No other template does better than the server's.")


async def _blame(bench: Bench, make: Maker, family: Markup, contrast: Contrast, *, specific: bool) -> None:
    evidence = f"Replies {in_words(contrast.suspect)} through chat, but not as raw prompts in {family.name} markup."
    if not specific:  # any markup will do, so it may be something else that only chat has, such as its stop set
        bench.found(contrast.cause("chat-template", evidence, strength=Strength.LIKELY))
        return
    bare = _templated(bench, make, family, bos=False)
    if family.bos and failed(screened := await bare(bench.seed())):
        both = in_turn(bare, _templated(bench, make, family))
        if (bos := await bench.confirm(("without BOS", "with BOS"), both, screened)).differs:
            bench.found(bos.cause("bos", f"The same markup fails without {family.bos}, which nothing adds."))
    bench.found(contrast.cause("chat-template", evidence))
    bench.halted = "The chat template spoils every reply."


def _templated(bench: Bench, make: Maker, family: Markup, *, bos: bool = True) -> Way:
    def case(task: Task) -> Task:
        return task._replace(limit=task.limit + bench.allowance, expected=task.expected * bench.knows_answers)

    return lambda seed: bench.play(
        bench.dialect.raw(family.render(make(seed).messages, bos=bos), case(make(seed)), bench.sampling)
    )


async def _tokens(bench: Bench, text: str) -> int | None:
    (outcome,) = await bench.play(bench.dialect.raw(text, Task([], ends=False, limit=1), {}))
    return outcome.trial.usage.prompt or 0 if outcome.trial.status == 200 else None


async def _is_served(bench: Bench, make: Maker, family: Markup) -> bool:
    """One token more may be a BOS that we added twice, or one that the server lacks, so it settles nothing."""
    task = make(bench.seed())._replace(expected="", ends=False, limit=1)
    (chat,) = await bench.play(bench.dialect.chat(task, {}))
    ours = await _tokens(bench, family.render(task.messages)) or 0
    return ours == chat.trial.usage.prompt
