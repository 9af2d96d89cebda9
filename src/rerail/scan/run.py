"""A scan from end to end."""

from collections.abc import Iterator
from functools import partial

import msgspec

from rerail.scan.judge import Case, judge_all
from rerail.scan.reading import Logs
from rerail.scan.reply import Reply
from rerail.scan.tally import Tally
from rerail.scan.workers import on_cores, on_ray

# A batch is about a tenth of a second of work. A prompt takes room, but next to no time.
_BATCH, _PROMPT_TOKENS_A_CHARACTER, _OVERHEAD = 150_000, 2, 200


def scan(logs: Logs, *, sensitivity: str = "normal", workers: int | None = None, ray: str | None = None) -> Tally:
    work, batches = partial(judge_all, sensitivity=sensitivity), _batches(logs)
    tally = Tally(logs.sources)
    for replies, verdicts in on_ray(work, batches, workers, ray) if ray else on_cores(work, batches, workers):
        for reply, verdict in zip(replies, verdicts, strict=True):
            tally.add(reply, verdict)
    return tally


def _batches(logs: Logs) -> Iterator[tuple[list[Reply], list[Case]]]:
    replies: list[Reply] = []
    cases: list[Case] = []
    size = 0
    for reply in logs:
        if reply.passages is None:
            continue
        context = reply.context
        cases.append(Case(reply.passages, context.prompt, reply.model, bool(reply.truncated), reply.usage.completion))
        slim = msgspec.structs.replace(context, messages=(), tools=(), prompt=())
        replies.append(msgspec.structs.replace(reply, passages=(), context=slim))
        size += sum(len(passage.text) for passage in reply.passages) + _OVERHEAD
        size += context.new_tokens // _PROMPT_TOKENS_A_CHARACTER + len(context.prompt)
        if size >= _BATCH:
            yield replies, cases
            replies, cases, size = [], [], 0
    if cases:
        yield replies, cases
