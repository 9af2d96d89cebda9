"""What is sent to every arm."""

import heapq
from collections.abc import Callable, Iterator
from hashlib import sha256
from random import Random
from typing import NamedTuple

import msgspec
from msgspec import Struct, structs

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import given
from rerail.tools.compare import suites
from rerail.tools.errors import ToolError
from rerail.tools.trials.journal import digest
from rerail.tools.trials.prompts import Prompt, Prompts

FEW_PROMPTS = 10  # fewer cannot stand for others, so the figures speak of them alone
_LOAD = 16  # requests at once, for the agent suite
_FINGERPRINTED = 24  # prompts, which show that a suite is as it was


class Settings(Struct, frozen=True):
    """Arms that share these got the same requests, and were judged alike."""

    samples: int = 200
    suites: tuple[str, ...] = suites.USUAL  # none for the user's prompts
    context: int = 16_384
    request: Json = msgspec.field(default_factory=lambda: {"temperature": 0.7, "top_p": 0.95, "max_tokens": 1024})
    seed: int = 1
    concurrency: int = 4
    cut: bool = True
    sensitivity: str = "normal"
    prompts: str = ""  # a digest of them
    distinct: int | None = None  # how many of the user's prompts are sent, counting a conversation once

    def changed(self, options: Json) -> "Settings":
        options = options | {"request": self.request | options.get("request", {})}
        if names := options.get("suites"):
            if unknown := set(names) - {*suites.SUITES, "all"}:
                raise ToolError(f"There is no suite {min(unknown)}. Choose from {', '.join(suites.SUITES)} and all.")
            options["suites"] = tuple(suite for suite in suites.SUITES if suite in names or "all" in names)
            if "agent" in options["suites"] and not self.prompts:
                options.setdefault("concurrency", _LOAD)
        return structs.replace(self, **options)

    def differences(self, other: "Settings") -> list[str]:
        """Names the settings that differ, but for the size: a smaller sample is the beginning of a larger one."""
        ours, theirs = (structs.asdict(settings) | settings.request for settings in (self, other))
        names = (ours | theirs).keys() - {"samples", "distinct", "request"}
        return sorted(name for name in names if ours.get(name) != theirs.get(name))

    @property
    def few_prompts(self) -> bool:
        return self.distinct is not None and self.distinct < FEW_PROMPTS


class Workload(NamedTuple):
    settings: Settings
    at: Callable[[int], tuple[Prompt, str]]  # a sample's prompt, and the name of its group

    def request(self, index: int, changes: Json, *, seeded: bool) -> Json:
        """Builds a sample's request, with the same seed in every arm. A field that was set to null is left out."""
        seed = Random(f"{self.settings.seed} {index}").randrange(2**31) if seeded else None
        return given(**({"seed": seed} | self.at(index)[0].body | self.settings.request | changes))


def built_in(settings: Settings) -> Workload:
    if not settings.suites:
        raise ToolError("The saved run was made with prompts of your own. Give the same --prompts again.")

    def at(index: int) -> tuple[Prompt, str]:
        return suites.drawn(settings.suites, index, settings.seed, settings.context)

    return Workload(structs.replace(settings, prompts=digest([at(index) for index in range(_FINGERPRINTED)])), at)


def of_prompts(settings: Settings, prompts: Prompts) -> Workload:
    """Draws a random choice of the prompts, or all of them over and over. Only the chosen ones stay in memory."""
    random, seen = Random(settings.seed), sha256()

    def noted() -> Iterator[Prompt]:
        for prompt in prompts:
            seen.update(msgspec.json.encode((prompt.body, prompt.expected)))
            yield prompt

    chosen = heapq.nsmallest(settings.samples, noted(), key=lambda _: random.random())
    groups = [_conversation(prompt) for prompt in chosen]
    settings = structs.replace(settings, suites=(), prompts=seen.hexdigest()[:16], distinct=len(set(groups)))
    return Workload(settings, lambda index: (chosen[index % len(chosen)], groups[index % len(chosen)]))


def _conversation(prompt: Prompt) -> str:
    """Names a prompt's conversation, whose turns have the same beginning and are apt to fail together."""
    messages = prompt.body["messages"]
    return digest(messages[: next((at for at, m in enumerate(messages) if m["role"] == "assistant"), None)])
