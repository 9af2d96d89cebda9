"""Runs the experiments in order within a budget, and keeps their findings however the run ends."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from random import Random
from time import monotonic
from typing import NamedTuple

from rerail.report import counted
from rerail.tools.doctor.context import Baseline, Experiment, ExperimentContext
from rerail.tools.doctor.dialect import Dialect
from rerail.tools.doctor.experiments import (
    cache,
    control,
    damage,
    decoding,
    drift,
    features,
    length,
    load,
    sampling,
    short_chats,
    stops,
    template,
)
from rerail.tools.doctor.files import Setup
from rerail.tools.doctor.findings import Doubt, NotTested
from rerail.tools.doctor.outcome import BROKEN, arm, errors, rate
from rerail.tools.doctor.replay import Replay, remedies, shrink, variations
from rerail.tools.doctor.request_file import FailingRequest
from rerail.tools.doctor.result import Result
from rerail.tools.errors import ToolError
from rerail.tools.progress import progress_in_time
from rerail.tools.trials.server import Server

_TO_CONFIRM = 0.8  # of all the time that is left, which a sign of a fault may take
_ONCE_FOUND = 0.25  # of its share, for an experiment that only looks for a second cause
_FOR_THE_CONTROL = 0.2  # of the budget
_FEWEST_FOR_CLEAN = 20  # replies
_MOST_ERRORS = 0.01  # of the doctor's requests; more could hide a fault


class Step(NamedTuple):
    title: str
    run: Callable[[ExperimentContext], Experiment]
    weight: float  # its share of the budget, against the other steps'
    tests: str = ""  # the cause that stays open if it does not run
    required: bool = False  # without it, no server is clean
    always: bool = False  # it runs even where the doctor's own chats are known to fail


_SHORT_CHATS = (
    Step("Short chats", short_chats.run, 2, "stop-set", required=True),
    Step("Floods of one token", short_chats.floods, 0),
    Step("Chat against other templates", template.run, 0),
    Step("Stop tokens", stops.run, 0),
    Step("Markup in replies", short_chats.markup, 0),
    Step("Decoding against prefill", decoding.run, 0.5),
    Step("Greedy against sampled", sampling.greedy, 0),
    Step("Failures on every request", damage.run, 1),
)
_CONDITIONS = (
    Step("Default sampling", sampling.defaults, 2, "sampling"),
    Step("Cold against warm cache", cache.run, 2, "prefix-cache", required=True),
    Step("Alone against under load", load.run, 3, "concurrency", required=True),
    Step("Longer and longer conversations", length.run, 8, "context-length", required=True),
)
_FEATURES = (
    Step("Tools, streamed against whole", features.tools, 1, "parser"),
    Step("Whether settings are applied", features.settings, 0.5, "setting-ignored"),
    Step("JSON mode", features.json_mode, 0.5, "grammar"),
    Step("Bare prompts", features.bare_prompts, 0.5, "raw-completion"),
)
_AUDIT = Step("Decoded against scored probabilities", drift.run, 0, drift.SUBJECT)  # in the time that is left
# For rare faults, while time is left and nothing is found.
_AGAIN = tuple(Step(f"{step.title}, again", step.run, step.weight) for step in _CONDITIONS[:3])


def _replay_steps(replay: Replay) -> tuple[Step, ...]:
    return (
        Step("Replaying your request", replay.measure, 16, "your request", required=True, always=True),
        Step("Varying your request", partial(variations.run, replay), 16, always=True),
        Step("Trying remedies", partial(remedies.run, replay), 10, always=True),
        Step("Shrinking your request", partial(shrink.run, replay), 6, always=True),
    )


@dataclass
class Examination:
    server: Server
    setup: Setup
    result: Result
    seconds: float
    request: FailingRequest | None = None
    control: Server | None = None
    load: bool = False
    seed: int | None = None

    def __post_init__(self) -> None:
        at_once, enough = (32, 20_000) if self.load else (8, 600)  # 600 sound replies exclude a rate of 0.6%
        dialect, self._findings = Dialect(self.server), self.result.experiments
        baseline = Baseline(sampling={"temperature": 0} | dialect.no_penalties)
        self._context = ExperimentContext(dialect, self.setup, baseline, at_once, Random(self.seed), enough=enough)
        self._replay = Replay(self.request, self._context, may_quote=self.result.private) if self.request else None
        self._waiting = [
            *_SHORT_CHATS,
            *(_replay_steps(self._replay) if self._replay else ()),
            *_CONDITIONS,
            *_FEATURES,
            _AUDIT,
        ]

    @property
    def notice(self) -> str:
        """Tells the user how much will be sent, and where."""
        at_once = self._context.concurrency
        also = f" Requests that fail also go to {self.control.client.url}." if self.control else ""
        return (
            f"Sending {self.server.client.url} about {self._context.enough:,} requests, or as many as fit in "
            f"{self.seconds:g} seconds. At most {at_once} run at once, and a few fill the context.{also}"
        )

    @property
    def concurrency(self) -> int:
        return self._context.concurrency

    @property
    def drifts_within(self) -> int | None:
        return self._context.drifts_within

    @property
    def _errs(self) -> bool:
        return len(errors(self._context.ordinary)) > _MOST_ERRORS * len(self._context.ordinary)

    async def run(self) -> None:
        context, began = self._context, monotonic()
        why_not = "The budget ran out first."
        try:
            with progress_in_time(self.seconds) as self._show:
                context.end = began + self.seconds * (1 - _FOR_THE_CONTROL if self.control else 1)
                await self._until_the_end(self._experiments())
                if self._replay:
                    await self._record(self._replay.conclude(self.result.files.causes))
                await self._record(damage.conclude(context))
                if self.control:
                    context.end = began + self.seconds
                    step = Step(
                        "Repeating the failures on the control", partial(control.run, self.control), 1, always=True
                    )
                    await self._until_the_end(self._take([step]))
        except asyncio.CancelledError:
            why_not = "The run was interrupted first."
            raise
        except ToolError as error:
            if not context.sent:
                raise
            why_not = f"{error}."
            self._findings.add(Doubt(why_not))
        finally:
            self._note_what_is_open(why_not)
            self._note_totals(monotonic() - began)

    async def _until_the_end(self, work: Awaitable[None]) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(work, self._context.end - monotonic())

    async def _record(self, experiment: Experiment) -> None:
        """Runs an experiment, and lets it see the effect of each finding as it goes on."""
        async for finding in experiment:
            if isinstance(finding, Baseline):
                self._context.baseline = finding
            else:
                self._findings.add(finding)
                self._context.causes = tuple(self._findings.causes)

    async def _experiments(self) -> None:
        context = self._context
        self._show("Checking that the server takes chats", 0)
        await self._record(short_chats.first_contact(context))
        await self._take(self._waiting)
        if self._replay and self._replay.is_reproduced:
            return
        while context.ordinary and len(context.sent) < context.enough and not (context.has_found() or self._errs):
            before = len(context.ordinary)
            context.effort *= 2
            await self._take(list(_AGAIN))
            if len(context.ordinary) == before or context.end - monotonic() < self.seconds / 10:
                break

    async def _take(self, steps: list[Step]) -> None:
        """Runs the steps, and removes each from the list once it is done. Time that one leaves goes to the rest."""
        context = self._context
        while (now := monotonic()) < context.end:
            possible = [step for step in steps if step.always or not context.baseline.blocker]
            if not possible:
                return
            step, left = possible[0], context.end - now
            share = step.weight / (sum(other.weight for other in possible) or 1)
            if context.has_found() and not step.always:
                share *= _ONCE_FOUND
            context.screen_until = now + left * share
            context.confirm_until = now + left * max(share, _TO_CONFIRM)
            context.on_reply = partial(self._show, step.title)
            await self._record(step.run(context))
            steps.remove(step)

    def _note_what_is_open(self, why_not: str) -> None:
        """Adds the steps that did not run and the contrasts that were not decided."""
        if blocker := self._context.baseline.blocker:
            why_not = f"{blocker} Fix that first."
        self._findings.add(*(NotTested(step.tests, why_not) for step in self._waiting if step.tests))
        for contrast in self._context.contrasts:
            if contrast.is_undecided:
                arms = map(arm, contrast.names, (contrast.suspect, contrast.control))
                counts = "; ".join(f"{side.name}, {side.failures} of {side.trials}" for side in arms)
                self._findings.add(
                    Doubt(f"There were too few trials to confirm this difference in failures: {counts}.")
                )
        untested = {note.subject for note in self.result.not_tested}
        required = dict.fromkeys(step.tests for step in (*self._waiting, *_CONDITIONS) if step.required)
        if missed := [subject for subject in required if subject in untested]:
            self._findings.add(Doubt(f"These causes were not tested: {', '.join(missed)}."))

    def _note_totals(self, seconds: float) -> None:
        context, result = self._context, self.result
        lost = errors(context.ordinary)
        result.ordinary, result.errors = rate(context.ordinary, BROKEN), len(lost)
        if self._errs:
            sent = len(context.ordinary)
            self._findings.add(Doubt(f"{len(lost):,} of {sent:,} requests ended in an error, such as this: {lost[0]}."))
        if (replies := result.ordinary.replies) < _FEWEST_FOR_CLEAN:
            self._findings.add(Doubt(f"Only {counted(replies, 'reply', 'replies')} arrived. Give a larger --budget."))
        if self._replay and self._replay.rate.replies:
            result.replayed, result.lacks = self._replay.rate, self._replay.failing.lacks
        engine = f"{context.engine} {self.server.engine.version}".strip()
        traffic = f"{counted(len(context.sent), 'request')} in {seconds:.0f} s"
        self._findings.setup = {"Model": self.server.model, "Engine": engine, "Traffic": traffic} | self._findings.setup
