"""Replies that do not end: which token should have ended them, and does stopping there cure it?"""

import re
from collections import Counter

from rerail.tools.doctor.bench import Bench, in_turn
from rerail.tools.doctor.dialect import SPECIALS
from rerail.tools.doctor.findings import Cause, CauseId, Strength
from rerail.tools.doctor.fixes import arm_stop
from rerail.tools.doctor.outcome import Outcome, Outcomes, arm, failed, typical
from rerail.tools.doctor.tasks import Maker, Task, echo

_MARKER = re.compile(r"<[^\s<>]{1,40}>|\[/?\w+\]|(?:### )?\w+:|\w+\n")
_UNENDING = ("runaway", "endless")


async def run(bench: Bench) -> None:
    make, unending = bench.trouble, failed(bench.basics, (*_UNENDING, "loop"))
    if not make or len(unending) < len(failed(bench.basics)) / 2:
        return
    if marker := marker_in(bench.basics):
        visible = await bench.screen(bench.way(make, **SPECIALS), 2, 2)
        await _arm(bench, make, marker_in(visible) or marker)
    elif len(unending) > 0.8 * len(bench.basics) and not failed(bench.ordinary, ["garble"]):
        if marker := marker_in(await bench.screen(bench.way(make, **SPECIALS), 2, 2)):
            await _arm(bench, make, marker)
        else:
            await _without_a_marker(bench)


def marker_in(outcomes: Outcomes) -> str:
    """What most often stands where the turn was over."""
    after = (outcome.trial.failure.excerpt[1] for outcome in failed(outcomes, ["runaway"]) if outcome.trial.failure)
    markers = Counter(found[0] for text in after if (found := _MARKER.match(text.lstrip())))
    marker = markers.most_common(1)[0][0] if markers else ""
    return "\n" + marker if marker[:1].isalpha() or marker[:1] == "#" else marker


async def _arm(bench: Bench, make: Maker, marker: str) -> None:
    stops = [marker] if marker[0] in "<[" else list(dict.fromkeys([marker, "\nuser\n", "\nassistant\n", "\nsystem\n"]))
    both = in_turn(bench.way(make, **SPECIALS), bench.way(make, stop=stops, **SPECIALS))
    contrast = await bench.confirm(("as served", f"stopping at {marker!r}"), both, bench.basics)
    if len(failed(contrast.suspect, _UNENDING)) < 2:
        return
    token, id = await _token(bench, marker, make)
    named = f"{token!r}" + (f" (token {id})" if id is not None else "")
    evidence = f"The model ends its turn with {named}, and the server goes on. "
    evidence += "With it as a stop, replies end." if contrast.differs else "A stop in the request does not help."
    strength = Strength.SHOWN if contrast.differs else Strength.LIKELY
    bench.findings.causes.insert(
        0, contrast.cause("stop-set", evidence, arm_stop(bench.engine, token, id, stops), strength)
    )
    bench.excused |= set(_UNENDING)
    bench.trouble = None


async def _token(bench: Bench, marker: str, make: Maker) -> tuple[str, int | None]:
    """llama.cpp hides special tokens, but not their ids among the logprobs of a whole reply."""
    server = bench.dialect.server
    if bench.engine == "llamacpp" and marker[0] not in "<[":
        trial = await server.send(bench.case(make(bench.seed()), logprobs=True).bodies[0], whole=True)
        steps = (step for event in trial.logprobs for step in event.get("content") or ())
        if (id := next((step.get("id") for step in steps if step.get("token") == ""), None)) is not None:
            return (await server.client.ask("/detokenize", {"tokens": [id]})).json.get("content") or marker, id
    asked = {"model": server.model, "prompt": marker, "content": marker, "add_special_tokens": False}
    ids = (await server.client.ask("/tokenize", asked)).json.get("tokens") or []
    return marker, ids[0] if len(ids) == 1 else None


async def _without_a_marker(bench: Bench) -> None:
    """A chat model whose end is suppressed still answers first. A base model does better with a plain document."""
    chats = await bench.screen(bench.way(echo), 4, 4)
    if len(failed(chats)) < len(chats) - 1:
        return
    answered = sum(outcome.trial.content.strip().startswith(outcome.case.expected[:20]) for outcome in chats)
    documents = await bench.screen(lambda seed: _document(bench, seed), 4, 4)
    if answered <= len(chats) / 2 and arm("", documents).trials - len(failed(documents)) < 3:
        return
    arms, case = (arm("chat", chats), arm("plain document", documents)), typical(chats).exhibit
    evidence = "Replies are sensible but never end, and show no token at which they could be stopped."
    ids: list[CauseId] = ["stop-set", "base-model"] if answered > len(chats) / 2 else ["base-model", "stop-set"]
    bench.found(*(Cause(id, Strength.LIKELY, evidence, "", arms, case) for id in ids))
    bench.halted = "No reply ends."


async def _document(bench: Bench, seed: int) -> list[Outcome]:
    lines = [echo(seed + line).expected for line in range(3)]
    prompt = "".join(f"{line}\n{line}\n\n" for line in lines[:2]) + lines[2] + "\n"
    return await bench.play(bench.dialect.raw(prompt, Task([], lines[2], ends=False, limit=20), bench.sampling))
