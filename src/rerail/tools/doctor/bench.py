"""What the experiments share: the server, the clock, what is known so far, and how to screen and to confirm."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from math import ceil, inf
from random import Random
from time import monotonic
from typing import Any

from rerail.guard.wire.events import Json
from rerail.report import Rate, percent
from rerail.tools.doctor.cases import play
from rerail.tools.doctor.contrast import ALPHA, Contrast, share
from rerail.tools.doctor.dialect import Dialect
from rerail.tools.doctor.files import Setup
from rerail.tools.doctor.findings import Case, Cause, Findings, Note, Strength
from rerail.tools.doctor.outcome import BROKEN, Outcome, Outcomes, arm, failed
from rerail.tools.doctor.tasks import Maker, Task
from rerail.tools.errors import ToolError

Way = Callable[[int], Awaitable[Outcomes]]  # one round of an arm, from a seed
Round = Callable[[int], Awaitable[tuple[Outcomes, Outcomes]]]  # one round of both arms
_UNANSWERED = 3  # rounds in a row, after which the server counts as gone
_MOST_PATIENT = 200
_TELLS_NOTHING = 0.6  # a rate that the trials cannot exclude
_SLOW = 30  # tokens a second


@dataclass
class Bench:
    dialect: Dialect
    findings: Findings
    random: Random
    concurrency: int
    doubts: list[str]  # signs of a fault that were neither confirmed nor dispelled
    setup: Setup  # what the files tell
    on_reply: Callable[[int], None] = lambda replies: None
    sent: list[Outcome] = field(default_factory=list)
    ordinary: list[Outcome] = field(default_factory=list)  # of requests that any sound server answers well
    contrasts: list[Contrast] = field(default_factory=list)
    effort: int = 1  # multiplies the size of each screen
    screen_until: float = inf
    confirm_until: float = inf
    end: float = inf  # of all experiments

    # What the first experiments learn for the later ones.
    context: int = 2**31  # tokens, as far as the server declares it
    sampling: Json = field(default_factory=dict)
    trouble: Maker | None = None  # short tasks that fail, for no known cause
    basics: list[Outcome] = field(default_factory=list)  # the first replies to those
    halted: str = ""  # why no further experiment can tell anything
    excused: set[str] = field(default_factory=set)
    knows_answers: bool = True
    allowance: int = 0  # more tokens, for a model that reasons or is wordy
    _unanswered: int = 0

    @property
    def engine(self) -> str:
        return self.dialect.server.identity.engine.name

    @property
    def seconds(self) -> float:
        """What is left of this experiment's share."""
        return self.screen_until - monotonic()

    @property
    def seconds_to_confirm(self) -> float:
        return self.confirm_until - monotonic()

    def tokens_in(self, seconds: float) -> int:
        """How many tokens the server writes in that time, for one request."""
        trials = [outcome.trial for outcome in self.sent if outcome.case.concurrency == 1]
        took = sum(max(trial.seconds - trial.first_token_seconds, trial.seconds / 4) for trial in trials)
        return int(seconds * sum(trial.tokens for trial in trials) / max(took, 1e-6))

    def prompt_in(self, seconds: float) -> int:
        """How long a cold prompt it reads in that time, going by the longest so far, in which overhead counts least."""
        cold = [outcome for outcome in self.ordinary if len(outcome.case.bodies) == 1 and outcome.trial.text]
        if not cold:
            return 0
        longest = max(cold, key=lambda outcome: len(str(outcome.case.bodies)))  # the first of equals is the cold one
        tokens = max(longest.trial.usage.prompt or 0, len(str(longest.case.bodies)) / 6)
        return int(seconds * tokens / max(longest.trial.first_token_seconds, 1e-6))

    def seed(self) -> int:
        return self.random.randrange(2**31)

    def case(self, task: Task, sampling: Json | None = None, **fields: Any) -> Case:
        if task.expected and not self.knows_answers:  # only the detectors can judge, and they need more text
            task = task._replace(expected="", ends=False, limit=task.limit * 3)
        limit = task.limit + self.allowance
        if task.expected and not self.allowance and self.tokens_in(1) < _SLOW:
            limit //= 2  # still twice the answer
        return self.dialect.chat(task._replace(limit=limit), (self.sampling if sampling is None else sampling) | fields)

    async def play(self, case: Case, longest: int | None = None) -> list[Outcome]:
        outcomes = await play(self.dialect.server, case, () if case.private else self.excused, longest)
        self.sent += outcomes
        self.on_reply(len(self.sent))
        self._unanswered = 0 if any(outcome.trial.status for outcome in outcomes) else self._unanswered + 1
        if self._unanswered >= _UNANSWERED:
            raise ToolError(f"{self.dialect.server.client.url} stopped answering")
        return outcomes

    async def ask(self, task: Task, sampling: Json | None = None, **fields: Any) -> list[Outcome]:
        outcomes = await self.play(self.case(task, sampling, **fields))
        if sampling is None and not fields:
            self.ordinary += outcomes
        return outcomes

    def way(self, make: Maker, sampling: Json | None = None, **fields: Any) -> Way:
        return lambda seed: self.ask(make(seed), sampling, **fields)

    async def screen(self, way: Way, least: int, most: int) -> list[Outcome]:
        """Looks for failures: `least` rounds, then up to `most` while there is time and nothing to confirm."""
        outcomes: list[Outcome] = []
        for done in range(most * self.effort):
            if done >= least and (self.seconds <= 0 or len(failed(outcomes)) >= 2):
                break
            outcomes += await way(self.seed())
        return outcomes

    async def confirm(
        self, names: tuple[str, str], both: Round, screened: Outcomes, alpha: float = ALPHA, against: Outcomes = ()
    ) -> Contrast:
        """Fresh rounds, until the arms differ or a fault as common as the screen suggests should have shown.

        The screen counts too if there are earlier trials of the other arm to hold it `against`.
        """
        contrast = Contrast(names, alpha, [*screened] if against else [], [*against])
        self.contrasts.append(contrast)
        seen = share(arm("", screened))
        patience = len(contrast.suspect) + min(ceil(3 / max(seen, 1e-3)), _MOST_PATIENT)
        # The stronger the sign, the more of the other experiments' time it may take.
        faint_until = max(self.screen_until, monotonic() + self.seconds_to_confirm * min(1.5 * seen, 1))
        while monotonic() < (self.end if contrast.is_near else self.confirm_until if contrast.is_open else faint_until):
            suspect, control = await both(self.seed())
            contrast.suspect += suspect
            contrast.control += control
            is_spent = len(contrast.suspect) >= patience * (2 if contrast.leans else 1)
            if contrast.differs or (is_spent and not contrast.is_open):
                break
        return contrast

    def found(self, *causes: Cause) -> None:
        self.findings.causes += causes

    def has_found(self, *ids: str) -> bool:
        return any(cause.strength > Strength.HINT and (cause.id in ids or not ids) for cause in self.findings.causes)

    def rule_out(self, subject: str, reason: str) -> None:
        self.findings.ruled_out.append(Note(subject, reason))

    def clear(self, subject: str, opening: str, outcomes: Outcomes) -> None:
        """Rules a cause out as far as these trials go, unless they go nowhere."""
        counted = arm("", outcomes)
        high, tally = Rate(counted.failures, counted.trials).high, f"{counted.failures} of {counted.trials} failed"
        if high < _TELLS_NOTHING and len(failed(outcomes, BROKEN)) < max(3, counted.trials / 10):
            self.rule_out(subject, f"{opening}, {tally}, which excludes a rate above {percent(high)}.")
        else:
            self.skip(subject, f"{opening}, {tally}, which settles nothing.")

    def skip(self, subject: str, reason: str) -> None:
        self.findings.not_tested.append(Note(subject, reason))


def in_turn(suspect: Way, control: Way) -> Round:
    """Both arms get the same seed, and so the same task. Which goes first is left to chance."""

    async def both(seed: int) -> tuple[Outcomes, Outcomes]:
        if seed // 64 % 2:
            return await suspect(seed), await control(seed)
        first = await control(seed)
        return await suspect(seed), first

    return both
