"""Whether short chats work at all, and two faults that show in every reply."""

import re

from msgspec.structs import replace

from rerail.tools.doctor.context import Experiment, ExperimentContext
from rerail.tools.doctor.findings import LIKELY, Cause, NotTested, RuledOut
from rerail.tools.doctor.outcome import Outcome, Outcomes, blame, failed, nouns_in, rate
from rerail.tools.doctor.tasks import TaskFactory, echo, greeting
from rerail.tools.errors import ToolError

_WORDY, _THINKING = 400, 4000  # extra tokens for such a model
_SPARE = 200  # extra tokens for the detectors, where the server writes them in a moment
_FAILING = 0.25  # the share of short chats that must fail before we look for a cause
_FLOOD = re.compile(r"\s*(.{1,24}?)\1{15,}", re.S)
_NOT_A_NUMBER = re.compile(r"\bnan\b|not JSON compliant|\binf\b", re.I)


async def first_contact(context: ExperimentContext) -> Experiment:
    """Finds a form of chat that the server takes. Raises ToolError if it refuses all for a reason not of the model."""
    trial = await context.dialect.learn()
    if trial.status == 200:
        return
    if "template" not in trial.error.lower():
        advice = " Give its key in RERAIL_API_KEY." if trial.status in (401, 403) else ""
        raise ToolError(f"{context.dialect.server.client.url} refuses a plain chat ({trial.error}).{advice}")
    yield Cause("base-model", LIKELY, f"The server has no chat template ({trial.error}).")
    yield replace(context.baseline, blocker="The server does not accept chat requests.")


async def run(context: ExperimentContext) -> Experiment:
    """Sends greetings and lines to copy, and learns how many tokens the model needs and which task fails."""
    (first,) = await context.send(context.case(greeting(context.seed())))
    if first.trial.reasoning or first.trial.content.lstrip().startswith("<think>"):
        yield replace(context.baseline, extra_tokens=_THINKING)
    elif context.tokens_written_in(2) > _SPARE:
        yield replace(context.baseline, extra_tokens=_SPARE)
    replies: dict[TaskFactory, list[Outcome]] = {echo: [], greeting: []}
    for make, least, most in ((greeting, 2, 6), (echo, 4, 10)):
        replies[make] = await context.screen(context.trials(make), least, most)
        longer = await _ask_with_more_room(context, make, replies[make])
        if longer and (longer.trial.failure or longer.trial.ending == "length"):
            replies[make].append(longer)
        elif longer:
            yield replace(context.baseline, extra_tokens=_WORDY)
            context.discard("endless")
            replies[make] = await context.screen(context.trials(make), least, most)
        if all(outcome.symptom in ("empty", "runaway") for outcome in replies[make]):
            break
    if _ignores_the_task(replies[echo]):
        yield replace(context.baseline, can_copy=False)
        yield NotTested("known answers", "The model does not copy a line when asked, so only the detectors judged it.")
        context.discard("wrong")
        replies[echo] = [one._replace(symptom="") if one.symptom == "wrong" else one for one in replies[echo]]
    worst = max(replies, key=lambda make: rate(replies[make]).low)
    total = rate(replies[greeting] + replies[echo])
    if rate(replies[worst]).value >= _FAILING and total.failures >= 2:
        yield replace(context.baseline, task=worst, unexplained=replies[worst])
    elif total.replies:
        sound = f"{total.replies - total.failures} of {total.replies} short chats were sound and ended by themselves."
        for subject in ("stop-set", "chat-template", "base-model", "overflow-fp16"):
            yield RuledOut(subject, sound)


async def _ask_with_more_room(context: ExperimentContext, make: TaskFactory, replies: Outcomes) -> Outcome | None:
    """If replies met their token limit, asks once more with a higher one, since the model may only be wordy."""
    if len(failed(replies, ["endless"])) < 2 or context.baseline.extra_tokens >= _WORDY:
        return None
    if failed(context.sent, ["garble"]):
        return None
    room = max(_WORDY // 3, min(_WORDY, context.tokens_written_in(context.seconds_to_confirm / 5)))
    return (await context.ask(make(context.seed())._replace(limit=room)))[0]


def _ignores_the_task(echoes: Outcomes) -> bool:
    """Whether most finished replies have nothing of the line. A damaged model gets part of it, or does not finish."""
    wrong = failed(echoes, ["wrong"])
    declined = [outcome for outcome in wrong if not nouns_in(outcome.trial.text) & nouns_in(outcome.case.expected)]
    return len(declined) > (len(echoes) - len(failed(echoes)) + len(wrong)) / 2


async def floods(context: ExperimentContext) -> Experiment:
    """Tells NaN logits from a loop of one token: only the loop changes with a high temperature and a penalty."""
    make, greedy = context.baseline.task, context.baseline.unexplained
    if sum(map(_is_flood, greedy)) <= len(greedy) / 2:
        return
    trials = context.trials(lambda seed: make(seed)._replace(limit=20), {"temperature": 1.5, "frequency_penalty": 2})
    hot = await context.screen(trials, 3, 3)
    stuck = [outcome for outcome in hot if _is_flood(outcome) or _NOT_A_NUMBER.search(outcome.trial.error)]
    if len(stuck) <= len(hot) / 2:
        yield RuledOut("overflow-fp16", "Replies repeat one token, but a high temperature and a penalty change that.")
        return
    evidence = "Replies repeat one token from the start, even with a high temperature and a penalty, as NaN logits do."
    yield blame("overflow-fp16", LIKELY, evidence, {"greedy": greedy, "hot, with a penalty": hot})
    yield Cause("corrupt-files", LIKELY, "Bad bytes in the weights can give the NaN that the replies show.")
    yield Cause("kernels", LIKELY, "A faulty kernel can give the NaN that the replies show.")
    yield replace(context.baseline, blocker="Every reply repeats one token.")


def _is_flood(outcome: Outcome) -> bool:
    # A flood of a special token is stripped, and looks empty.
    return outcome.symptom == "empty" or bool(outcome.symptom and _FLOOD.match(outcome.trial.text))


async def markup(context: ExperimentContext) -> Experiment:
    """Blames the parser if short chats fail mostly by showing protocol markup."""
    baseline = context.baseline
    if len(failed(baseline.unexplained, ["leak"])) <= len(failed(baseline.unexplained)) / 2:
        return
    fresh = await context.screen(context.trials(baseline.task), 5, 10)
    if len(leaks := failed(fresh, ["leak"])) >= 2 and (failure := leaks[0].trial.failure):
        evidence = f"Replies that are otherwise sound show markup: {failure.reason}."
        yield blame("parser", LIKELY, evidence, {"short chats": fresh})
        yield replace(baseline, excused=(*baseline.excused, "leak"), unexplained=())
