"""Do short chats work at all? What fails here, the next experiments try to cure."""

from rerail.report import Rate
from rerail.tools.doctor.bench import Bench
from rerail.tools.doctor.contrast import share
from rerail.tools.doctor.outcome import Outcome, arm, failed, nouns_in
from rerail.tools.doctor.tasks import Maker, echo, greeting

_WORDY, _THINKING = 400, 4000  # tokens
_SPARE = 200  # tokens more for the detectors, where the server writes them in a moment
_TROUBLE = 0.25


async def run(bench: Bench) -> None:
    bench.sampling = {"temperature": 0} | bench.dialect.no_penalties
    (first,) = await bench.play(bench.case(greeting(bench.seed())))
    thinks = first.trial.reasoning or first.trial.content.lstrip().startswith("<think>")
    bench.allowance = _THINKING if thinks else _SPARE * (bench.tokens_in(2) > _SPARE)
    greetings = await _screen(bench, greeting, 2, 6)
    is_plain = greetings and len(failed(greetings, ["empty", "runaway"])) == len(greetings)
    echoes = [] if is_plain else await _screen(bench, echo, 4, 10)
    if _ignores_the_task(echoes):
        bench.knows_answers = False
        bench.skip("known answers", "The model does not copy a line when asked, so only the detectors judge it.")
        for outcomes in (echoes, bench.ordinary):
            outcomes[:] = [
                outcome._replace(symptom="") if outcome.symptom == "wrong" else outcome for outcome in outcomes
            ]
    maker, outcomes = max((echo, echoes), (greeting, greetings), key=lambda tried: _surely(tried[1]))
    if share(arm("", outcomes)) >= _TROUBLE and len(failed(greetings + echoes)) >= 2:
        bench.trouble, bench.basics = maker, outcomes
        return
    short = arm("", greetings + echoes)
    sound = f"{short.trials - short.failures} of {short.trials} short chats were sound and ended by themselves."
    for subject in ("stop-set", "chat-template", "base-model", "overflow-fp16") * bool(short.trials):
        bench.rule_out(subject, sound)


async def _screen(bench: Bench, make: Maker, least: int, most: int) -> list[Outcome]:
    """Replies that meet their limit may only be wordy. One gets the room to show that, or what else is wrong."""
    outcomes = await bench.screen(bench.way(make), least, most)
    if len(failed(outcomes, ["endless"])) < 2 or bench.allowance >= _WORDY or failed(bench.sent, ["garble"]):
        return outcomes
    room = max(_WORDY // 3, min(_WORDY, bench.tokens_in(bench.seconds_to_confirm / 5)))
    (roomy,) = await bench.ask(make(bench.seed())._replace(limit=room))
    if roomy.trial.failure or roomy.trial.ending == "length":
        return [*outcomes, roomy]
    bench.allowance = _WORDY
    bench.ordinary[:] = [outcome for outcome in bench.ordinary if outcome.symptom != "endless"]
    return await bench.screen(bench.way(make), least, most)


def _surely(outcomes: list[Outcome]) -> float:
    return Rate(len(failed(outcomes)), len(outcomes)).low


def _ignores_the_task(echoes: list[Outcome]) -> bool:
    """It answers, and to an end, but with nothing of the line. A damaged model tries, or flounders."""
    wrong = failed(echoes, ["wrong"])
    declined = [outcome for outcome in wrong if not nouns_in(outcome.trial.text) & nouns_in(outcome.case.expected)]
    return len(declined) > (len(echoes) - len(failed(echoes)) + len(wrong)) / 2
