"""Replies that do not end: which token should have ended them, and whether stopping there cures it."""

import re
from collections import Counter

from msgspec.structs import replace

from rerail.tools.doctor.context import Experiment, ExperimentContext
from rerail.tools.doctor.dialect import SPECIALS
from rerail.tools.doctor.findings import LIKELY, SHOWN, Cause
from rerail.tools.doctor.fixes import add_stop
from rerail.tools.doctor.outcome import Outcomes, blame, failed, rate
from rerail.tools.doctor.tasks import Task, echo

_MARKER = re.compile(r"<[^\s<>]{1,40}>|\[/?\w+\]|(?:### )?\w+:|\w+\n")
_UNENDING = ("runaway", "endless")


async def run(context: ExperimentContext) -> Experiment:
    baseline, replies = context.baseline, context.baseline.unexplained
    unending, marker = failed(replies, (*_UNENDING, "loop")), marker_in(replies)
    never_ends = len(unending) > 0.8 * len(replies) and not failed(context.ordinary, ["garble"])
    if len(unending) < len(failed(replies)) / 2 or not (marker or never_ends):
        return
    served = context.trials(baseline.task, **SPECIALS)
    marker = marker_in(await context.screen(served, 2, 2)) or marker
    if not marker:
        if causes := await _without_a_marker(context):
            yield causes
            yield replace(baseline, blocker="No reply ends.")
        return
    stops = [marker] if marker[0] in "<[" else list(dict.fromkeys([marker, "\nuser\n", "\nassistant\n", "\nsystem\n"]))
    stopped = context.trials(baseline.task, stop=stops, **SPECIALS)
    contrast = await context.compare({"as served": served, f"stopping at {marker!r}": stopped}, replies)
    if len(failed(contrast.suspect, _UNENDING)) < 2:
        return
    token, id = await _end_token(context, marker)
    named = repr(token) if id is None else f"{token!r} (token {id})"
    evidence = f"The model ends its turn with {named}, and the server goes on. "
    evidence += "With it as a stop, replies end." if contrast.differs else "A stop in the request does not help."
    fix = add_stop(context.engine, token, id, stops)
    yield contrast.cause("stop-set", evidence, fix, SHOWN if contrast.differs else LIKELY)
    yield replace(baseline, excused=baseline.excused + _UNENDING, unexplained=())


def marker_in(outcomes: Outcomes) -> str:
    """Returns the text that most often stands where a reply should have ended, if there is any."""
    after = (outcome.trial.failure.excerpt[1] for outcome in failed(outcomes, ["runaway"]) if outcome.trial.failure)
    markers = Counter(found[0] for text in after if (found := _MARKER.match(text.lstrip())))
    marker = markers.most_common(1)[0][0] if markers else ""
    return "\n" + marker if marker[:1].isalpha() or marker[:1] == "#" else marker


async def _end_token(context: ExperimentContext, marker: str) -> tuple[str, int | None]:
    """Returns the token behind the marker, with its id if the server tells it."""
    server = context.dialect.server
    if context.engine == "llamacpp" and marker[0] not in "<[":  # it hides special tokens, but not their ids in logprobs
        case = context.case(context.baseline.task(context.seed()), logprobs=True)
        trial = await server.send(case.bodies[0], whole=True)
        steps = (step for event in trial.logprobs for step in event.get("content") or ())
        if (id := next((step.get("id") for step in steps if step.get("token") == ""), None)) is not None:
            return (await server.client.ask("/detokenize", {"tokens": [id]})).json.get("content") or marker, id
    asked = {"model": server.model, "prompt": marker, "content": marker, "add_special_tokens": False}
    ids = (await server.client.ask("/tokenize", asked)).json.get("tokens") or []
    return marker, ids[0] if len(ids) == 1 else None


async def _without_a_marker(context: ExperimentContext) -> list[Cause]:
    """Tells a chat model that cannot stop, which still answers first, from a base model, which prefers documents."""

    async def document(seed: int) -> Outcomes:
        *shown, last = (echo(seed + line).expected for line in range(3))
        prompt = "".join(f"{line}\n{line}\n\n" for line in shown) + last + "\n"
        task = Task([], last, ends=False, limit=20)
        return await context.send(context.dialect.raw(prompt, task, context.baseline.sampling))

    chats = await context.screen(context.trials(echo), 4, 4)
    if len(failed(chats)) < len(chats) - 1:
        return []
    answered = [outcome for outcome in chats if outcome.trial.content.strip().startswith(outcome.case.expected[:20])]
    documents = await context.screen(document, 4, 4)
    arms: dict[str, Outcomes] = {"chat": chats, "plain document": documents}
    evidence = "Replies are sensible but never end, and show no token at which they could be stopped."
    if len(answered) > len(chats) / 2:
        return [blame("stop-set", LIKELY, evidence, arms), Cause("base-model", LIKELY, evidence)]
    if rate(documents).replies - len(failed(documents)) >= 3:
        return [blame("base-model", LIKELY, evidence, arms), Cause("stop-set", LIKELY, evidence)]
    return []
