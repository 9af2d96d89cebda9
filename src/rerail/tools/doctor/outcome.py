"""Sends a case, judges its replies, and counts the failures among them."""

import asyncio
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rerail.report import Rate
from rerail.tools.doctor.findings import Arm, Case, Cause, CauseId, Strength
from rerail.tools.doctor.tasks import NOUNS
from rerail.tools.logs.reply import ABORTED
from rerail.tools.trials.server import CANCELLED, Server
from rerail.tools.trials.trial import Trial

DEGENERATE = ("loop", "garble", "runaway", "leak")
BROKEN = (*DEGENERATE, "endless", "empty", "crossed")  # worse than a wrong answer
SYMPTOMS = {
    "loop": "loop",
    "garble": "are garbled",
    "runaway": "run past the end of the turn",
    "leak": "show protocol markup",
    "wrong": "miss a known answer",
    "endless": "do not end",
    "empty": "are empty",
    "crossed": "contain another request's text",
}
DISTINCT_ENDING = 30  # characters at the end of an answer, whose three nouns tell it from other answers


class Outcome(NamedTuple):
    case: Case
    trial: Trial
    symptom: str  # empty if the reply is sound or could not be judged

    @property
    def judged(self) -> bool:
        return not self.trial.error

    @property
    def is_sound(self) -> bool:
        return self.judged and not self.symptom

    @property
    def example(self) -> Case:
        """The case with this reply in it, for the report and the script."""
        return replace(self.case, reply=self.trial.text, symptom=self.symptom)


Outcomes = Sequence[Outcome]


async def send(server: Server, case: Case, excused: Collection[str] = (), longest: int | None = None) -> list[Outcome]:
    """Judges the reply to the last body, or to all if they run side by side. Gives up after `longest` tokens."""
    if case.concurrency > 1:
        return await _send_side_by_side(server, case, excused)
    for body in case.bodies:
        trial = await server.send(body, case.path, whole=case.whole, cancel_after=longest)
    return [_judge(case, trial, excused)]


def hangs_up(index: int) -> bool:
    """Which requests under load end early, so that slots are freed and taken in the middle of the others."""
    return index % 4 == 1


async def _send_side_by_side(server: Server, case: Case, excused: Collection[str]) -> list[Outcome]:
    slots = asyncio.Semaphore(case.concurrency)
    endings = {answer[-DISTINCT_ENDING:] for answer in case.answers}

    async def send_one(index: int) -> Outcome:
        body = case.bodies[index]
        async with slots:
            trial = await server.send(body, case.path, whole=case.whole, cancel_after=2 if hangs_up(index) else None)
        outcome = _judge(replace(case, expected=case.answers[index]) if case.expected else case, trial, excused)
        if outcome.judged and any(ending in trial.text and ending not in str(body) for ending in endings):
            return outcome._replace(symptom="crossed")
        return outcome

    return await asyncio.gather(*map(send_one, range(len(case.bodies))))


def _judge(case: Case, trial: Trial, excused: Collection[str]) -> Outcome:
    """Names the first symptom that the reply shows, apart from those that are `excused`."""
    detected = trial.failure.kind if trial.failure else ""
    if trial.ending in ABORTED and (detected not in SYMPTOMS or detected in excused):
        trial.error = f"the engine ended the reply with {trial.ending}"  # the rest of it might have gone wrong
    thinking = trial.ending == "length" and not trial.content and trial.reasoning
    symptoms = {
        detected: True,
        "empty": not trial.text.strip() and not trial.calls,
        "endless": not thinking and case.ends and trial.ending == "length",
        "wrong": not thinking and not nouns_in(case.expected) <= nouns_in(trial.text),
    }
    found = (name for name, shown in symptoms.items() if shown and name in SYMPTOMS and name not in excused)
    return Outcome(case, trial, "" if trial.error else next(found, ""))


def nouns_in(text: str) -> set[str]:
    return set(re.findall("[a-z]+", text.lower())).intersection(NOUNS)


def failed(outcomes: Outcomes, symptoms: Collection[str] = SYMPTOMS) -> list[Outcome]:
    return [outcome for outcome in outcomes if outcome.symptom in symptoms]


def errors(outcomes: Outcomes) -> list[str]:
    """Lists why requests got no reply that could be judged, apart from those on which we hung up."""
    return [outcome.trial.error for outcome in outcomes if outcome.trial.error not in ("", CANCELLED)]


def rate(outcomes: Outcomes, symptoms: Collection[str] = SYMPTOMS) -> Rate:
    """How many of the replies that could be judged show one of the symptoms."""
    return Rate(len(failed(outcomes, symptoms)), sum(outcome.judged for outcome in outcomes))


def arm(name: str, outcomes: Outcomes) -> Arm:
    return Arm(name, len(failed(outcomes)), rate(outcomes).replies)


def typical(outcomes: Outcomes) -> Outcome:
    """Picks a failure of the commonest kind, and one that a detector found if there is any."""
    failures = failed(outcomes, (*DEGENERATE, "crossed")) or failed(outcomes)
    ((symptom, _),) = Counter(outcome.symptom for outcome in failures).most_common(1)
    return failed(failures, [symptom])[0]


def in_words(outcomes: Outcomes) -> str:
    """Says what the failed ones do, in words that follow "Replies"."""
    return SYMPTOMS[typical(outcomes).symptom]


def blame(id: CauseId, strength: Strength, evidence: str, arms: dict[str, Outcomes], fix: str = "") -> Cause:
    """Makes a cause with the counts of these arms, and a typical failure of the first."""
    counts = tuple(arm(name, outcomes) for name, outcomes in arms.items())
    return Cause(id, strength, evidence, fix, counts, typical(next(iter(arms.values()))).example)
