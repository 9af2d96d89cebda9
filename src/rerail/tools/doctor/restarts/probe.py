"""How often the failure comes back on the server as it now runs."""

import copy
from itertools import count
from time import monotonic

from msgspec.structs import replace

from rerail.tools.doctor.cases import play
from rerail.tools.doctor.findings import Arm, Case
from rerail.tools.doctor.outcome import Outcome, arm, failed
from rerail.tools.trials.server import Server

_ENOUGH_FAILURES, _MOST_ROUNDS = 8, 2000


async def first_rate(server: Server, case: Case, seconds: float) -> Arm:
    """Until there are enough failures to tell a cure, or time is up."""
    outcomes: list[Outcome] = []
    deadline = monotonic() + seconds
    for round in range(_MOST_ROUNDS):
        outcomes += await play(server, _varied(case, round))
        if len(failed(outcomes)) >= _ENOUGH_FAILURES or monotonic() > deadline:
            break
    return arm("", outcomes)


async def later_rate(server: Server, case: Case, first: Arm) -> Arm:
    """The same rounds again. It ends early once they are too bad for a cure."""
    outcomes: list[Outcome] = []
    for round in count():
        outcomes += await play(server, _varied(case, round))
        so_far = arm("", outcomes)
        if so_far.trials >= first.trials or so_far.failures * 2 >= first.failures or round >= 2 * first.trials:
            break
    return so_far


def _varied(case: Case, round: int) -> Case:
    """Equal greedy requests are one trial, and any change of rounding might cure that one. So each round differs."""
    bodies = copy.deepcopy(case.bodies)
    for body in bodies if round else ():
        if isinstance((settings := body.get("options", body)).get("seed"), int):
            settings["seed"] += round
        opening = (body.get("messages") or [{}])[0]
        if isinstance(opening.get("content"), str):
            opening["content"] = f"Session {round}. {opening['content']}"
    return replace(case, bodies=bodies)
