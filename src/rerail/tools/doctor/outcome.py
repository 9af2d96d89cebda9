"""The verdict on one reply, and on several."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rerail.tools.doctor.findings import Arm, Case
from rerail.tools.doctor.tasks import NOUNS
from rerail.tools.trials.trial import Trial

DEGENERATE = ("loop", "garble", "runaway", "leak")
BROKEN = (*DEGENERATE, "endless", "empty", "crossed")  # worse than a wrong answer
HABITS = ("loop", "wrong", "endless", "empty")  # what a weak model does now and then on a sound server
SYMPTOMS = {
    "loop": "loop",
    "garble": "are garbled",
    "runaway": "run past the end of the turn",
    "leak": "show protocol markup",
    "wrong": "miss a known answer",
    "endless": "do not end",
    "empty": "are empty",
    "crossed": "hold another request's text",
}


class Outcome(NamedTuple):
    case: Case
    trial: Trial
    symptom: str  # nothing, if the reply is sound or could not be judged

    @property
    def judged(self) -> bool:
        return not self.trial.error

    @property
    def exhibit(self) -> Case:
        return replace(self.case, reply=self.trial.text, symptom=self.symptom)


Outcomes = Sequence[Outcome]


def judge(case: Case, trial: Trial, excused: Collection[str] = ()) -> Outcome:
    """`excused` are symptoms whose cause is known, and which must not hide another."""
    thinking = trial.ending == "length" and not trial.content and trial.reasoning
    symptoms = {
        trial.failure.kind if trial.failure else "": True,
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


def arm(name: str, outcomes: Outcomes, symptoms: Collection[str] = SYMPTOMS) -> Arm:
    return Arm(name, len(failed(outcomes, symptoms)), sum(outcome.judged for outcome in outcomes))


def typical(outcomes: Outcomes) -> Outcome:
    """A failure of the commonest kind, and one that a detector found if there is any."""
    failures = failed(outcomes, (*DEGENERATE, "crossed")) or failed(outcomes)
    ((symptom, _),) = Counter(outcome.symptom for outcome in failures).most_common(1)
    return failed(failures, [symptom])[0]


def in_words(outcomes: Outcomes) -> str:
    """What the failed ones do, to follow "Replies"."""
    return SYMPTOMS[typical(outcomes).symptom]
