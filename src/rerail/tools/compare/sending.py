"""Reaches the servers of the live arms, and sends them the workload.

An arm is given up after 25 errors in a row. A busy server that sends Retry-After gets that pause, of two minutes at
most, up to eight times for one request.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple

from msgspec import MsgspecError, structs
from yarl import URL

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import CHAT
from rerail.proxy.app import Proxy
from rerail.proxy.client import new_session
from rerail.proxy.server import listening
from rerail.proxy.settings import load
from rerail.tools.compare.arms import Arm, Live
from rerail.tools.compare.result import Result, result_of
from rerail.tools.compare.workload import Workload
from rerail.tools.logs.apis import read_request
from rerail.tools.trials.journal import Journal, digest
from rerail.tools.trials.server import Server, connect
from rerail.tools.trials.trial import Trial

ERRORS_IN_A_ROW = 25  # at which an arm is given up
_MOST_PAUSES, _LONGEST_PAUSE = 8, 120  # for one request that a busy server turns away; seconds
_ANY_MODEL = "?"
_KEY_SOURCE = "RERAIL_API_KEY, which goes only to the first server, or in a variable that URL,key_env=NAME names"
GUARDING = ("stop", "heal")


class Target(NamedTuple):
    arm: Arm  # with its model and engine filled in
    server: Server
    queue: URL  # arms on one server share its concurrency


async def reach(
    arms: Sequence[Live], sensitivity: str, stack: AsyncExitStack, warn: Callable[[str], None]
) -> list[Target]:
    """Connects to each arm. One with no model takes the first arm's if its server has that, and else its own first."""
    session, targets = await stack.enter_async_context(new_session()), list[Target]()
    for arm, key in arms:
        server = await connect(session, arm.url, _ANY_MODEL, key and key.strip(), arm.mode, _KEY_SOURCE)
        client, engine = server.client, server.engine
        usual = targets[0].arm.model if targets else ""
        model = arm.model or (usual if usual in engine.models else next(iter(engine.models), usual))
        if not arm.model and len(engine.models) > 1:
            warn(f"{arm.url} has several models, and was asked for {model}. Choose another with --model.")
        is_guard = (await client.ask("/rerail/health")).json == {"status": "ok"}
        if is_guard and arm.mode == "off":
            warn(f"The guard is asked to stay off for {arm.name}. To measure it at work, give an arm mode=heal.")
        elif not is_guard and arm.mode != "off":
            guard = Proxy(load(None, {"upstream": arm.url, "sensitivity": sensitivity}), lambda _: None)
            client = client._replace(url=URL(await stack.enter_async_context(listening(guard.app))))
        release = f"{engine.name} {engine.version}".strip()
        known = structs.replace(arm, model=model, engine=release, checkpoint=engine.checkpoint(model))
        targets.append(Target(known, Server(client, engine, model, sensitivity), server.client.url))
    return targets


async def send(
    targets: Sequence[Target], workload: Workload, journal: Journal[Result], advance: Callable[[int], None]
) -> None:
    """Sends what has no result yet, and after that what ended in an error."""
    erred = {(row.arm, row.index): bool(row.error) for row in journal.rows}
    streaks: Counter[int] = Counter()

    def order(job: tuple[int, int]) -> tuple[bool, str, int, str]:
        """Orders the jobs so that a server need not swap models, and no arm always finds the prompt in its cache."""
        number, index = job
        return job in erred, targets[number].arm.model, index, digest(job)

    async def work(jobs: Iterator[tuple[int, int]]) -> None:
        for number, index in jobs:
            if streaks[number] < ERRORS_IN_A_ROW:
                journal.add(result := await _sample(targets[number], workload, number, index))
                advance(1)
                streaks[number] = streaks[number] + 1 if result.error else 0

    workers = []
    for queue in {target.queue for target in targets}:
        numbers = [number for number, target in enumerate(targets) if target.queue == queue]
        wanted = ((number, index) for number in numbers for index in range(workload.settings.samples))
        jobs = iter(sorted((job for job in wanted if erred.get(job, True)), key=order))
        workers += [asyncio.create_task(work(jobs)) for _ in range(workload.settings.concurrency)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()


async def _sample(target: Target, workload: Workload, number: int, index: int) -> Result:
    arm, server, _ = target
    request = workload.request(index, arm.changes, seeded=server.engine.seeds)
    try:
        read_request(CHAT, request)
    except MsgspecError:
        trial = Trial(error="the request's messages, tools or response_format are malformed")
    else:  # a guard does its own cutting, and says at the end of the reply what it did
        trial = await _send_patiently(server, request, cut=workload.settings.cut and arm.mode not in GUARDING)
    prompt, group = workload.at(index)
    return result_of(trial, prompt, arm=number, index=index, group=group)


async def _send_patiently(server: Server, request: Json, *, cut: bool) -> Trial:
    trial = await server.send(request, cut=cut)
    for _ in range(_MOST_PAUSES):
        if trial.retry_after is None:
            break
        await asyncio.sleep(min(trial.retry_after, _LONGEST_PAUSE))
        trial = await server.send(request, cut=cut)
    return trial
