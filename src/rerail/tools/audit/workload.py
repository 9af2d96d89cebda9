"""The prompts of an audit, and the conditions under which they are sent."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Iterable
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
LENGTHS = 3  # of the long prompts in a round, each about twice the one before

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


class Workload(ABC):
    def __init__(self, random: Random) -> None:
        self._random = random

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
        # Half of the load shares a prefix, since some faults need both.
        together = [
            alone[2]._replace(condition="load", seed=self._seed())
            if index % 2
            else self._sample("load", self._short(), self._tag())
            for index in range(size - len(alone))
        ]
        return Round(alone[:size], together)

    @abstractmethod
    def _short(self) -> Prompt: ...

    @abstractmethod
    def _long(self, length: int) -> tuple[Prompt, Prompt]:
        """Two prompts with a long common prefix. `length` is from 0 for the shortest to `LENGTHS - 1`."""

    def _sample(self, condition: Condition, prompt: Prompt, tag: str) -> Sample:
        first, *others = prompt.body["messages"]
        tagged = first | {"content": f"{tag} {text_of(first.get('content'))}"}
        return Sample(condition, prompt.body | {"messages": [tagged, *others]}, prompt.origin, self._seed())

    def _tag(self) -> str:
        """Opening words that no cache has seen."""
        return f"[{self._random.randrange(16**6):x}]"

    def _seed(self) -> int:
        return self._random.randrange(2**31)


class BuiltIn(Workload):
    """Writing tasks, and coding conversations of up to about `context` tokens."""

    def __init__(self, random: Random, context: int) -> None:
        super().__init__(random)
        self._context = context

    def _short(self) -> Prompt:
        random = self._random
        if random.random() < 0.5:
            return _asking(agent_conversation(0, self._seed()), random.choice(_ABOUT_THE_CODE))
        return _asking([], random.choice(_WRITING).format(random.choice(_TOPICS)))

    def _long(self, length: int) -> tuple[Prompt, Prompt]:
        tokens = int(self._context * 2 ** (length + self._random.random() - LENGTHS))
        history = agent_conversation(tokens, self._seed())
        first, second = self._random.sample(_ABOUT_THE_CODE, 2)
        return _asking(history, first), _asking(history, second)


class Own(Workload):
    """A random choice of the user's prompts of up to about `context` tokens. The shorter half are the short ones."""

    def __init__(self, random: Random, context: int, prompts: Iterable[Prompt], most: int) -> None:
        super().__init__(random)
        fitting = (prompt for prompt in prompts if _size(prompt) <= context)
        chosen = sorted(heapq.nsmallest(most, fitting, key=lambda _: random.random()), key=_size)
        if not chosen:
            raise ToolError(
                f"Every prompt is longer than about {context:,} tokens, the limit of the server or --context."
            )
        shorter, longer = chosen[: (len(chosen) + 1) // 2], chosen[len(chosen) // 2 :]
        self._shorter, self._longer = (cycle(random.sample(half, len(half))) for half in (shorter, longer))

    def _short(self) -> Prompt:
        return next(self._shorter)

    def _long(self, length: int) -> tuple[Prompt, Prompt]:
        prompt = next(self._longer)
        return prompt, prompt


def _asking(history: list[Json], question: str) -> Prompt:
    return Prompt({"messages": [*history, {"role": "user", "content": question}]}, "a built-in prompt")


def _size(prompt: Prompt) -> int:
    return estimated_tokens(str(prompt.body))
