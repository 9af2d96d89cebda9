"""Built-in prompts that provoke failures. Each is drawn afresh, so a rate is that of its whole suite."""

from collections.abc import Sequence
from random import Random

from rerail.guard.wire.events import Json
from rerail.tools.compare.suites import agent, chat, checked, multilingual, reasoning, tools
from rerail.tools.trials.prompts import Prompt

_SINGLE_TURNS = {
    "chat": chat.draw,
    "multilingual": multilingual.draw,
    "reasoning": reasoning.draw,
    "checked": checked.draw,
    "tools": tools.draw,
}
SUITES = (*_SINGLE_TURNS, "agent")
USUAL = SUITES[:4]  # they need neither a parser for tool calls nor a long context


def drawn(suites: Sequence[str], index: int, seed: int, context: int) -> tuple[Prompt, str]:
    """The prompt at this place, and the name of its group. The suites take turns."""
    number, suite = index // len(suites), suites[index % len(suites)]
    expected: tuple[str, ...] = ()
    if suite == "agent":
        session, turn = divmod(number, agent.TURNS)
        group = f"agent {session}"
        body: Json = {"messages": agent.draw(f"{seed} {group}", turn, context)}
    else:
        group = f"{suite} {number}"
        body, expected = _SINGLE_TURNS[suite](Random(f"{seed} {group}"))
    return Prompt(body, suite, expected), group
