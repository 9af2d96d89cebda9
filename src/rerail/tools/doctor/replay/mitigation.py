"""What makes a failing request end well whatever its cause, measured: first with its sampling left as it is."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from yarl import URL

from rerail.guard.wire.request import Request
from rerail.proxy.app import Proxy
from rerail.proxy.headers import MODE
from rerail.proxy.server import listening
from rerail.proxy.settings import load
from rerail.tools.doctor.bench import Bench, Way
from rerail.tools.doctor.cases import play
from rerail.tools.doctor.contrast import Contrast
from rerail.tools.doctor.findings import Note
from rerail.tools.doctor.outcome import Outcomes, failed, typical
from rerail.tools.doctor.replay.replay import Replay
from rerail.tools.trials.server import Server

_ALPHA = 0.05  # looser than for a cause, since the counts are shown and nothing is blamed
_FEWEST, _TO_DISMISS, _MOST = 3, 10, 40  # trials


async def mitigate(replay: Replay, bench: Bench) -> None:
    if len(failed(replay.outcomes, ["loop", "garble"])) < 2 or replay.ask.bare or bench.has_found("stop-set"):
        return
    server = bench.dialect.server
    async with _guard(server) as guarded:
        command = f"rerail serve {server.client.url} --keep-sampling --hold all"
        way = partial(_through, guarded, replay, bench)
        await _try(replay, bench, way, "Guard it, which leaves its sampling as it is", command)
    path, body = replay.ask.as_chat
    penalty = server.identity.engine.penalty(body, 1)
    if penalty and failed(replay.outcomes, ["loop"]):
        advice = "Send a penalty, once rerail compare has shown that it does no harm"
        await _try(replay, bench, replay.way(bench, Request(path, body | penalty)), advice, json.dumps(penalty)[1:-1])


@asynccontextmanager
async def _guard(server: Server) -> AsyncIterator[Server]:
    settings = load(None, {"upstream": str(server.client.url), "keep_sampling": True, "hold": "all"})
    async with listening(Proxy(settings, lambda _: None).app) as url:
        client = server.client._replace(url=URL(url), headers={**server.client.headers, MODE: "heal"})
        yield replace(server, client=client)


async def _through(guard: Server, replay: Replay, bench: Bench, seed: int) -> Outcomes:
    """A reply that the guard could only stop has still failed."""
    (outcome,) = await play(guard, replay.case(bench, replay.given.request, seed))
    if outcome.trial.note.get("action") != "stopped":
        return [outcome]
    outcome.trial.error = ""  # the guard's own, when nothing good was left
    return [outcome._replace(symptom=typical(replay.outcomes).symptom)]


async def _try(replay: Replay, bench: Bench, way: Way, advice: str, how: str) -> None:
    contrast = Contrast(("as sent", "with the remedy"), _ALPHA, replay.outcomes)
    for done in range(_MOST):
        if contrast.differs or (
            done >= _FEWEST and (bench.seconds <= 0 or (not contrast.leans and done > _TO_DISMISS))
        ):
            break
        contrast.control += await way(bench.seed())
    before, after = contrast.arms
    if not after.trials:
        return
    counts = f"{after.failures} of {after.trials} failed, against {before.failures} of {before.trials} as sent"
    if not contrast.leans:
        if after.trials > _TO_DISMISS:
            bench.rule_out(how, f"It is no remedy: {counts}.")
        else:
            bench.skip(how, f"There was no time to tell whether it helps: {counts}.")
        return
    advice += f" ({counts}{'' if contrast.differs else '; too few to be sure'})"
    bench.findings.next_steps.append(Note(advice, how))
    replay.mitigation = replay.mitigation or f"{advice}: {how}"
