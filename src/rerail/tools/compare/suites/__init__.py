"""Built-in prompts that provoke failures. Each is drawn afresh, so a rate is that of its whole suite."""

from collections.abc import Sequence
from random import Random

from rerail.guard.wire.request import given
from rerail.tools.compare.suites import agent, chat, checked, multilingual, reasoning, tools
from rerail.tools.trials.prompts import Prompt

_QUESTIONS = {"chat": chat.draw, "multilingual": multilingual.draw, "reasoning": reasoning.draw, "tools": tools.draw}
USUAL = ("chat", "multilingual", "reasoning", "checked")  # they need neither a parser for tool calls nor a long context
SUITES = (*USUAL, "tools", "agent")


def drawn(suites: Sequence[str], index: int, seed: int, context: int) -> tuple[Prompt, str]:
    """Draws the prompt at this place, and names its group. The suites take turns."""
    number, suite = index // len(suites), suites[index % len(suites)]
    if suite == "agent":
        session, turn = divmod(number, agent.TURNS)
        return Prompt({"messages": agent.draw(f"{seed} agent {session}", turn, context)}, suite), f"agent {session}"
    random = Random(f"{seed} {suite} {number}")
    question, *answers = checked.draw(random) if suite == "checked" else (_QUESTIONS[suite](random),)
    body = given(messages=[{"role": "user", "content": question}], tools=tools.TOOLS if suite == "tools" else None)
    return Prompt(body, suite, tuple(map(str, answers))), f"{suite} {number}"
