"""Measures two remedies that help whatever the cause: the guard with the sampling kept, and a penalty."""

import json
from dataclasses import replace
from functools import partial

from yarl import URL

from rerail.guard.headers import MODE
from rerail.guard.wire.request import Request
from rerail.proxy.app import Proxy
from rerail.proxy.server import listening
from rerail.proxy.settings import load
from rerail.tools.doctor.context import Experiment, ExperimentContext, TrialFactory
from rerail.tools.doctor.contrast import Contrast
from rerail.tools.doctor.findings import Finding, NextStep, NotTested, RuledOut
from rerail.tools.doctor.outcome import Outcomes, failed, rate, send, typical
from rerail.tools.doctor.replay import Replay
from rerail.tools.trials.server import Server

_ALPHA = 0.05  # looser than for a cause, since the counts are shown and nothing is blamed
_FEWEST, _TO_DISMISS, _MOST = 3, 10, 40  # trials


async def run(replay: Replay, context: ExperimentContext) -> Experiment:
    if len(failed(replay.outcomes, ["loop", "garble"])) < 2 or replay.request.bare or context.has_found("stop-set"):
        return
    server = context.dialect.server
    settings = load(None, {"upstream": str(server.client.url), "keep_sampling": True, "hold": "all"})
    async with listening(Proxy(settings, lambda _: None).app) as url:
        client = server.client._replace(url=URL(url), headers={**server.client.headers, MODE: "heal"})
        guarded = partial(_through_guard, replace(server, client=client), replay)
        command = f"rerail serve {server.client.url} --keep-sampling --hold all"
        yield await _measure(replay, context, guarded, "Put the guard in front, with the sampling unchanged", command)
    path, body = replay.request.as_chat
    if (penalty := server.engine.penalty(body, 1)) and failed(replay.outcomes, ["loop"]):
        advice = "Send a penalty, once rerail compare has shown that it does no harm"
        penalized = replay.trials(Request(path, body | penalty))
        yield await _measure(replay, context, penalized, advice, json.dumps(penalty)[1:-1])


async def _through_guard(guard: Server, replay: Replay, seed: int) -> Outcomes:
    """Replays the request behind the guard. A reply that the guard could only stop still counts as failed."""
    (outcome,) = await send(guard, replay.case(seed))
    if outcome.trial.note.get("action") != "stopped":
        return [outcome]
    outcome.trial.error = ""  # the guard's own, when nothing good was left
    return [outcome._replace(symptom=typical(replay.outcomes).symptom)]


async def _measure(replay: Replay, context: ExperimentContext, trials: TrialFactory, advice: str, how: str) -> Finding:
    """Tries a remedy until it is shown to help or to be useless, or until time is up."""
    contrast = Contrast(("as sent", "with the remedy"), replay.outcomes, [], _ALPHA)
    for done in range(_MOST):
        is_useless = done > _TO_DISMISS and not contrast.suspect_is_worse
        if contrast.differs or is_useless or (done >= _FEWEST and context.seconds_left <= 0):
            break
        contrast.control += await trials(context.seed())
    before, after = replay.rate, rate(contrast.control)
    counts = f"{after.failures} of {after.replies} failed, against {before.failures} of {before.replies} as sent"
    if after.replies and contrast.suspect_is_worse:
        advice += f" ({counts})" if contrast.differs else f" ({counts}; too few to be sure)"
        replay.remedy = replay.remedy or f"{advice}: {how}"
        return NextStep(advice, how)
    if after.replies > _TO_DISMISS:
        return RuledOut(how, f"It does not help: {counts}.")
    return NotTested(how, f"Too few replies came to tell whether it helps: {counts}.")
