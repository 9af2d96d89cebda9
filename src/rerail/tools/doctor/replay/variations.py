"""The failing request with one thing changed. A change that cures it is confirmed against the request as sent."""

import json
from collections.abc import Iterator
from copy import deepcopy
from math import ceil
from typing import NamedTuple

from rerail.guard.healing import Policy, history
from rerail.guard.masking import masked
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import CHAT, ClientRequest, Request, text_of
from rerail.tools.doctor.bench import Bench, Way, in_turn
from rerail.tools.doctor.contrast import Contrast, share
from rerail.tools.doctor.dialect import MILD, SPECIALS
from rerail.tools.doctor.experiments.stops import marker_in
from rerail.tools.doctor.families import FAMILIES
from rerail.tools.doctor.findings import CauseId, Note, Strength
from rerail.tools.doctor.fixes import arm_stop, set_sampling
from rerail.tools.doctor.outcome import Outcomes, arm, failed, in_words
from rerail.tools.doctor.replay.replay import Replay
from rerail.tools.doctor.tasks import user
from rerail.tools.trials.conversation import agent_conversation

_COMPLETIONS_ONLY = ("prompt", "echo", "suffix", "best_of", "logprobs", "add_special_tokens", "stream_options")
_LONG = 1000  # tokens
_QUOTED = 600  # characters of a prompt that a corrected request may show


class Variation(NamedTuple):
    cause: CauseId
    name: str
    changed: Way
    fix: str = ""
    against: Way | None = None  # if not the request as sent


async def vary(replay: Replay, bench: Bench) -> None:
    if replay.rate.failures < 2:
        return
    for variation in _variations(replay, bench):
        if bench.seconds <= 0:
            bench.skip(variation.cause, f"There was no time to try your request {variation.name}.")
        elif contrast := await _cures(replay, bench, variation):
            evidence = f"Replies to your request {in_words(contrast.suspect)}, but not {variation.name}."
            # Any change may lead greedy decoding elsewhere, so its repeats prove less.
            by_luck = replay.ask.greedy and not variation.against and variation.cause in ("history", "bos")
            strength = Strength.LIKELY if by_luck or variation.cause == "context-length" else Strength.SHOWN
            bench.found(contrast.cause(variation.cause, evidence, variation.fix, strength))
            if variation.cause in ("raw-completion", "chat-template"):  # the later ones would change two things
                return


async def _cures(replay: Replay, bench: Bench, variation: Variation) -> Contrast | None:
    rounds = min(ceil(2 / replay.rate.value), 12)
    screened = arm("", await bench.screen(variation.changed, 2, rounds))
    if not screened.trials:
        bench.skip(variation.cause, f"The server refuses your request {variation.name}.")
        return None
    if share(screened) <= replay.rate.value / 2:
        both = in_turn(variation.against or replay.way(bench), variation.changed)
        contrast = await bench.confirm(("as sent", variation.name), both, replay.outcomes)
        if contrast.differs:
            return contrast
        screened = contrast.arms[1]
    if screened.failures:
        reason = f"Your request also fails {variation.name} ({screened.failures} of {screened.trials})."
        bench.findings.ruled_out.append(Note(variation.cause, reason))
    return None


def _variations(replay: Replay, bench: Bench) -> Iterator[Variation]:
    ask, dialect = replay.ask, bench.dialect
    path, body = ask.as_chat

    def changed(fields: Json, *dropped: str, path: str = path) -> Way:
        kept = {name: value for name, value in body.items() if name not in dropped}
        taken = {name: value for name, value in fields.items() if name not in dialect.refused}
        return replay.way(bench, Request(path, kept | taken))

    if ask.bare:
        as_chat = changed({"messages": [user(ask.prompt)]}, *_COMPLETIONS_ONLY, path=CHAT)
        yield Variation("raw-completion", "as a chat message", as_chat, _corrected(ask))
    elif ask.original.path != path and ask.translates:
        yield Variation("chat-template", f"through {path}", changed({}), f"Send it to {path}, and report this.")
    for family in FAMILIES if ask.raw else ():
        if (
            family.bos
            and family.bos not in ask.prompt
            and family.name.split()[0].lower() in dialect.server.model.lower()
        ):
            yield Variation("bos", f"after {family.bos}", changed({"prompt": family.bos + ask.prompt}))
    if marker := marker_in(replay.outcomes):
        fix = arm_stop(bench.engine, marker, None, [marker]) * (not bench.has_found("stop-set"))
        yield Variation("stop-set", f"with a stop at {marker!r}", changed({"stop": [marker]} | SPECIALS), fix)
    if history.clean(cleaned := deepcopy(body), Policy()):
        yield Variation("history", "with the bad text of earlier turns taken out", changed(cleaned))
    if ask.structured:
        yield Variation("grammar", "without its response format", changed({}, "response_format", "format"))
    if ask.tools and failed(replay.outcomes, ["leak"]):
        yield Variation("parser", "without its tools", changed({}, "tools", "tool_choice"))
    if not ask.raw:
        cold, warm = (_renumbered(replay, bench, warmed=warmed) for warmed in (False, True))
        yield Variation("prefix-cache", "on a cold cache", cold, against=warm)
    if ask.has_history and ask.estimated_prompt_tokens > _LONG:
        yield Variation(
            "context-length", "without its history", _padded(replay, bench, 0), against=_padded(replay, bench)
        )
    if any(body.get(name, neutral) != neutral for name, neutral in dialect.no_penalties.items()):
        fix = set_sampling(bench.engine, dialect.no_penalties)
        yield Variation("sampling", "without penalties", changed(dialect.no_penalties), fix)
    yield Variation("sampling", "with mild sampling", changed(MILD), set_sampling(bench.engine, MILD))


def _renumbered(replay: Replay, bench: Bench, *, warmed: bool) -> Way:
    """A new number in front makes a conversation one that the server has never seen."""

    async def send(seed: int) -> Outcomes:
        path, body = replay.ask.as_chat
        first, *rest = body["messages"]
        number = f"[{bench.seed()}] "
        content = first.get("content") or ""
        content = number + content if isinstance(content, str) else [{"type": "text", "text": number}, *content]
        body = body | {"messages": [first | {"content": content}, *rest]} | ({} if warmed else bench.dialect.uncached())
        return await replay.send(bench, replay.case(bench, Request(path, body), seed, warmed=warmed))

    return send


def _padded(replay: Replay, bench: Bench, tokens: int | None = None) -> Way:
    """The last question after a made-up history as long as its own, which parts the length from the content."""

    async def send(seed: int) -> Outcomes:
        path, body = replay.ask.as_chat
        last = next(message for message in reversed(replay.ask.messages) if message["role"] != "assistant")
        made_up = agent_conversation(replay.ask.estimated_prompt_tokens if tokens is None else tokens, seed)
        return await replay.way(bench, Request(path, body | {"messages": [*made_up, user(text_of(last["content"]))]}))(
            seed
        )

    return send


def _corrected(ask: ClientRequest) -> str:
    prompt = masked(ask.prompt) if len(ask.prompt) <= _QUOTED else "YOUR PROMPT"
    body = {name: value for name, value in ask.as_chat.body.items() if name not in _COMPLETIONS_ONLY}
    return f"Send this to {CHAT} instead: {json.dumps(body | {'messages': [user(prompt)]}, ensure_ascii=False)}"
