"""Features that only some requests use: tools, sampling settings, JSON mode and bare prompts."""

from msgspec.structs import replace

from rerail.guard.wire.events import Json
from rerail.tools.doctor.context import Experiment, ExperimentContext, TrialFactory
from rerail.tools.doctor.findings import HINT, Arm, Cause, NotTested, RuledOut
from rerail.tools.doctor.outcome import DEGENERATE, Outcomes, failed, in_words, rate, typical
from rerail.tools.doctor.tasks import chant, essay, greeting, json_record, price_lookup

_ARGUMENTS = {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]}
_FUNCTION = {"name": "get_price", "description": "Looks up the price of an item.", "parameters": _ARGUMENTS}
_STRONGEST: dict[str, Json] = {
    "frequency_penalty": {"frequency_penalty": 2},
    "temperature": {"temperature": 2, "top_p": 1, "top_k": 1000},
}
_ROUNDS = 3  # of equal replies, after which a setting counts as ignored
_FEWEST_WORDS = 8  # a shorter reply may be the same by chance
_BLANKS = 40  # characters at the end of a reply that has trailed off


async def tools(context: ExperimentContext) -> Experiment:
    """Compares requests with a tool, streamed against whole, or against none if both fail."""

    def with_a_tool(*, whole: bool) -> TrialFactory:
        offered = [{"type": "function", "function": _FUNCTION}]
        return lambda seed: context.send(replace(context.case(price_lookup(seed), tools=offered), whole=whole))

    arms = {"streamed": with_a_tool(whole=context.dialect.whole), "whole": with_a_tool(whole=True)}
    screens = {name: await context.screen(trials, 1, 3) for name, trials in arms.items()}
    for name, other in (("streamed", "whole"), ("whole", "streamed")):
        if not failed(screens[name], ["leak", "runaway", "garble"]):
            continue
        control = arms[other]
        if failed(screens[other]):
            other, control = "without tools", context.trials(price_lookup)
        contrast = await context.compare({f"with tools, {name}": arms[name], other: control}, screens[name])
        if contrast.differs and contrast.is_severe:
            if typical(contrast.suspect).symptom == "leak":
                yield contrast.cause(
                    "parser", f"With tools, {name} replies show calls as text. The other arm ({other}) does not."
                )
            else:
                yield contrast.cause(
                    "chat-template", f"With tools, {name} replies go wrong. The other arm ({other}) does not."
                )
            return
    replies = [outcome.trial for screened in screens.values() for outcome in screened]
    if calls := [reply for reply in replies if reply.calls]:
        yield RuledOut("parser", f"{len(calls)} of {len(replies)} requests with a tool got a parsed call.")
    else:
        yield NotTested("parser", f"No tool was called ({replies[0].error or 'the model answered in words'}).")


async def settings(context: ExperimentContext) -> Experiment:
    """Checks that a request's temperature and penalty are applied. At their strongest they must change the text."""
    if not context.baseline.can_copy:
        yield NotTested("setting-ignored", "This test needs a model that can copy a line.")
        return
    applied = []
    for name, fields in _STRONGEST.items():
        if name in context.dialect.refused:
            yield NotTested("setting-ignored", f"The server refuses {name}.")
            continue
        is_penalty = name == "frequency_penalty"
        for _ in range(_ROUNDS):
            task = chant(context.seed()) if is_penalty else essay(context.seed(), 16)
            (plain,) = await context.ask(task, context.baseline.sampling)
            (changed,) = await context.ask(task, **fields)
            text = plain.trial.text
            if text != changed.trial.text and plain.judged and changed.judged:
                applied.append(name)
            if text != changed.trial.text or len(text.split()) < _FEWEST_WORDS or (is_penalty and "la la" not in text):
                break
        else:
            evidence = f"Replies are the same, letter for letter, with {name} at {fields[name]}."
            fix = f"Do not rely on {name} on this server. Upgrade the engine, or set its own equivalent when it starts."
            yield Cause("setting-ignored", HINT, evidence, fix, (Arm("unchanged", _ROUNDS, _ROUNDS),))
    if applied:
        yield RuledOut("setting-ignored", f"The text changes with {' and with '.join(applied)}.")


async def json_mode(context: ExperimentContext) -> Experiment:
    """Looks for a JSON grammar that lets white space run on, against the same request without it."""

    async def constrained(seed: int) -> Outcomes:
        (outcome,) = await context.ask(json_record(seed), response_format={"type": "json_object"})
        blanks = len(outcome.trial.content) - len(outcome.trial.content.rstrip())
        return [outcome._replace(symptom="loop" if blanks >= _BLANKS and outcome.judged else "")]

    screened = await context.screen(constrained, 1, 4)
    if not rate(screened).replies:
        yield NotTested("grammar", f"The server refused JSON mode ({screened[0].trial.error}).")
    elif not failed(screened):
        yield RuledOut("grammar", f"In JSON mode, 0 of {rate(screened).replies} replies trailed off into white space.")
    else:
        contrast = await context.compare({"JSON mode": constrained, "free text": context.trials(json_record)}, screened)
        if contrast.differs:
            yield contrast.cause("grammar", "Replies trail off into white space only in JSON mode.")


async def bare_prompts(context: ExperimentContext) -> Experiment:
    """Compares a bare question on the raw endpoint with the same as a chat. Only clients that ask so are harmed."""

    async def bare(seed: int) -> Outcomes:
        task = greeting(seed)._replace(ends=False, limit=128)
        question = f"Question {seed % 100}: {task.messages[-1]['content']}"
        (outcome,) = await context.send(context.dialect.raw(question, task, context.baseline.sampling))
        return [outcome if outcome.symptom in DEGENERATE else outcome._replace(symptom="")]

    screened = await context.screen(bare, 1, 3)
    if len(failed(screened)) < 2:
        return
    contrast = await context.compare({"bare prompt": bare, "through chat": context.trials(greeting)}, screened)
    if contrast.differs:
        evidence = f"Replies to bare prompts {in_words(contrast.suspect)}, as is usual for a chat model."
        yield contrast.cause("raw-completion", evidence, strength=HINT)
