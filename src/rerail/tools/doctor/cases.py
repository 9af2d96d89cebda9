"""Sends a case: one request, a series that warms the cache, or many side by side."""

import asyncio
from collections.abc import Collection

from msgspec.structs import replace

from rerail.tools.doctor.findings import Case
from rerail.tools.doctor.outcome import Outcome, judge
from rerail.tools.trials.server import Server

_CANCEL_EVERY = 4
_CANARY = 30  # characters at the end of an answer, which name three of its nouns


async def play(server: Server, case: Case, excused: Collection[str] = (), longest: int | None = None) -> list[Outcome]:
    """A reply of more than `longest` tokens is given up, and not judged."""
    if case.concurrency > 1:
        return await _side_by_side(server, case, excused)
    for body in case.bodies:
        trial = await server.send(body, case.path, whole=case.whole, cancel_after=longest)
    return [judge(case, trial, excused)]


async def _side_by_side(server: Server, case: Case, excused: Collection[str]) -> list[Outcome]:
    """Some hang up early, so that others start and slots are freed in the middle of the rest."""
    slots, answers = asyncio.Semaphore(case.concurrency), case.answers or (case.expected,) * len(case.bodies)

    async def send(index: int) -> Outcome:
        async with slots:
            hangs_up = index % _CANCEL_EVERY == 1
            trial = await server.send(
                case.bodies[index], case.path, whole=case.whole, cancel_after=hangs_up * 2 or None
            )
        own = answers[index]
        outcome = judge(replace(case, expected=own if case.expected else ""), trial, excused)
        canaries = {answer[-_CANARY:] for answer in answers if answer[-_CANARY:] not in str(case.bodies[index])}
        crossed = outcome.judged and any(canary in trial.text for canary in canaries)
        return outcome._replace(symptom="crossed") if crossed else outcome

    return await asyncio.gather(*map(send, range(len(case.bodies))))
