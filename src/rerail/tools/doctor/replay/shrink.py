"""The smallest part of a request that still fails in the same way."""

from collections.abc import Iterator
from math import ceil

from msgspec.structs import replace

from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import Request
from rerail.tools.doctor.bench import Bench
from rerail.tools.doctor.outcome import Outcome, failed, typical
from rerail.tools.doctor.replay.replay import Replay

_SHORTEST_TEXT = 200  # characters
_MOST_TRIES = 12


async def shrink(replay: Replay, bench: Bench) -> None:
    if replay.rate.failures < 2 or bench.has_found("prefix-cache") or not replay.ask.translates:
        return
    path, body = replay.ask.as_chat
    symptom, tries = typical(replay.outcomes).symptom, min(ceil(2 / replay.rate.value), _MOST_TRIES)

    async def failure_of(candidate: Json) -> Outcome | None:
        for _ in range(tries):
            if bench.seconds <= 0:
                break
            if failures := failed(await replay.way(bench, Request(path, candidate))(bench.seed()), [symptom]):
                return failures[0]
        return None

    candidates = _smaller(body)
    while bench.seconds > 0 and (candidate := next(candidates, None)):
        if smaller := await failure_of(candidate):
            _keep(replay, bench, smaller)
            candidates = _smaller(candidate)


def _keep(replay: Replay, bench: Bench, smaller: Outcome) -> None:
    replay.smallest = smaller.exhibit
    before, after = replay.ask, CODECS[smaller.case.path].request(smaller.case.bodies[0])
    sizes = f"about {after.estimated_prompt_tokens:,} of its {before.estimated_prompt_tokens:,} tokens"
    turns = f", in {len(after.messages)} of its {len(before.messages)} messages" * bool(before.messages)
    bench.findings.setup["Smallest request that fails"] = sizes + turns
    bench.findings.causes[:] = [
        replace(cause, case=smaller.exhibit) if cause.case and cause.case.private else cause
        for cause in bench.findings.causes
    ]


def _smaller(body: Json) -> Iterator[Json]:
    """Large cuts come first. Turns go whole, so that no tool result loses its call."""
    if isinstance(prompt := body.get("prompt"), str):
        yield from (body | {"prompt": half} for half in _halves(prompt))
    messages = body.get("messages") or []
    starts = [at for at, message in enumerate(messages) if message["role"] == "user"]
    yield from (body | {"messages": rest} for rest in _without_runs(messages, starts))
    calls = [
        at for at, message in enumerate(messages) if message["role"] == "assistant" and at > max(starts, default=0)
    ]
    yield from (body | {"messages": rest} for rest in _without_runs(messages, calls))
    if body.get("tools"):
        yield {name: value for name, value in body.items() if name not in ("tools", "tool_choice")}
    if len(messages) > 1 and messages[0]["role"] == "system":
        yield body | {"messages": messages[1:]}
    for at, message in enumerate(messages):
        for half in _halves(message["content"]) if isinstance(message.get("content"), str) else ():
            yield body | {"messages": [*messages[:at], message | {"content": half}, *messages[at + 1 :]]}


def _without_runs(messages: list[Json], starts: list[int]) -> Iterator[list[Json]]:
    """Without all the turns but the last, then without each half of them, each quarter, and so on."""
    run = len(starts) - 1
    while run > 0:
        for first in range(0, len(starts) - 1, run):
            yield messages[: starts[first]] + messages[starts[min(first + run, len(starts) - 1)] :]
        run = run // 2


def _halves(text: str) -> tuple[str, ...]:
    return (text[len(text) // 2 :], text[: len(text) // 2]) if len(text) > _SHORTEST_TEXT else ()
