"""The server's chat template against one applied here, on the raw endpoint; then that one without its BOS."""

from msgspec.structs import replace

from rerail.tools.doctor.context import Experiment, ExperimentContext, TrialFactory
from rerail.tools.doctor.families import FAMILIES, Markup, Published
from rerail.tools.doctor.findings import LIKELY, NotTested, RuledOut
from rerail.tools.doctor.outcome import Outcomes, failed, in_words
from rerail.tools.doctor.tasks import Task

_MARKS = 4  # copies of a family's special token, in a prompt that is sent only to be counted


async def run(context: ExperimentContext) -> Experiment:
    if not context.baseline.unexplained:
        return
    own = await _own_markups(context)
    if own is None:
        yield NotTested("chat-template", "The server does not accept raw prompts.")
        return
    if own and await _is_served(context, own[0]):
        yield RuledOut("chat-template", f"The server's prompts have as many tokens as in {own[0].name} markup.")
        return
    tried = own * 2 or FAMILIES  # the model's own markup gets a second chance
    working = [markup for markup in tried if not failed(await _templated(context, markup)(context.seed()))]
    for markup in list({markup.name: markup for markup in working}.values())[:2]:
        served, applied = context.trials(context.baseline.task), _templated(context, markup)
        arms = {"the server's template": served, f"{markup.name} markup, applied here": applied}
        contrast = await context.compare(arms, context.baseline.unexplained)
        if not contrast.differs:
            continue
        evidence = f"Replies {in_words(contrast.suspect)} through chat, but not as raw prompts in {markup.name} markup."
        if len(working) >= len(FAMILIES):  # any markup will do, so it may be chat's stop set, for example
            yield contrast.cause("chat-template", evidence, strength=LIKELY)
            return
        yield contrast.cause("chat-template", evidence)
        yield replace(context.baseline, blocker="The chat template breaks every reply.")
        bare = _templated(context, markup, bos=False)
        if markup.bos and failed(screened := await bare(context.seed())):
            contrast = await context.compare({"without BOS": bare, "with BOS": applied}, screened)
            if contrast.differs:
                yield contrast.cause(
                    "bos", f"The same markup fails without {markup.bos}, which the server does not add."
                )
        return
    yield RuledOut("chat-template", "No other template does better than the server's.")


async def _own_markups(context: ExperimentContext) -> list[Markup] | None:
    """Returns the publisher's template, or else the families that the vocabulary fits. None if raw prompts fail."""
    counts = {family: await _count_tokens(context, family.mark * _MARKS) for family in FAMILIES}
    if None in counts.values():
        return None
    if context.setup.templated(context.baseline.task(0).messages):
        return [Published(context.setup)]
    own: list[Markup] = [family for family, count in counts.items() if count and count <= _MARKS + 2]
    return own if len(own) < len(FAMILIES) / 2 else []  # if most fit, the counts are not of tokens


def _templated(context: ExperimentContext, markup: Markup, *, bos: bool = True) -> TrialFactory:
    async def trial(seed: int) -> Outcomes:
        baseline, task = context.baseline, context.baseline.task(seed)
        expected = task.expected if baseline.can_copy else ""
        task = task._replace(limit=task.limit + baseline.extra_tokens, expected=expected)
        prompt = (markup.bos if bos else "") + markup.render(task.messages)
        return await context.send(context.dialect.raw(prompt, task, baseline.sampling))

    return trial


async def _count_tokens(context: ExperimentContext, text: str) -> int | None:
    """Returns the server's count for a raw prompt: 0 if it gives none, and None if it refuses the prompt."""
    (outcome,) = await context.send(context.dialect.raw(text, Task([], ends=False, limit=1), {}))
    return (outcome.trial.usage.prompt or 0) if outcome.trial.status == 200 else None


async def _is_served(context: ExperimentContext, markup: Markup) -> bool:
    """Whether a chat has exactly as many tokens as in this markup. One more or less may be a doubled or missing BOS."""
    task = context.baseline.task(context.seed())._replace(expected="", ends=False, limit=1)
    (chat,) = await context.send(context.dialect.chat(task, {}))
    return (await _count_tokens(context, markup.bos + markup.render(task.messages)) or 0) == chat.trial.usage.prompt
