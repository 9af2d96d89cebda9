"""The retry steps, and their order. docs/healing.md has the measurements behind it."""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from rerail.guard.healing.failure import Failure
from rerail.guard.healing.policy import Policy
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import ClientRequest

_SHORT_PROMPT = 400  # characters; a longer one has names and facts that the reply may need
_SECOND_THOUGHT = 1024  # tokens of reasoning, for an engine that can only close it by a budget
_GO_ON = 'Your last message was cut off. Write the rest of it, and nothing else. Begin with its last words: "{}"'


@dataclass(frozen=True)
class Prefix:
    """The start of a reply, for an attempt to continue. An empty one starts afresh."""

    reasoning: str = ""
    content: str = ""
    thinking: bool = False  # it ends inside the reasoning

    def __bool__(self) -> bool:
        return bool(self.reasoning or self.content)

    @property
    def open_text(self) -> str:
        """The text that a retry adds to."""
        return self.reasoning if self.thinking else self.content

    def with_open_text(self, text: str) -> "Prefix":
        return replace(self, reasoning=text) if self.thinking else replace(self, content=text)


@dataclass(frozen=True)
class Retry:
    """A retry in neutral terms. An engine's adapter turns it into a request."""

    keep: Prefix = Prefix()
    change: str = ""  # what this one adds, for people
    max_tokens: int | None = None
    seed: int | None = None
    penalty: int = 0  # a level, for which each engine has its own fields
    penalty_reach: int | None = None  # the tokens that it may look back, if it must spare the prompt
    detour: bool = False  # one token is changed if the model would enter the loop again
    bypass_cache: bool = False
    templated: bool = False
    fallback: bool = False
    follow_up: tuple[Json, ...] = ()  # chat messages for the end of the prompt
    new_turn: bool = False  # the kept text is no prefill, but stands in those messages
    reasoning_budget: int | None = None


@dataclass(frozen=True)
class Situation:
    request: ClientRequest
    policy: Policy
    failure: Failure
    sent: Prefix  # what the client has
    exact: bool  # the text is a call, code, figures or a copy, which a penalty would spoil
    rest_of_sentence: str  # from the cut on
    first_copy: int  # where a loop's first copy begins

    @property
    def is_prose_loop(self) -> bool:
        """A penalty for reasoning would last into the answer, of which nothing is known yet."""
        return self.failure.kind == "loop" and self.failure.channel == "content" and not self.exact


RetryStep = Callable[[Situation, Retry], Retry | None]
"""Adds one change to the retry before, or returns None where that cannot help."""


def add_note(now: Situation, retry: Retry) -> Retry | None:
    """Tells the model what is wrong with its calls. It is the only step for such a failure."""
    return None if now.request.prefilled else Retry(change="note to the model", follow_up=now.failure.follow_up)


def use_chat_template(now: Situation, retry: Retry) -> Retry | None:
    """Resends a bare prompt as chat. Without a template, the model continues the prompt instead of answering it."""
    if now.request.bare and not now.sent and now.request.settings.get("logprobs") is None:
        return replace(retry, change="chat template", templated=True, keep=Prefix())
    return None


def bypass_cache(now: Situation, retry: Retry) -> Retry | None:
    if now.failure.kind == "garble" and not retry.bypass_cache:
        return replace(retry, change="prefix cache bypassed", bypass_cache=True)
    return None


def bypass_cache_of_history(now: Situation, retry: Retry) -> Retry | None:
    return bypass_cache(now, retry) if now.request.has_history else None


def rewind(now: Situation, retry: Retry) -> Retry | None:
    """Goes back to the loop's first token, as far as that has not gone out: the first copy may be wrong too.

    It is tried even when greedy: an engine's numbers vary with its batch, and nothing else is as harmless.
    """
    if now.failure.kind != "loop" or now.failure.channel == "reasoning" or not now.exact:
        return None
    text = retry.keep.content
    if now.failure.channel == "content":
        word_ends = [0, *(word.end() for word in re.finditer(r"\S+", text)), len(text)]
        before_loop = max(end for end in word_ends if end <= now.first_copy)
        text = text[: min(end for end in word_ends if end >= max(before_loop, len(now.sent.content)))]
    return replace(retry, change="rewound", keep=replace(retry.keep, content=text), seed=_new_seed(now, retry))


def penalize(now: Situation, retry: Retry) -> Retry | None:
    if now.is_prose_loop and not now.policy.keep_sampling and not retry.penalty:
        has_material = len(now.request.prompt) > _SHORT_PROMPT or now.request.has_history
        reach = 8 + len(retry.keep.content) // 5 if has_material else None
        return replace(retry, change="repetition penalty", penalty=1, penalty_reach=reach)
    return None


def penalize_harder(now: Situation, retry: Retry) -> Retry | None:
    if now.is_prose_loop and retry.penalty == 1:
        return replace(retry, change="stronger repetition penalty", penalty=2)
    return None


def change_one_token(now: Situation, retry: Retry) -> Retry | None:
    can_prefill = now.failure.channel != "tool_args" and retry.keep.open_text
    if now.failure.kind == "loop" and can_prefill and not retry.penalty and not now.policy.keep_sampling:
        return replace(retry, change="one token changed", detour=True)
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
    return replace(retry, change="new seed", seed=_new_seed(now, retry))


def fall_back(now: Situation, retry: Retry) -> Retry | None:
    if now.policy.has_fallback and now.failure.kind != "long-reasoning":
        return Retry(retry.keep, "fallback", fallback=True, templated=retry.templated)
    return None


RETRY_ORDER: tuple[RetryStep, ...] = (
    use_chat_template,
    bypass_cache_of_history,
    rewind,
    penalize,
    change_one_token,
    close_reasoning,
    penalize_harder,
    reseed,
    bypass_cache,
    fall_back,
)
_TIMES: dict[RetryStep, int] = {change_one_token: 3}  # the others are tried once


def candidates(now: Situation, last: Retry, tried: Counter[RetryStep]) -> Iterator[tuple[RetryStep, Retry]]:
    """Yields the retries worth making, best first. Each is for when the one before it cannot be made."""
    for step in (add_note,) if now.failure.follow_up else RETRY_ORDER:
        times = tried[step]
        if last.fallback or times >= _TIMES.get(step, 1) or not (retry := step(now, last)):
            continue
        may_start_afresh = not now.sent and retry.keep and step is not close_reasoning and not retry.detour
        # The text before a loop leads back into it, unless something more than the seed changes.
        # The text before garble came from the same cache, and garble's onset is often found late.
        tainted = step in (reseed, bypass_cache, bypass_cache_of_history) or now.request.bare
        if not (may_start_afresh and tainted):
            yield step, retry
        if may_start_afresh:
            yield step, replace(retry, keep=Prefix())
        elif retry.keep and tried[step] == times and not (retry.detour or now.request.raw or now.request.prefilled):
            retry = replace(retry, keep=last.keep) if step is rewind else retry  # a join is hardest in mid-sentence
            yield step, _in_a_new_turn(now, retry, closes_reasoning=step is close_reasoning)


def _in_a_new_turn(now: Situation, retry: Retry, *, closes_reasoning: bool) -> Retry:
    """For an engine that cannot continue a message. The model thinks anew, but the client keeps the first reasoning."""
    keep, follow_up = replace(retry.keep, thinking=False), retry.follow_up
    if keep.content.strip():
        if now.is_prose_loop:  # a new turn joins best at the end of a sentence
            keep = replace(keep, content=keep.content + now.rest_of_sentence)
        go_on = _GO_ON.format(keep.content[-60:].split(maxsplit=1)[-1])
        follow_up = ({"role": "assistant", "content": keep.content}, {"role": "user", "content": go_on})
    budget = min(_SECOND_THOUGHT, 1 + len(keep.reasoning) // 4) if closes_reasoning and not keep.content else None
    return replace(retry, keep=keep, follow_up=follow_up, new_turn=True, reasoning_budget=budget)


def _new_seed(now: Situation, retry: Retry) -> int:
    source = now.failure.excerpt if now.request.seed is None else now.request.seed
    return zlib.crc32(ascii((source, retry.seed)).encode()) >> 1
