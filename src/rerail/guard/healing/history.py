"""Finds degenerate text in the earlier turns of a conversation, and takes it out."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

from rerail.guard.detection import HARMLESS_KINDS, Finding, Prompt, detect
from rerail.guard.healing.false_alarms import is_false_alarm
from rerail.guard.healing.policy import Policy
from rerail.guard.wire.events import Channel, Json
from rerail.guard.wire.request import text_of

_CONTEXT = 32_000  # characters of the prompt that an earlier reply is judged with
_REMEMBERED = 100_000
_SHINGLE = 24
_FIELDS: dict[str, Channel] = {
    **dict.fromkeys(("content", "text"), "content"),
    **dict.fromkeys(("thinking", "reasoning", "reasoning_content", "summary"), "reasoning"),
}

Spans = tuple[tuple[int, int], ...]
_verdicts: OrderedDict[bytes, Spans] = OrderedDict()  # every turn sends the earlier ones again


class _Reply(NamedTuple):
    """A text of the model's in a request, and where it stands."""

    holder: Json
    field: str
    channel: Channel
    prompt: str
    last_user_message: str


def is_degenerate(body: Json, policy: Policy) -> bool:
    return any(_bad_spans(reply, policy) for reply in _replies(body))


def cleaned(body: Json, policy: Policy) -> Json:
    """Returns a copy of a request without the confirmed bad spans of earlier replies, or itself if it has none.

    A verdict depends only on what came before the reply, so every turn gives the same prefix.
    """
    if not is_degenerate(body, policy):
        return body
    body = deepcopy(body)
    for reply in _replies(body):
        for start, end in reversed(_bad_spans(reply, policy)):
            text = reply.holder[reply.field]
            reply.holder[reply.field] = text[:start] + text[end:] or "…"  # some APIs refuse empty text
    return body


def _replies(body: Json) -> Iterator[_Reply]:
    """The turns of all APIs are alike enough for one walk. A final reply is a prefill, not history."""
    turns = body.get("messages") or body.get("input")
    prompt = asked = ""
    for turn in _parts(turns)[:-1]:
        if turn.get("role") == "assistant" or turn.get("type") == "reasoning":
            yield from _texts(turn, "reasoning" if turn.get("type") == "reasoning" else None, prompt, asked)
        else:
            said = [turn.get("content"), turn.get("output")]
            results = [part.get("content") for part in _parts(turn.get("content"))]
            prompt = f"{prompt}\n{text_of([said, results])}"[-_CONTEXT:]
            if turn.get("role") == "user":
                asked = text_of(turn.get("content"))[-_CONTEXT:] or asked


def _texts(holder: Json, channel: Channel | None, prompt: str, asked: str) -> Iterator[_Reply]:
    for field, usual_channel in _FIELDS.items():
        if isinstance(value := holder.get(field), str):
            yield _Reply(holder, field, channel or usual_channel, prompt, asked)
        for part in _parts(value):
            yield from _texts(part, channel, prompt, asked)


def _parts(content: Any) -> list[Json]:
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []


def _bad_spans(reply: _Reply, policy: Policy) -> Spans:
    text = reply.holder[reply.field]
    key = hashlib.sha1(
        f"{policy}{reply.channel}{len(reply.prompt)}{reply.prompt[-200:]}{text}".encode(errors="replace")
    ).digest()
    if (spans := _verdicts.get(key)) is None:
        spans = _verdicts[key] = tuple(_find_spans(text, reply, policy))
        if len(_verdicts) > _REMEMBERED:
            _verdicts.popitem(last=False)
    return tuple(span for span in spans if not is_false_alarm(policy.false_alarms, "", "loop", "", text[slice(*span)]))


def _find_spans(text: str, reply: _Reply, policy: Policy) -> Iterator[tuple[int, int]]:
    done = 0
    while finding := detect(
        text[done:],
        channel=reply.channel,
        prompt=Prompt(lambda: (reply.prompt, reply.last_user_message)),
        model=policy.checkpoint,
        markers=policy.markers,
        kinds=set(policy.kinds) - HARMLESS_KINDS,
        sensitivity=policy.sensitivity,
    ):
        start, done = done + finding.onset, done + _end_of(finding, text[done:])
        yield start, done


def _end_of(finding: Finding, text: str) -> int:
    """A model can find its way out of a loop: that ends with the last line that repeats a part of it."""
    if finding.kind != "loop":
        return len(text)
    starts = range(finding.onset, finding.at - _SHINGLE, _SHINGLE)
    last = max((text.rfind(text[start : start + _SHINGLE]) for start in starts), default=0)
    line_end = text.find("\n", max(last + _SHINGLE - 1, finding.at))
    return len(text) if line_end < 0 else line_end
