"""The retry steps, and their order. docs/healing.md has the measurements behind it."""

import zlib
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace

from rerail.guard.healing.failure import Failure
from rerail.guard.healing.policy import Policy
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import ClientRequest


@dataclass(frozen=True)
class Prefix:
    """The start of a reply, for an attempt to continue. An empty one starts afresh."""

    reasoning: str = ""
    content: str = ""
    thinking: bool = False  # it ends inside the reasoning

    def __bool__(self) -> bool:
        return bool(self.reasoning or self.content)


@dataclass(frozen=True)
class Retry:
    """A retry in neutral terms. An engine's adapter turns it into a request."""

    keep: Prefix = Prefix()
    change: str = ""  # what this one adds, for people
    max_tokens: int | None = None
    seed: int | None = None
    penalty: int = 0  # a level, for which each engine has its own fields
    bypass_cache: bool = False
    templated: bool = False
    fallback: bool = False
    follow_up: tuple[Json, ...] = ()  # chat messages for the end of the prompt


@dataclass(frozen=True)
class Situation:
    request: ClientRequest
    policy: Policy
    failure: Failure
    nothing_sent: bool


RetryStep = Callable[[Situation, Retry], Retry | None]
"""Adds one change to the retry before, or returns None where that cannot help."""


def add_note(now: Situation, retry: Retry) -> Retry | None:
    """Tells the model what is wrong with its calls. It is the only step for such a failure."""
    return None if now.request.prefilled else Retry(change="note to the model", follow_up=now.failure.follow_up)


def use_chat_template(now: Situation, retry: Retry) -> Retry | None:
    """Resends a bare prompt as chat. Without a template, the model continues the prompt instead of answering it."""
    if now.request.bare and now.nothing_sent and now.request.settings.get("logprobs") is None:
        return replace(retry, change="chat template", templated=True, keep=Prefix())
    return None


def bypass_cache(now: Situation, retry: Retry) -> Retry | None:
    if now.failure.kind == "garble" and not retry.bypass_cache:
        return replace(retry, change="prefix cache bypassed", bypass_cache=True)
    return None


def bypass_cache_of_history(now: Situation, retry: Retry) -> Retry | None:
    return bypass_cache(now, retry) if now.request.has_history else None


def penalize(now: Situation, retry: Retry) -> Retry | None:
    if now.failure.kind == "loop" and not now.policy.keep_sampling and not retry.penalty:
        return replace(retry, change="repetition penalty", penalty=1)
    return None


def penalize_harder(now: Situation, retry: Retry) -> Retry | None:
    if now.failure.kind == "loop" and retry.penalty == 1:
        return replace(retry, change="stronger repetition penalty", penalty=2)
    return None


def close_reasoning(now: Situation, retry: Retry) -> Retry | None:
    keep = retry.keep
    if keep.thinking:
        keep = replace(keep, thinking=False)
    elif keep.content.lstrip().startswith("<think>") and "</think>" not in keep.content:
        keep = replace(keep, content=keep.content + "\n</think>")  # the server has no reasoning parser
    else:
        return None
    return replace(retry, change="reasoning closed", keep=keep, penalty=0)


def reseed(now: Situation, retry: Retry) -> Retry | None:
    # Greedy decoding finds the same loop again. An empty reply is cheap enough to try regardless.
    if (now.request.greedy and not now.failure.deliver_if_unhealed) or now.failure.kind == "long-reasoning":
        return None
    source = now.failure.excerpt if now.request.seed is None else now.request.seed
    return replace(retry, change="new seed", seed=zlib.crc32(ascii((source, retry.seed)).encode()) >> 1)


def fall_back(now: Situation, retry: Retry) -> Retry | None:
    if now.policy.has_fallback and now.failure.kind != "long-reasoning":
        return Retry(retry.keep, "fallback", fallback=True, templated=retry.templated)
    return None


RETRY_ORDER: tuple[RetryStep, ...] = (
    use_chat_template,
    bypass_cache_of_history,
    penalize,
    close_reasoning,
    penalize_harder,
    reseed,
    bypass_cache,
    fall_back,
)


def candidates(now: Situation, last: Retry, tried: Container[RetryStep]) -> Iterator[tuple[RetryStep, Retry]]:
    """Yields the retries worth making, best first. Each is for when the one before it cannot be made."""
    for step in (add_note,) if now.failure.follow_up else RETRY_ORDER:
        if last.fallback or step in tried or not (retry := step(now, last)):
            continue
        may_start_afresh = now.nothing_sent and retry.keep and step is not close_reasoning
        # The text before a loop leads back into it, unless something more than the seed changes.
        # The text before garble came from the same cache, and garble's onset is often found late.
        tainted = step in (reseed, bypass_cache, bypass_cache_of_history) or now.request.bare
        if not (may_start_afresh and tainted):
            yield step, retry
        if may_start_afresh:
            yield step, replace(retry, keep=Prefix())
