"""What makes a failing request end well whatever its cause, measured: first with its sampling left as it is."""

import json
from dataclasses import replace

from yarl import URL

from rerail.doctor.bench import Bench
from rerail.doctor.cases import play
from rerail.doctor.contrast import Contrast
from rerail.doctor.findings import Note
from rerail.doctor.outcome import Outcomes, failed, typical
from rerail.doctor.replay.replay import Replay
from rerail.doctor.replay.variations import Variation, cures
from rerail.proxy.app import Proxy
from rerail.proxy.headers import MODE
from rerail.proxy.server import listening
from rerail.proxy.settings import load
from rerail.wire.ask import Request


async def mitigate(replay: Replay, bench: Bench) -> None:
    if replay.rate.failures < 2 or bench.has_found("raw-completion", "stop-set", "history", "grammar", "parser"):
        return
    if contrast := await _behind_the_guard(replay, bench):
        command = f"rerail serve {bench.dialect.server.client.url} --keep-sampling --hold all"
        _recommend(replay, bench, "Guard it, which leaves its sampling as it is", command, contrast)
    path, body = replay.ask.portable
    penalty = bench.dialect.server.identity.engine.penalty(body, 1)
    if penalty and failed(replay.outcomes, ["loop"]) and bench.seconds > 0:
        penalized = Variation("model", "with a penalty", replay.way(bench, Request(path, body | penalty)))
        if contrast := await cures(replay, bench, penalized):
            advice = "Send a penalty, once rerail compare has shown that it does no harm"
            _recommend(replay, bench, advice, json.dumps(penalty)[1:-1], contrast)


async def _behind_the_guard(replay: Replay, bench: Bench) -> Contrast | None:
    server = bench.dialect.server
    settings = load(None, {"upstream": str(server.client.url), "keep_sampling": True, "hold": "all"})
    async with listening(Proxy(settings, lambda _: None).app) as url:
        client = server.client._replace(url=URL(url), headers={**server.client.headers, MODE: "heal"})

        async def guarded(seed: int) -> Outcomes:
            (outcome,) = await play(replace(server, client=client), replay.case(bench, replay.given.request, seed))
            if outcome.trial.note.get("action") != "stopped":
                return [outcome]
            outcome.trial.error = ""  # the guard's own, when nothing good was left
            return [outcome._replace(symptom=typical(replay.outcomes).symptom)]

        return await cures(replay, bench, Variation("model", "behind the guard", guarded))


def _recommend(replay: Replay, bench: Bench, advice: str, how: str, contrast: Contrast) -> None:
    before, after = contrast.arms
    advice += f" (failures fell from {before.failures} of {before.trials} to {after.failures} of {after.trials})"
    bench.findings.next_steps.append(Note(advice, how))
    replay.mitigation = replay.mitigation or f"{advice}: {how}"
