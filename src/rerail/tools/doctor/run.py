"""Runs the experiments within a budget, and keeps what they have found however it ends."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from random import Random
from time import monotonic

from rerail.report import Rate, counted
from rerail.tools.doctor import control, plan
from rerail.tools.doctor.bench import Bench
from rerail.tools.doctor.dialect import Dialect
from rerail.tools.doctor.experiments import damage
from rerail.tools.doctor.files import Setup
from rerail.tools.doctor.findings import Cause, Strength
from rerail.tools.doctor.outcome import BROKEN, arm
from rerail.tools.doctor.plan import Step
from rerail.tools.doctor.replay.replay import Replay
from rerail.tools.doctor.request_file import Given
from rerail.tools.doctor.result import Result
from rerail.tools.errors import ToolError
from rerail.tools.trials.server import Server

AT_ONCE, AT_ONCE_UNDER_LOAD = 8, 32
ENOUGH, ENOUGH_UNDER_LOAD = 600, 20_000  # replies; 600 sound ones exclude a rate of about 0.6%
_TO_CONFIRM = 0.8  # of all the time that is left, which a sign of a fault may take
_ONCE_FOUND = 0.25  # of its share, for an experiment that only looks for a second cause
_FOR_THE_CONTROL = 0.2
_FEWEST_FOR_CLEAN = 20


@dataclass
class Examination:
    server: Server
    setup: Setup
    result: Result
    seconds: float
    given: Given | None = None
    control: Server | None = None
    load: bool = False
    seed: int | None = None

    def __post_init__(self) -> None:
        at_once = AT_ONCE_UNDER_LOAD if self.load else AT_ONCE
        dialect, random = Dialect(self.server), Random(self.seed)
        self._bench = Bench(dialect, self.result.tried, random, at_once, self.result.doubts, self.setup)
        self._replay = self.given and Replay(self.given)
        self._waiting = [*plan.SHORT_CHATS, *(plan.replaying(self._replay) if self._replay else ())]
        self._waiting += plan.CONDITIONS + plan.FEATURES
        self._enough = ENOUGH_UNDER_LOAD if self.load else ENOUGH

    @property
    def notice(self) -> str:
        also = f" What fails is also sent to {self.control.client.url}." if self.control else ""
        return (
            f"Sending {self.server.client.url} about {self._enough:,} requests, or as many as fit in "
            f"{self.seconds:g} seconds: at most {self._bench.concurrency} at once, a few as long as its context.{also}"
        )

    async def run(self, show: Callable[[str, int], None]) -> None:
        """`show` takes what is being done, and the number of replies so far."""
        bench, began, self._show = self._bench, monotonic(), show
        end = began + self.seconds
        own_end = end - self.seconds * _FOR_THE_CONTROL * bool(self.control)
        why_not = "The budget ran out first."
        try:
            await _until(own_end, self._experiments(own_end))
            if self._replay:
                self._replay.conclude(bench, self.result.read.causes)
            if not bench.has_found():
                damage.conclude(bench)
            if self.control:
                step = Step("The same on the control", partial(control.run, self.control), 1, always=True)
                await _until(end, self._take([step], end))
        except asyncio.CancelledError:
            why_not = "The run was interrupted first."
            raise
        except ToolError as error:
            if not bench.sent:
                raise
            why_not = f"{error}."
            bench.doubts.append(why_not)
        finally:
            self._account(why_not, monotonic() - began)

    async def _experiments(self, end: float) -> None:
        bench = self._bench
        await self._meet()
        await self._take(self._waiting, end)
        has_failure = self._replay and self._replay.rate.failures > 1
        while not (bench.halted or bench.has_found() or has_failure) and 0 < len(bench.ordinary) < self._enough:
            before, bench.effort = len(bench.ordinary), bench.effort * 2
            await self._take(list(plan.AGAIN), end)
            if len(bench.ordinary) == before or end - monotonic() < self.seconds / 10:
                break

    async def _meet(self) -> None:
        bench = self._bench
        self._show("First contact", 0)
        trial = await bench.dialect.learn()
        if trial.status == 200:
            bench.context = await bench.dialect.context() or bench.context
        elif "template" in trial.error.lower():
            bench.found(Cause("base-model", Strength.LIKELY, f"The server has no chat template ({trial.error})."))
            bench.halted = "The server takes no chats."
        else:
            key = " Give its key in RERAIL_API_KEY." * (trial.status in (401, 403))
            raise ToolError(f"{self.server.client.url} refuses a plain chat ({trial.error}).{key}")

    async def _take(self, steps: list[Step], end: float) -> None:
        """Each step leaves the list once it is done, and passes on the time that it did not need."""
        bench = self._bench
        bench.end = end
        while monotonic() < end and (step := next((step for step in steps if step.always or not bench.halted), None)):
            now, weights = monotonic(), sum(other.weight for other in steps if other.always or not bench.halted)
            haste = _ONCE_FOUND if bench.has_found() and not step.always else 1
            bench.screen_until = now + (end - now) * haste * step.weight / (weights or 1)
            bench.confirm_until = max(bench.screen_until, now + (end - now) * _TO_CONFIRM)
            bench.on_reply = partial(self._show, step.title)
            await step.run(bench)
            steps.remove(step)

    def _account(self, why_not: str, seconds: float) -> None:
        bench, result, identity = self._bench, self.result, self.server.identity
        for step in self._waiting:
            if step.tests:
                bench.skip(step.tests, f"{bench.halted} Mend that first." if bench.halted else why_not)
        for contrast in bench.contrasts:
            if contrast.is_open:
                counts = (f"{side.name}, {side.failures} of {side.trials}" for side in contrast.arms)
                bench.doubts.append(f"Too few trials to be sure of a difference in failures: {'; '.join(counts)}.")
        untested = {note.subject for note in result.not_tested}
        vital = [step.tests for step in (*self._waiting, *plan.CONDITIONS) if step.vital]
        if missed := [subject for subject in dict.fromkeys(vital) if subject in untested]:
            bench.doubts.append(f"Not tested: {', '.join(missed)}.")
        tally = arm("", bench.ordinary, BROKEN)
        if tally.trials < _FEWEST_FOR_CLEAN:
            bench.doubts.append(f"Only {counted(tally.trials, 'reply', 'replies')} came. Give a larger --budget.")
        result.ordinary, result.engine = Rate(tally.failures, tally.trials), identity.engine.name
        if self._replay and self._replay.rate.replies:
            result.replayed, result.lacks = self._replay.rate, self._replay.given.lacks
        engine = f"{identity.engine.name} {identity.version}".strip()
        traffic = f"{counted(len(bench.sent), 'request')} in {seconds:.0f} s"
        bench.findings.setup = {"Model": self.server.model, "Engine": engine, "Traffic": traffic} | bench.findings.setup


async def _until(end: float, work: Awaitable[None]) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(work, end - monotonic())
