"""What to change for the next attempt. docs/healing.md has the measurements behind the order."""

import zlib
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace

from rerail.guard.healing.failure import Failure
from rerail.guard.healing.policy import Policy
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
    keep: Prefix = Prefix()
    change: str = ""  # what this one adds, for people
    max_tokens: int | None = None
    seed: int | None = None
    penalty: int = 0  # a level, which each engine spells in its own terms
    bypass_cache: bool = False
    require_call: bool = False
    templated: bool = False
    fallback: bool = False


@dataclass(frozen=True)
class Situation:
    ask: ClientRequest
    policy: Policy
    failure: Failure
    nothing_sent: bool


Rung = Callable[[Situation, Retry], Retry | None]


def use_chat_template(now: Situation, retry: Retry) -> Retry | None:
    """Continuing a bare prompt would keep the model's talk to itself."""
    if now.ask.bare and now.nothing_sent and now.ask.as_chat.body.get("logprobs") is None:
        return replace(retry, change="chat template", templated=True, keep=Prefix())
    return None


def bypass_cache(now: Situation, retry: Retry) -> Retry | None:
    if now.failure.kind == "garble" and not retry.bypass_cache:
        return replace(retry, change="prefix cache bypassed", bypass_cache=True)
    return None


def bypass_cache_of_history(now: Situation, retry: Retry) -> Retry | None:
    return bypass_cache(now, retry) if now.ask.has_history else None


def require_call(now: Situation, retry: Retry) -> Retry | None:
    return replace(retry, change="tool call required", require_call=True) if now.failure.kind == "leak" else None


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
    if (now.ask.greedy and not now.failure.harmless) or now.failure.kind == "long-reasoning":
        return None
    source = now.failure.excerpt if now.ask.seed is None else now.ask.seed
    return replace(retry, change="new seed", seed=zlib.crc32(ascii((source, retry.seed)).encode()) >> 1)


def fall_back(now: Situation, retry: Retry) -> Retry | None:
    if now.policy.has_fallback and now.failure.kind != "long-reasoning":
        return Retry(retry.keep, "fallback", fallback=True, templated=retry.templated)
    return None


LADDER: tuple[Rung, ...] = (
    use_chat_template,
    bypass_cache_of_history,
    require_call,
    penalize,
    close_reasoning,
    penalize_harder,
    reseed,
    bypass_cache,
    fall_back,
)


def options(now: Situation, last: Retry, tried: Container[Rung]) -> Iterator[tuple[Rung, Retry]]:
    """The retries worth making, best first. The next is for when the engine cannot make the one before."""
    for rung in LADDER:
        if last.fallback or rung in tried or not (retry := rung(now, last)):
            continue
        ways = [retry]
        if now.nothing_sent and retry.keep and rung is not close_reasoning:
            afresh = replace(retry, keep=Prefix())
            # The text before a loop leads back into it, unless something more than the seed changes.
            # The text before garble came from the same cache, and garble's onset is often found late.
            tainted = rung in (reseed, bypass_cache, bypass_cache_of_history)
            ways = [afresh] if tainted or now.ask.bare else [retry, afresh]
        for way in ways:
            yield rung, way
