"""The failing request with one thing changed. A change that cures it is confirmed against the request as sent."""

import json
from collections.abc import Iterator
from functools import partial
from math import ceil
from typing import NamedTuple

from rerail.guard.healing import history
from rerail.guard.healing.policy import Policy
from rerail.guard.masking import masked
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import CHAT, ClientRequest, Request, text_of
from rerail.tools.doctor.context import Experiment, ExperimentContext, TrialFactory
from rerail.tools.doctor.dialect import MILD, SPECIALS
from rerail.tools.doctor.experiments.stops import marker_in
from rerail.tools.doctor.families import FAMILIES
from rerail.tools.doctor.files.launch import is_on
from rerail.tools.doctor.findings import LIKELY, SHOWN, Cause, CauseId, Finding, NotTested, RuledOut
from rerail.tools.doctor.fixes import add_stop, set_sampling
from rerail.tools.doctor.outcome import Outcomes, failed, in_words, rate
from rerail.tools.doctor.replay import Replay
from rerail.tools.doctor.tasks import user
from rerail.tools.trials.conversation import agent_conversation

_COMPLETIONS_ONLY = ("prompt", "echo", "suffix", "best_of", "logprobs", "add_special_tokens", "stream_options")
_LONG = 1000  # tokens
_QUOTED = 600  # characters of a prompt that a corrected request may show


class Variation(NamedTuple):
    cause: CauseId
    name: str
    changed: TrialFactory
    fix: str = ""
    against: TrialFactory | None = None  # if not the request as sent


async def run(replay: Replay, context: ExperimentContext) -> Experiment:
    if not replay.is_reproduced:
        return
    for variation in _variations(replay, context):
        if context.seconds_left <= 0:
            yield NotTested(variation.cause, f"There was no time to try your request {variation.name}.")
            continue
        yield (finding := await _try(variation, replay, context))
        replay.tried.add(variation.cause)
        if isinstance(finding, RuledOut):
            replay.ruled_out.add(variation.cause)
        if isinstance(finding, Cause) and finding.id in ("raw-completion", "chat-template"):
            return  # the later variations would change two things


async def _try(variation: Variation, replay: Replay, context: ExperimentContext) -> Finding:
    cause, name, changed, fix, against = variation
    seen = rate(await context.screen(changed, 2, min(ceil(2 / replay.rate.value), 12)))
    if not seen.replies:
        return NotTested(cause, f"The server refuses your request {name}.")
    if seen.value <= replay.rate.value / 2:
        contrast = await context.compare({"as sent": against or replay.trials(), name: changed}, replay.outcomes)
        if contrast.differs:
            evidence = f"Replies to your request {in_words(contrast.suspect)}, but not {name}."
            # Any change may lead greedy decoding elsewhere, so its repeats prove less.
            may_be_luck = replay.request.greedy and cause in ("history", "bos")
            return contrast.cause(cause, evidence, fix, LIKELY if may_be_luck or cause == "context-length" else SHOWN)
        seen = rate(contrast.control)
    if seen.failures:
        return RuledOut(cause, f"Your request also fails {name} ({seen.failures} of {seen.replies}).")
    return []


def _variations(replay: Replay, context: ExperimentContext) -> Iterator[Variation]:
    """Yields the changes that apply to this request, those that tell most first."""
    request, dialect, engine = replay.request, context.dialect, context.engine
    path, body = request.as_chat

    def changed(fields: Json, *dropped: str, path: str = path) -> TrialFactory:
        kept = {name: value for name, value in body.items() if name not in dropped}
        return replay.trials(Request(path, kept | dialect.accepted(fields)))

    async def renumbered(seed: int, *, warmed: bool = False) -> Outcomes:
        """Puts a new number in front, which makes it a conversation that the server has never seen."""
        first, *rest = body["messages"]
        number, content = f"[{context.seed()}] ", first.get("content") or ""
        content = number + content if isinstance(content, str) else [{"type": "text", "text": number}, *content]
        fields = {"messages": [first | {"content": content}, *rest]} | ({} if warmed else dialect.uncached())
        return await replay.send(replay.case(seed, Request(path, body | fields), warmed=warmed))

    async def after_made_up_history(tokens: int, seed: int) -> Outcomes:
        """Sends the last question after other text, which tells the length of the history from its content."""
        last = next(message for message in reversed(request.messages) if message["role"] != "assistant")
        return await changed({"messages": [*agent_conversation(tokens, seed), user(text_of(last["content"]))]})(seed)

    if request.bare:
        as_chat = changed({"messages": [user(request.prompt)]}, *_COMPLETIONS_ONLY, path=CHAT)
        yield Variation("raw-completion", "as a chat message", as_chat, as_a_chat(request, may_quote=replay.may_quote))
    elif request.original.path != path and request.translates:
        yield Variation("chat-template", f"through {path}", changed({}), f"Send it to {path}, and report this.")
    for family in FAMILIES:
        is_its_family = family.name.split()[0].lower() in dialect.server.model.lower()
        if request.raw and is_its_family and family.bos not in request.prompt:
            yield Variation("bos", f"after {family.bos}", changed({"prompt": family.bos + request.prompt}))
    if marker := marker_in(replay.outcomes):
        fix = "" if context.has_found("stop-set") else add_stop(engine, marker, None, [marker])
        yield Variation("stop-set", f"with a stop at {marker!r}", changed({"stop": [marker]} | SPECIALS), fix)
    if (cleaned := history.cleaned(body, Policy())) is not body:
        yield Variation("history", "with the bad text of earlier turns taken out", changed(cleaned))
    if is_on(context.setup.as_served.speculation) and request.original.path.startswith("/api/"):
        native, sent = request.original
        undrafted = Request(native, sent | {"options": sent.get("options", {}) | {"draft_num_predict": 0}})
        yield Variation("speculation", "without drafts", replay.trials(undrafted))
    if request.structured:
        yield Variation("grammar", "without its response format", changed({}, "response_format", "format"))
    if request.tools and failed(replay.outcomes, ["leak"]):
        yield Variation("parser", "without its tools", changed({}, "tools", "tool_choice"))
    if not request.raw:
        yield Variation("prefix-cache", "on a cold cache", renumbered, against=partial(renumbered, warmed=True))
    if request.has_history and request.estimated_prompt_tokens > _LONG:
        short, long = (partial(after_made_up_history, tokens) for tokens in (0, request.estimated_prompt_tokens))
        yield Variation("context-length", "without its history", short, against=long)
    if any(body.get(name, neutral) != neutral for name, neutral in dialect.no_penalties.items()):
        fix = set_sampling(engine, dialect.no_penalties)
        yield Variation("sampling", "without penalties", changed(dialect.no_penalties), fix)
    yield Variation("sampling", "with mild sampling", changed(MILD), set_sampling(engine, MILD))


def as_a_chat(request: ClientRequest, *, may_quote: bool) -> str:
    """Writes out a bare prompt as the chat request that it should have been."""
    prompt = masked(request.prompt) if may_quote and len(request.prompt) <= _QUOTED else "YOUR PROMPT"
    body = {name: value for name, value in request.as_chat.body.items() if name not in _COMPLETIONS_ONLY}
    return f"Send this to {CHAT} instead: {json.dumps(body | {'messages': [user(prompt)]}, ensure_ascii=False)}"
