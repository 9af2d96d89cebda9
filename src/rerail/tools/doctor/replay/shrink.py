"""Finds the smallest part of a request that still fails in the same way."""

from collections.abc import Iterator
from math import ceil

from msgspec.structs import replace

from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import Request
from rerail.tools.doctor.context import Experiment, ExperimentContext
from rerail.tools.doctor.findings import Case, Fact, Revision
from rerail.tools.doctor.outcome import failed, typical
from rerail.tools.doctor.replay import Replay

_SHORTEST_TEXT = 200  # characters
_MOST_TRIES = 12


async def run(replay: Replay, context: ExperimentContext) -> Experiment:
    if not replay.is_reproduced or context.has_found("prefix-cache") or not replay.request.translates:
        return
    whole, (path, body) = replay.request, replay.request.as_chat
    candidates = _smaller(body)
    while context.seconds_left > 0 and (candidate := next(candidates, None)):
        if not (failure := await _failure_of(Request(path, candidate), replay, context)):
            continue
        replay.smallest, candidates = failure, _smaller(candidate)
        part = CODECS[path].request(candidate)
        size = f"about {part.estimated_prompt_tokens:,} of its {whole.estimated_prompt_tokens:,} tokens"
        if whole.messages:
            size += f", in {len(part.messages)} of its {len(whole.messages)} messages"
        yield Fact("Smallest request that fails", size)
        for cause in context.causes:
            if cause.case and cause.case.private:
                yield Revision(cause, replace(cause, case=failure))


async def _failure_of(request: Request, replay: Replay, context: ExperimentContext) -> Case | None:
    """Sends a smaller request as often as it takes the whole one to fail twice."""
    symptom = typical(replay.outcomes).symptom
    for _ in range(min(ceil(2 / replay.rate.value), _MOST_TRIES)):
        if context.seconds_left <= 0:
            break
        if failures := failed(await replay.send(replay.case(context.seed(), request)), [symptom]):
            return failures[0].example
    return None


def _smaller(body: Json) -> Iterator[Json]:
    """Yields cut-down bodies, the largest cuts first. Turns go whole, so no tool result loses its call."""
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
    """Leaves out all the turns but the last, then each half of them, each quarter, and so on."""
    run = len(starts) - 1
    while run > 0:
        for first in range(0, len(starts) - 1, run):
            yield messages[: starts[first]] + messages[starts[min(first + run, len(starts) - 1)] :]
        run = run // 2


def _halves(text: str) -> tuple[str, ...]:
    return (text[len(text) // 2 :], text[: len(text) // 2]) if len(text) > _SHORTEST_TEXT else ()
