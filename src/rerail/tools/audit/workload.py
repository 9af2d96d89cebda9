"""The prompts of an audit, and the conditions under which they are sent."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import cycle
from random import Random
from typing import Literal, NamedTuple, get_args

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import text_of
from rerail.tools.errors import ToolError
from rerail.tools.logs.values import estimated_tokens
from rerail.tools.trials.conversation import agent_conversation
from rerail.tools.trials.prompts import Prompt

Condition = Literal["short", "long", "cached", "load"]
CONDITIONS: tuple[Condition, ...] = get_args(Condition)  # each adds something to those before it
BUILT_IN = "a built-in prompt"
LENGTHS = 3  # of the long prompts in a round, each about twice the one before
_LONG = 256  # tokens, from which a prompt of the user's fills a block of a prefix cache

_WRITING = (
    "Explain how {} work, step by step.",
    "Write a story in which {} play a part.",
    "Write a long letter to a friend about {}.",
    "Describe the history of {} in detail.",
    "List ten facts about {}, with a sentence on each.",
)
_TOPICS = ("lighthouses", "beehives", "railways", "volcanoes", "bicycles", "glaciers", "clocks", "telescopes", "canals")
# The answers depend on what stands far back in the prompt, so that a damaged cache shows in them.
_ABOUT_THE_CODE = (
    "Write out the first code that I showed you again, with a comment on each line.",
    "Write unit tests for the first function that I showed you.",
    "List every function and class that I showed you, and say what each does.",
    "Summarize our conversation from its beginning, in detail.",
)


class Sample(NamedTuple):
    condition: Condition
    body: Json  # its `messages`, and its `tools` if it has any
    origin: str  # where a person finds the prompt
    seed: int


class Round(NamedTuple):
    alone: list[Sample]  # sent one after the other, in this order
    together: list[Sample]


class Workload:
    """Writing tasks, and coding conversations of up to about `context` tokens."""

    def __init__(self, random: Random, context: int) -> None:
        self._random, self._context = random, context
        self._own_short: Iterator[Prompt] = iter(())
        self._own_long: Iterator[Prompt] = iter(())

    def use(self, prompts: Iterable[Prompt], longest: int, most: int) -> int:
        """Takes a random choice of the user's prompts instead, where they have short ones and long ones.

        Returns how many were left out, for having an image or more than about `longest` tokens.
        """
        left_out = 0

        def usable() -> Iterator[Prompt]:
            nonlocal left_out
            for prompt in prompts:
                if _size(prompt) <= longest and _is_only_text(prompt):
                    yield prompt
                else:
                    left_out += 1

        chosen = heapq.nsmallest(most, usable(), key=lambda _: self._random.random())
        if not chosen:
            raise ToolError(
                f"Every prompt has an image, or is longer than about {longest:,} tokens, which is the limit of the "
                "server or of --context. Give other prompts."
            )
        self._own_short = cycle([prompt for prompt in chosen if _size(prompt) < _LONG])
        self._own_long = cycle([prompt for prompt in chosen if _size(prompt) >= _LONG])
        return left_out

    def round(self, size: int) -> Round:
        """Draws `size` samples. Each cached prompt follows the long one whose prefix it shares."""
        alone: list[Sample] = []
        for length in range(max(1, min(LENGTHS, (size + 2) // 5))):  # a small round keeps two for the load
            tag, (first, second) = self._tag(), self._long(length)
            alone += [
                self._sample("short", self._short(), self._tag()),
                self._sample("long", first, tag),
                self._sample("cached", second, tag),
            ]
        # Half of the load has long cached prefixes, since some faults need all three.
        cached = cycle([sample for sample in reversed(alone) if sample.condition == "cached"])
        together = [
            next(cached)._replace(condition="load", seed=self._seed())
            if index % 2
            else self._sample("load", self._short(), self._tag())
            for index in range(size - len(alone))
        ]
        return Round(alone[:size], together)

    def _short(self) -> Prompt:
        random = self._random
        if own := next(self._own_short, None):
            return own
        if random.random() < 0.5:
            return _asking(agent_conversation(0, self._seed()), random.choice(_ABOUT_THE_CODE))
        return _asking([], random.choice(_WRITING).format(random.choice(_TOPICS)))

    def _long(self, length: int) -> tuple[Prompt, Prompt]:
        """Two prompts with a long common prefix. `length` is from 0 for the shortest to `LENGTHS - 1`."""
        if own := next(self._own_long, None):
            return own, own
        tokens = int(self._context * 2 ** (length + self._random.random() - LENGTHS))
        history = agent_conversation(tokens, self._seed())
        first, second = self._random.sample(_ABOUT_THE_CODE, 2)
        return _asking(history, first), _asking(history, second)

    def _sample(self, condition: Condition, prompt: Prompt, tag: str) -> Sample:
        first, *others = prompt.body["messages"]
        tagged = first | {"content": f"{tag} {text_of(first.get('content'))}"}
        return Sample(condition, prompt.body | {"messages": [tagged, *others]}, prompt.origin, self._seed())

    def _tag(self) -> str:
        """Opening words that no cache has seen."""
        return f"[{self._random.randrange(16**6):x}]"

    def _seed(self) -> int:
        return self._random.randrange(2**31)


def _asking(history: list[Json], question: str) -> Prompt:
    return Prompt({"messages": [*history, {"role": "user", "content": question}]}, BUILT_IN)


def _size(prompt: Prompt) -> int:
    return estimated_tokens(str(prompt.body))


def _is_only_text(prompt: Prompt) -> bool:
    contents = (message.get("content") for message in prompt.body["messages"])
    return all("text" in part for content in contents if isinstance(content, list) for part in content)
