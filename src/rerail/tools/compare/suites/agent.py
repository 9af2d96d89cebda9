"""Long coding sessions whose turns share a prefix, which is where quantized and mishandled caches fail."""

from random import Random

from rerail.guard.wire.events import Json
from rerail.tools.trials.conversation import agent_conversation

TURNS = 4  # of one session, each a tenth of it longer than the one before
_QUESTIONS = (
    "Sum up what we have changed so far, and what is left to do.",
    "Write tests for the last two functions.",
    "Which parts of this code would you merge, and how? Show the result.",
    "Think through what could go wrong in production, then propose a fix.",
    "请用中文解释上面这些代码的作用，并指出可以改进的地方。",
)


def draw(session: str, turn: int, context: int) -> list[Json]:
    """Draws a turn of a session that ends between an eighth of the context and nine tenths, as estimates may err."""
    longest = context * Random(session).uniform(0.125, 0.9)
    messages = agent_conversation(round(longest * (1 - (TURNS - 1 - turn) / 10)), session)
    return [*messages, {"role": "user", "content": Random(f"{session} {turn}").choice(_QUESTIONS)}]
