"""A scan from end to end."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from rerail.tools.logs.formats.flat import Fields
from rerail.tools.logs.judge import Verdict, judge
from rerail.tools.logs.layouts.json_lines import JsonLine
from rerail.tools.logs.reading import Logs, replies_in
from rerail.tools.logs.reply import Reply
from rerail.tools.logs.source import Source
from rerail.tools.scan.tally import Tally
from rerail.tools.scan.workers import on_cores, on_ray

_BATCH = 500_000  # characters: some tenths of a second of work at most
_OVERHEAD = 500  # of a reply, in characters


class Batch(NamedTuple):
    replies: list[Reply]
    lines: list[JsonLine]


class Judged(NamedTuple):
    verdicts: list[tuple[Reply, Verdict]]  # the replies are without their text
    accounts: list[Source]  # of the lines


def scan(logs: Logs, *, sensitivity: str = "normal", workers: int | None = None, ray: str | None = None) -> Tally:
    work, batches = partial(_work, fields=logs.fields, sensitivity=sensitivity), _batches(logs)
    tally = Tally()
    for verdicts, accounts in on_ray(work, batches, workers, ray) if ray else on_cores(work, batches, workers):
        for reply, verdict in verdicts:
            tally.add(reply, verdict)
        for account in accounts:
            logs.sources[account.name].absorb(account)
    tally.sources = list(logs.sources.values())
    return tally


def _batches(logs: Logs) -> Iterator[Batch]:
    batch, size = Batch([], []), 0
    for item in logs.read(delegating=True):
        if isinstance(item, JsonLine):
            batch.lines.append(item)
            size += len(item.text) + _OVERHEAD
        elif item.passages is not None:
            context = item.context
            batch.replies.append(replace(item, context=replace(context, messages=(), tools=())))
            size += sum(len(passage.text) for passage in item.passages) + _OVERHEAD
            size += 4 * context.new_tokens + len(context.prompt)  # shared text travels once a batch
        if size >= _BATCH:
            yield batch
            batch, size = Batch([], []), 0
    if size:
        yield batch


def _work(batch: Batch, fields: Fields, sensitivity: str) -> Judged:
    replies, accounts = list(batch.replies), []
    for name, lines in groupby(batch.lines, key=lambda line: line.source):
        accounts.append(Source(name))
        replies += replies_in(lines, accounts[-1], fields)
    verdicts = [(_without_text(reply), judge(reply, sensitivity)) for reply in replies if reply.passages is not None]
    return Judged(verdicts, accounts)


def _without_text(reply: Reply) -> Reply:
    return replace(reply, passages=(), context=replace(reply.context, messages=(), tools=(), prompt=()))
