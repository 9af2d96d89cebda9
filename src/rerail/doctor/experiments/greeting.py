"""Do short chats work at all? What fails here, the next experiments try to cure."""

from rerail.doctor.bench import Bench
from rerail.doctor.contrast import share
from rerail.doctor.outcome import Outcome, arm, failed, nouns_in
from rerail.doctor.tasks import SHORT_REPLY, echo, greeting

_WORDY, _THINKING = 400, 4000  # tokens
_TROUBLE = 1 / 3


async def run(bench: Bench) -> None:
    bench.sampling = {"temperature": 0} | bench.dialect.no_penalties
    await _allow_for_long_replies(bench)
    greetings = await bench.screen(bench.way(greeting), 3, 6)
    echoes = await bench.screen(bench.way(echo), 5, 10)
    if _ignores_the_task(echoes):
        bench.knows_answers = False
        bench.skip("known answers", "The model does not copy a line when asked, so only the detectors judge it.")
        echoes = [outcome._replace(symptom="") if outcome.symptom == "wrong" else outcome for outcome in echoes]
    maker, outcomes = max((greeting, greetings), (echo, echoes), key=lambda tried: share(arm("", tried[1])))
    if share(arm("", outcomes)) >= _TROUBLE and len(failed(outcomes)) >= 2:
        bench.trouble, bench.basics = maker, outcomes
        return
    short = arm("", greetings + echoes)
    sound = f"{short.trials - short.failures} of {short.trials} short chats were sound and ended by themselves."
    for subject in ("stop-set", "chat-template", "base-model", "overflow-fp16") * bool(short.trials):
        bench.rule_out(subject, sound)


async def _allow_for_long_replies(bench: Bench) -> None:
    """A reply that meets its limit may only be long. It is given one chance to show that."""
    task = greeting(bench.seed())
    (first,) = await bench.play(bench.case(task))
    thinks = bool(first.trial.reasoning) or first.trial.content.lstrip().startswith("<think>")
    if thinks:
        bench.allowance = _THINKING
    elif first.symptom == "endless":
        (second,) = await bench.play(bench.case(task._replace(limit=_WORDY)))
        if not second.symptom:
            bench.allowance = max(second.trial.tokens * 2, SHORT_REPLY)


def _ignores_the_task(echoes: list[Outcome]) -> bool:
    """It answers, with confidence and to an end, but not with the line. A damaged model tries, or flounders."""
    declined = [
        outcome
        for outcome in failed(echoes, ["wrong"])
        if outcome.trial.ending != "length" and not nouns_in(outcome.trial.text) & nouns_in(outcome.case.expected)
    ]
    return len(declined) > len(echoes) / 2
