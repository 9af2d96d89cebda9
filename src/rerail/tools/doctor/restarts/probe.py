"""How often the failure comes back on the server as it now runs."""

import copy
from itertools import count
from time import monotonic

from msgspec.structs import replace

from rerail.report import Rate
from rerail.tools.doctor.findings import Case
from rerail.tools.doctor.outcome import Outcome, failed, rate, send
from rerail.tools.trials.server import Server

_ENOUGH_FAILURES, _MOST_ROUNDS = 8, 2000


async def first_rate(server: Server, case: Case, seconds: float) -> Rate:
    """Replays the case until there are enough failures to judge a cure by, or until time is up."""
    outcomes: list[Outcome] = []
    deadline = monotonic() + seconds
    for round in range(_MOST_ROUNDS):
        outcomes += await send(server, _varied(case, round))
        if len(failed(outcomes)) >= _ENOUGH_FAILURES or monotonic() > deadline:
            break
    return rate(outcomes)


async def later_rate(server: Server, case: Case, first: Rate) -> Rate:
    """Replays the same rounds after a restart, and stops early once too many have failed for a cure."""
    outcomes: list[Outcome] = []
    for round in count():
        outcomes += await send(server, _varied(case, round))
        so_far = rate(outcomes)
        if so_far.replies >= first.replies or so_far.failures * 2 >= first.failures or round >= 2 * first.replies:
            break
    return so_far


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
