"""Markup in sound replies: in every one, or with tools, streamed against whole."""

from msgspec.structs import replace

from rerail.tools.doctor.bench import Bench, Way, in_turn
from rerail.tools.doctor.findings import Cause, Strength
from rerail.tools.doctor.outcome import arm, failed, typical
from rerail.tools.doctor.tasks import NOUNS, Task, greeting, user

_ARGUMENTS = {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]}
_TOOL = {"name": "get_price", "description": "Looks up the price of an item.", "parameters": _ARGUMENTS}


async def in_every_reply(bench: Bench) -> None:
    if not bench.trouble or len(failed(bench.basics, ["leak"])) <= len(failed(bench.basics)) / 2:
        return
    fresh = await bench.screen(bench.way(bench.trouble), 5, 10)
    if len(leaks := failed(fresh, ["leak"])) >= 2 and (failure := leaks[0].trial.failure):
        evidence = f"Replies that are otherwise sound show markup: {failure.reason}."
        bench.found(Cause("parser", Strength.LIKELY, evidence, "", (arm("short chats", fresh),), leaks[0].exhibit))
        bench.excused.add("leak")
        bench.trouble = None


async def with_tools(bench: Bench) -> None:
    streamed, whole = _calling(bench, whole=False), _calling(bench, whole=True)
    screens = [await bench.screen(way, 1, 3) for way in (streamed, whole)]
    for name, way, screened in zip(("streamed", "whole"), (streamed, whole), screens, strict=True):
        if not failed(screened, ["leak", "runaway", "garble"]):
            continue
        other, control = ("streamed", streamed) if way is whole else ("whole", whole)
        if all(map(failed, screens)):
            other, control = "without tools", bench.way(_shopping)
        contrast = await bench.confirm((f"with tools, {name}", other), in_turn(way, control), screened)
        if contrast.differs and contrast.grave:
            leaks = typical(contrast.suspect).symptom == "leak"
            evidence = (
                f"With tools, {name} replies {'have calls as text' if leaks else 'go wrong'}; {other}, they do not."
            )
            bench.found(contrast.cause("parser" if leaks else "chat-template", evidence))
            return
    trials = [outcome.trial for screened in screens for outcome in screened]
    if calls := sum(bool(trial.calls) for trial in trials):
        bench.rule_out("parser", f"{calls} of {len(trials)} requests with a tool got a parsed call.")
    else:
        bench.skip("parser", f"No tool was called ({trials[0].error or 'the model answered in words'}).")


def _shopping(seed: int) -> Task:
    question = user(f"Look up the price of one {NOUNS[seed % len(NOUNS)]}.")
    return Task([greeting(seed).messages[0], question], ends=False)


def _calling(bench: Bench, *, whole: bool) -> Way:
    tools = [{"type": "function", "function": _TOOL}]
    return lambda seed: bench.play(
        replace(bench.case(_shopping(seed), tools=tools), whole=whole or bench.dialect.whole)
    )
