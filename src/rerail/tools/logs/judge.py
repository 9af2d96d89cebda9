"""Judges one logged reply.

An onset counts characters of the channel's text. In a log of Claude Code or Codex it counts from the start of the block
on that line, and in a reply that SGLang shortened from the start of that part.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rerail.guard.detection import KINDS, Prompt, detect
from rerail.guard.detection.stray import first_fragment
from rerail.guard.masking import Excerpt
from rerail.tools.logs.reply import Failure, Passage, Reply
from rerail.tools.logs.symptoms import bad_ending
from rerail.tools.logs.values import estimated_tokens

_AROUND_FRAGMENT = 24  # characters


class Stray(NamedTuple):
    line: int
    kind: str
    excerpt: str


class Verdict(NamedTuple):
    failures: Sequence[Failure]  # the first of each channel
    stray: Stray | None  # only in a reply that did not fail


def judge(reply: Reply, sensitivity: str) -> Verdict:
    passages, whole_prompt = reply.passages or (), "\n".join(reply.context.prompt)
    prompt = Prompt(lambda: (whole_prompt, reply.context.last_user_message))
    kinds = [kind for kind in KINDS if kind != "leak" or not reply.unparsed]
    failures: dict[str, Failure] = {}
    for passage in passages:
        if passage.channel in failures:
            continue
        truncated = bool(reply.truncated) and passage is passages[-1]
        text, channel = passage.text, passage.channel
        found = detect(
            text,
            channel=channel,
            prompt=prompt,
            truncated=truncated,
            model=reply.model,
            kinds=kinds,
            sensitivity=sensitivity,
        )
        if found:
            onset, excerpt = found.onset, Excerpt(text, found.onset)
            wasted = 0 if found.kind == "leak" else _tokens_in(text[onset:], passages, reply.usage.completion)
            line, reason = _line_of(passage, onset), excerpt.mask_quotes(found.reason)
            failures[channel] = Failure(line, channel, found.kind, onset, reason, *excerpt.sides(), wasted)
    if not failures and (other := reply.reported or bad_ending(reply, prompt)):
        failures[other.channel] = other
    return Verdict(list(failures.values()), None if failures else _stray(passages, whole_prompt))


def _tokens_in(part: str, passages: Sequence[Passage], logged: int | None) -> int:
    """Its share of the logged count, if there is one."""
    whole = sum(estimated_tokens(passage.text) for passage in passages)
    return round(estimated_tokens(part) * (logged or whole) / whole)


def _stray(passages: Sequence[Passage], prompt: str) -> Stray | None:
    for passage in passages:
        if fragment := first_fragment(passage.text, prompt):
            kind, start = fragment
            excerpt = "".join(Excerpt(passage.text, start).sides(_AROUND_FRAGMENT, _AROUND_FRAGMENT))
            return Stray(_line_of(passage, start), kind, excerpt)
    return None


def _line_of(passage: Passage, index: int) -> int:
    return passage.line + (passage.text.count("\n", 0, index) if passage.verbatim else 0)
