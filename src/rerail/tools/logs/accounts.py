"""The part of a report that says what was read, and what was not."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rerail.guard.wire.events import Json
from rerail.report import Block, Sentence, Table, counted, printable
from rerail.tools.errors import ToolError
from rerail.tools.logs.source import Source

_SHOWN = 20


def nothing_read(what: str, sources: Sequence[Source], otherwise: str) -> ToolError:
    """`otherwise` is the reason for a file that was read well but did not have what was wanted."""
    reasons = [printable(f"{source.name}: {source.problem or otherwise}") for source in sources[:_SHOWN]]
    if len(sources) > _SHOWN:
        reasons.append(f"and {counted(len(sources) - _SHOWN, 'more file')}")
    return ToolError("\n  ".join([f"No {what} could be read.", *(reasons or ["There are no files there."])]))


def formats_read(sources: Sequence[Source]) -> str:
    formats = Counter(source.format for source in sources if source.format)
    return f"{counted(formats.total(), 'file')} ({'; '.join(name for name, _ in formats.most_common())})"


def omissions(sources: Sequence[Source]) -> Iterator[Block]:
    unread = [source for source in sources if source.problem]
    for source in unread[:_SHOWN]:
        yield Sentence(f"{source.name}: {source.problem}")
    if len(unread) > _SHOWN:
        yield Sentence(f"{counted(len(unread) - _SHOWN, 'more file')} could not be read; --format json names them.")
    if skipped := sum(source.skipped for source in sources):
        rows = [[f"{source.name}:{line}", reason] for source in sources for line, reason in source.skips]
        yield Sentence(
            f"Skipped {counted(skipped, 'line')}" + (f", first these {_SHOWN}." if skipped > _SHOWN else ".")
        )
        yield Table(["Where", "Why"], rows[:_SHOWN])


def as_json(source: Source) -> Json:
    return {
        "source": source.name,
        "format": source.format or None,
        "replies": source.replies,
        "unanswered": source.unanswered,
        "skipped": source.skipped,
        "skipped_lines": [{"line": line, "reason": reason} for line, reason in source.skips],
        "problem": source.problem or None,
    }
