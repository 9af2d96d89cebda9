"""A scan from end to end."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, groupby

from msgspec.structs import replace

from rerail.tools.logs.formats import Formats
from rerail.tools.logs.formats.flat import Fields
from rerail.tools.logs.judge import Verdict, judge
from rerail.tools.logs.layouts.json_lines import JsonLine, decoded
from rerail.tools.logs.reading import Logs
from rerail.tools.logs.reply import Reply
from rerail.tools.logs.source import Source
from rerail.tools.scan.tally import Tally
from rerail.tools.workers import BATCH, REPLY_OVERHEAD, judged

Batch = list[Reply | tuple[int, JsonLine]]  # replies, and lines that a worker can read into replies


def scan(logs: Logs, *, sensitivity: str = "normal", workers: int | None = None, ray: str | None = None) -> Tally:
    work, batches = partial(_judge_batch, fields=logs.fields, sensitivity=sensitivity), _batches(logs)
    tally = Tally()
    for verdicts, parts in judged(work, batches, workers, ray):
        for reply, verdict in verdicts:
            tally.add(reply, verdict)
        for part in parts:
            logs.sources[part.name].absorb(part)
    tally.sources = list(logs.sources.values())
    return tally


def _batches(logs: Logs) -> Iterator[Batch]:
    batch, size = Batch(), 0
    for item in logs.read(delegating=True):
        if not isinstance(item, Reply):
            batch.append(item)
            size += len(item[1].text) + REPLY_OVERHEAD
        elif item.passages is not None:
            context = item.context
            batch.append(replace(item, context=replace(context, messages=(), tools=())))
            size += sum(len(passage.text) for passage in item.passages) + REPLY_OVERHEAD
            size += 4 * context.new_tokens + len(context.prompt)  # shared text travels once a batch
        if size >= BATCH:
            yield batch
            batch, size = Batch(), 0
    if batch:
        yield batch


def _judge_batch(batch: Batch, fields: Fields, sensitivity: str) -> tuple[list[tuple[Reply, Verdict]], list[Source]]:
    """Gives each reply, without its text, beside its verdict, and the counts of the lines that were read here."""
    replies, parts = [item for item in batch if isinstance(item, Reply)], list[Source]()
    for name, lines in groupby((item for item in batch if not isinstance(item, Reply)), lambda item: item[1].source):
        parts.append(source := Source(name))
        formats = Formats(source, fields)
        replies += chain(formats.read(decoded(lines, source)), formats.close())
    verdicts = [(_without_text(reply), judge(reply, sensitivity)) for reply in replies if reply.passages is not None]
    return verdicts, parts


def _without_text(reply: Reply) -> Reply:
    return replace(
        reply, passages=(), context=replace(reply.context, messages=(), tools=(), prompt=(), last_user_message="")
    )
