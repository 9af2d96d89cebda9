"""A reply in, a verdict out."""

from collections.abc import Sequence
from os.path import commonprefix
from typing import NamedTuple

from rerail.guard.detection import detect
from rerail.guard.masking import masked
from rerail.tools.logs.fragments import first_fragment
from rerail.tools.logs.reply import Failure, Passage, Reply
from rerail.tools.logs.values import estimated_tokens

_MARGIN = 600  # a key that reaches into an excerpt is masked whole
_BEFORE_ONSET, _AFTER_ONSET, _AROUND_FRAGMENT = 120, 240, 24


class Stray(NamedTuple):
    line: int
    kind: str
    excerpt: str


class Verdict(NamedTuple):
    failures: Sequence[Failure]  # the first of each channel
    stray: Stray | None  # only in a reply that did not fail


def judge(reply: Reply, sensitivity: str) -> Verdict:
    passages, prompt = reply.passages or (), "\n".join(reply.context.prompt)
    failures: dict[str, Failure] = {}
    for passage in passages:
        if passage.channel in failures:
            continue
        truncated = bool(reply.truncated) and passage is passages[-1]
        text, channel = passage.text, passage.channel
        found = detect(
            text, channel=channel, prompt=prompt, truncated=truncated, model=reply.model, sensitivity=sensitivity
        )
        if found:
            onset = found.onset
            before, after = _around(text, onset, _BEFORE_ONSET, _AFTER_ONSET)
            wasted = 0 if found.kind == "leak" else _tokens_in(text[onset:], passages, reply.usage.completion)
            line = _line_of(passage, onset)
            failures[channel] = Failure(line, channel, found.kind, onset, masked(found.reason), before, after, wasted)
    return Verdict(list(failures.values()), None if failures else _stray(passages, prompt))


def _tokens_in(part: str, passages: Sequence[Passage], logged: int | None) -> int:
    """Its share of the logged count, if there is one."""
    whole = sum(estimated_tokens(passage.text) for passage in passages)
    return round(estimated_tokens(part) * (logged or whole) / whole)


def _stray(passages: Sequence[Passage], prompt: str) -> Stray | None:
    for passage in passages:
        if fragment := first_fragment(passage.text, prompt):
            kind, start = fragment
            excerpt = "".join(_around(passage.text, start, _AROUND_FRAGMENT, _AROUND_FRAGMENT))
            return Stray(_line_of(passage, start), kind, excerpt)
    return None


def _around(text: str, index: int, before: int, after: int) -> tuple[str, str]:
    left, right = text[max(0, index - _MARGIN) : index], text[index : index + _MARGIN]
    safe = masked(left + right)
    split = len(commonprefix([masked(left), safe]))  # noqa: RUF071 (these are not paths)
    return safe[:split][-before:], safe[split:][:after]


def _line_of(passage: Passage, index: int) -> int:
    return passage.line + (passage.text.count("\n", 0, index) if passage.verbatim else 0)
