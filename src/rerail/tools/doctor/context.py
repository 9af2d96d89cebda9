"""What an experiment is given: a way to send trials, its time limits, and what earlier experiments found.

An experiment is an async generator. It yields each finding as soon as it has one, so that none is lost when time runs
out or the user presses Ctrl-C. Only the `Examination` records findings and sets the fields of the context.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from math import ceil, inf
from random import Random
from time import monotonic
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from rerail.guard.wire.events import Json
from rerail.tools.doctor.contrast import ALPHA, Contrast
from rerail.tools.doctor.dialect import Dialect
from rerail.tools.doctor.files import Setup
from rerail.tools.doctor.findings import HINT, Case, Cause, CauseId, Finding
from rerail.tools.doctor.outcome import Outcome, Outcomes, failed, rate, send
from rerail.tools.doctor.tasks import Task, TaskFactory, greeting
from rerail.tools.errors import ToolError

TrialFactory = Callable[[int], Awaitable[Outcomes]]  # runs one round of an arm, from a seed
PairFactory = Callable[[int], Awaitable[tuple[Outcomes, Outcomes]]]  # runs one round of the suspect and the control
_MOST_UNANSWERED = 3  # rounds in a row, after which the server counts as gone
_TOO_MANY_REQUESTS = 429
_MOST_TO_CONFIRM = 200  # trials, while the arms look alike
_SLOW = 30  # tokens a second


class Baseline(Struct, frozen=True):
    """What the short chats have shown of the model. An experiment that learns more yields a changed copy."""

    sampling: Json
    extra_tokens: int = 0  # for a model that reasons or is wordy
    can_copy: bool = True  # if it cannot, no task has a known answer
    task: TaskFactory = greeting  # the short task that fails most
    unexplained: Outcomes = ()  # the first replies to it, as long as they fail for no known cause
    excused: tuple[str, ...] = ()  # symptoms whose cause is known, and which must not hide another
    draft_acceptance: float | None = None  # if the server speculates
    blocker: str = ""  # the fault that makes further experiments pointless


Experiment = AsyncIterator[Finding | Baseline]


@dataclass
class ExperimentContext:
    dialect: Dialect
    setup: Setup
    baseline: Baseline
    concurrency: int
    random: Random
    causes: Sequence[Cause] = ()  # found so far
    enough: int = 0  # requests, past which a screen that is run again ends
    effort: int = 1  # multiplies the size of each screen
    screen_until: float = inf  # the end of this experiment's share of the budget
    confirm_until: float = inf  # how long it may go on once it has seen a failure
    end: float = inf  # of all experiments
    on_reply: Callable[[int], None] = lambda replies: None

    # The log of all trials, which the methods below keep.
    sent: list[Outcome] = field(default_factory=list)
    ordinary: list[Outcome] = field(default_factory=list)  # of requests that any sound server answers well
    contrasts: list[Contrast] = field(default_factory=list)
    drifts_within: int | None = None  # tokens of context, within which an audit has found drift
    _unanswered: int = 0

    @property
    def engine(self) -> str:
        return self.dialect.server.engine.name

    @property
    def seconds_left(self) -> float:
        return self.screen_until - monotonic()

    @property
    def seconds_to_confirm(self) -> float:
        return self.confirm_until - monotonic()

    def has_found(self, id: str | None = None) -> bool:
        """Whether this cause, or any, has been found as more than a hint."""
        return any(cause.strength > HINT and id in (cause.id, None) for cause in self.causes)

    def left_open(self, *causes: CauseId) -> list[CauseId]:
        """Returns these causes without any quantization that the files show the server not to have."""
        setup = self.setup.as_served
        is_absent = {"weight-quantization": setup.has_fine_weights, "kv-quantization": setup.has_exact_cache}
        return [cause for cause in causes if not is_absent.get(cause)]

    def tokens_written_in(self, seconds: float) -> int:
        """Estimates how many tokens the server writes in that time, for one request."""
        trials = [outcome.trial for outcome in self.sent if outcome.case.concurrency == 1]
        took = sum(max(trial.seconds - trial.first_token_seconds, trial.seconds / 4) for trial in trials)
        return int(seconds * sum(trial.tokens for trial in trials) / max(took, 1e-6))

    def tokens_read_in(self, seconds: float) -> int:
        """Estimates how long an uncached prompt it reads in that time, from the longest so far."""
        cold = [outcome for outcome in self.ordinary if len(outcome.case.bodies) == 1 and outcome.trial.text]
        if not cold:
            return 0
        longest = max(cold, key=lambda outcome: len(str(outcome.case.bodies)))  # the first of equals is the cold one
        tokens = max(longest.trial.usage.prompt or 0, len(str(longest.case.bodies)) / 6)
        return int(seconds * tokens / max(longest.trial.first_token_seconds, 1e-6))

    def seed(self) -> int:
        return self.random.randrange(2**31)

    def case(self, task: Task, sampling: Json | None = None, **fields: Any) -> Case:
        """Makes a chat request of a task, with a token limit that suits this model and server."""
        baseline = self.baseline
        if task.expected and not baseline.can_copy:  # only the detectors can judge, and they need more text
            task = task._replace(expected="", ends=False, limit=task.limit * 3)
        limit = task.limit + baseline.extra_tokens
        if task.expected and not baseline.extra_tokens and self.tokens_written_in(1) < _SLOW:
            limit //= 2  # still twice the answer
        sampling = baseline.sampling if sampling is None else sampling
        return self.dialect.chat(task._replace(limit=limit), sampling | fields)

    def side_by_side(self, cases: list[Case], answers: tuple[str, ...] = ()) -> Case:
        """Joins single requests into one case that runs them at once."""
        bodies = tuple(case.bodies[0] for case in cases)
        return replace(cases[0], bodies=bodies, answers=answers, concurrency=self.concurrency)

    async def send(self, case: Case, longest: int | None = None) -> list[Outcome]:
        """Sends a case and logs its outcomes. Raises ToolError once the server has stopped answering."""
        outcomes = await send(self.dialect.server, case, () if case.private else self.baseline.excused, longest)
        self.sent += outcomes
        self.on_reply(len(self.sent))
        statuses = {outcome.trial.status for outcome in outcomes}
        self._unanswered = 0 if statuses - {0, _TOO_MANY_REQUESTS} else self._unanswered + 1
        if self._unanswered >= _MOST_UNANSWERED:
            does = (
                "keeps answering with status 429 (too many requests)"
                if _TOO_MANY_REQUESTS in statuses
                else "stopped answering"
            )
            raise ToolError(f"{self.dialect.server.client.url} {does}")
        return outcomes

    async def ask(self, task: Task, sampling: Json | None = None, **fields: Any) -> list[Outcome]:
        """Sends a task as a chat. With no settings of its own, it counts as ordinary."""
        outcomes = await self.send(self.case(task, sampling, **fields))
        if sampling is None and not fields:
            self.count_as_ordinary(outcomes)
        return outcomes

    def count_as_ordinary(self, outcomes: Outcomes) -> None:
        self.ordinary += outcomes

    def excuse(self, refused: Outcome) -> None:
        """Stops counting a request that the server was right to refuse."""
        self.ordinary.remove(refused)

    def discard(self, symptom: str) -> None:
        """Stops counting the failures so far with this symptom, since our tasks did not suit the model."""
        self.ordinary = [outcome for outcome in self.ordinary if outcome.symptom != symptom]

    def trials(self, make: TaskFactory, sampling: Json | None = None, **fields: Any) -> TrialFactory:
        return lambda seed: self.ask(make(seed), sampling, **fields)

    async def screen(self, trials: TrialFactory, least: int, most: int) -> list[Outcome]:
        """Looks for failures in `least` rounds, and then in up to `most` until two have come or time is up."""
        outcomes: list[Outcome] = []
        for done in range(most * self.effort):
            has_enough = self.effort > 1 and len(self.sent) >= self.enough
            if done >= least and (self.seconds_left <= 0 or len(failed(outcomes)) >= 2 or has_enough):
                break
            outcomes += await trials(self.seed())
        return outcomes

    async def compare(self, arms: dict[str, TrialFactory], screened: Outcomes, against: Outcomes = ()) -> Contrast:
        """Confirms that the first of two arms fails more. Both get the same seeds, and run in random order."""
        (suspect_name, suspect), (control_name, control) = arms.items()

        async def pair(seed: int) -> tuple[Outcomes, Outcomes]:
            if seed // 64 % 2:  # the lower bits choose the task
                return await suspect(seed), await control(seed)
            first = await control(seed)
            return await suspect(seed), first

        return await self.confirm((suspect_name, control_name), pair, screened, against)

    async def confirm(
        self,
        names: tuple[str, str],
        pair: PairFactory,
        screened: Outcomes,
        against: Outcomes = (),
        alpha: float = ALPHA,
    ) -> Contrast:
        """Runs fresh rounds until the arms differ, or a fault as common as in the screen should have shown.

        The screen counts too if there are earlier trials of the control to hold it `against`.
        """
        contrast = Contrast(names, [*screened] if against else [], [*against], alpha)
        self.contrasts.append(contrast)
        seen = rate(screened).value
        enough = len(contrast.suspect) + min(ceil(3 / max(seen, 1e-3)), _MOST_TO_CONFIRM)
        # The stronger the sign, the more of the other experiments' time it may take.
        usual_deadline = max(self.screen_until, monotonic() + self.seconds_to_confirm * min(1.5 * seen, 1))
        while contrast.is_almost_decided or monotonic() < (
            self.confirm_until if contrast.is_undecided else usual_deadline
        ):
            suspect, control = await pair(self.seed())
            contrast.suspect += suspect
            contrast.control += control
            has_enough = len(contrast.suspect) >= (2 * enough if contrast.suspect_is_worse else enough)
            if contrast.differs or (has_enough and not contrast.is_undecided) or monotonic() >= self.end:
                break
        return contrast
