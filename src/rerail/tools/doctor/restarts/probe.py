"""How often the failure comes back on the server as it now runs.

Where failures are too rare to count, a reply that drifts in an audit counts as one.
"""

import copy
import dataclasses
from itertools import count
from time import monotonic

from msgspec.structs import replace

from rerail.report import Rate
from rerail.tools.audit.run import Audit, Settings
from rerail.tools.doctor.findings import Case
from rerail.tools.doctor.outcome import rate, send
from rerail.tools.trials.server import Server

_ENOUGH_FAILURES, _MOST_ROUNDS = 8, 2000
_AUDIT = "audit"


def audit_case(context: int | None = None, concurrency: int = Settings.concurrency) -> Case:
    """Makes a case that stands for an audit with prompts of up to `context` tokens."""
    return Case(_AUDIT, ({"context": context},), concurrency=concurrency)


def is_audit(case: Case) -> bool:
    return case.path == _AUDIT


async def first_rate(server: Server, case: Case, seconds: float) -> Rate:
    """Replays the case until there are enough failures to judge a cure by, or until time is up."""
    so_far, deadline = Rate(), monotonic() + seconds
    for round in range(_MOST_ROUNDS):
        so_far += await _round(server, case, round, deadline - monotonic())
        if so_far.failures >= _ENOUGH_FAILURES or monotonic() > deadline or (is_audit(case) and not so_far.replies):
            break
    return so_far


async def later_rate(server: Server, case: Case, first: Rate) -> Rate:
    """Replays the same rounds after a restart, and stops early once too many have failed for a cure."""
    so_far = Rate()
    for round in count():
        so_far += await _round(server, case, round)
        if so_far.replies >= first.replies or so_far.failures * 2 >= first.failures or round >= 2 * first.replies:
            break
    return so_far


async def _round(server: Server, case: Case, round: int, seconds: float = Settings.budget) -> Rate:
    """Runs the case once. An audit has many requests, so it is cut off after `seconds`."""
    if is_audit(case):
        settings = Settings(context=case.bodies[0]["context"], concurrency=case.concurrency, budget=seconds)
        return (await Audit(server, None, dataclasses.replace(settings, samples=settings.round_size)).run()).drifted
    return rate(await send(server, _varied(case, round)))


def _varied(case: Case, round: int) -> Case:
    """Makes each round's request differ. Equal greedy ones are one trial, which any change of rounding may cure."""
    bodies = copy.deepcopy(case.bodies)
    for body in bodies if round else ():
        if isinstance((settings := body.get("options", body)).get("seed"), int):
            settings["seed"] += round
        opening = (body.get("messages") or [{}])[0]
        if isinstance(opening.get("content"), str):
            opening["content"] = f"Session {round}. {opening['content']}"
    return replace(case, bodies=bodies)
