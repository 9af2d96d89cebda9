"""The experiments in their order, cheapest first, and the share of the time that each may take."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from rerail.tools.doctor.bench import Bench
from rerail.tools.doctor.experiments import (
    cache,
    damage,
    decoding,
    flood,
    grammar,
    greeting,
    length,
    load,
    markup,
    raw,
    sampling,
    settings,
    stops,
    template,
)
from rerail.tools.doctor.replay.mitigation import mitigate
from rerail.tools.doctor.replay.replay import Replay
from rerail.tools.doctor.replay.shrink import shrink
from rerail.tools.doctor.replay.variations import vary


class Step(NamedTuple):
    title: str
    run: Callable[[Bench], Awaitable[None]]
    weight: float
    tests: str = ""  # the cause that stays open if it does not run
    vital: bool = False  # without it, no server is clean
    always: bool = False  # even where our own chats are known to fail


SHORT_CHATS = (
    Step("Short chats", greeting.run, 2, "stop-set", vital=True),
    Step("Floods of one token", flood.run, 0),
    Step("Chat against other templates", template.run, 0),
    Step("Stop tokens", stops.run, 0),
    Step("Markup in replies", markup.in_every_reply, 0),
    Step("Decoding against one pass", decoding.run, 0.5),
    Step("Greedy against sampled", sampling.greedy, 0),
    Step("Failures that nothing cures", damage.run, 1),
)
CONDITIONS = (
    Step("Default sampling", sampling.defaults, 2, "sampling"),
    Step("Cold against warm cache", cache.run, 2, "prefix-cache", vital=True),
    Step("Alone against under load", load.run, 3, "concurrency", vital=True),
    Step("A ladder of lengths", length.run, 8, "context-length", vital=True),
)
FEATURES = (
    Step("Tools, streamed against whole", markup.with_tools, 1, "parser"),
    Step("Whether settings are applied", settings.run, 0.5, "setting-ignored"),
    Step("JSON mode", grammar.run, 0.5, "grammar"),
    Step("Bare prompts", raw.run, 0.5, "raw-completion"),
)
# For rare faults, while time is left and nothing is found.
AGAIN = tuple(step._replace(title=f"{step.title}, again", tests="", vital=False) for step in CONDITIONS[:3])


def replaying(replay: Replay) -> tuple[Step, ...]:
    return (
        Step("Replaying your request", replay.measure, 16, "your request", vital=True, always=True),
        Step("Trying remedies", partial(mitigate, replay), 10, always=True),
        Step("Varying it", partial(vary, replay), 16, always=True),
        Step("Shrinking it", partial(shrink, replay), 6, always=True),
    )
