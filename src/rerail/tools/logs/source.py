"""What was read of each file, what was not and why, and the part of a report that says so."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from rerail.guard.wire.events import Json
from rerail.report import Block, Sentence, Table, counted, printable
from rerail.tools.errors import ToolError
from rerail.tools.logs.drafts import Stretch

NOT_UTF8, TOO_DEEP, NO_REPLY = "not UTF-8", "nested too deeply", "no reply in the record"
FILE_NOT_UTF8 = "It is not UTF-8 text. Save it as UTF-8, or convert it with iconv -t UTF-8."
_LOCATED, _SHOWN = 100, 20  # skipped lines of one file; files or lines in a report
GAPS = {
    "missing": "missing from the log",
    "redacted": "redacted",
    "shortened": "shortened in the log",
    "unfinished": "broken off",
}


class Unreadable(Exception):
    """One file cannot be read, or no further. The message follows its name."""


@dataclass
class Source:
    name: str
    formats: list[str] = field(default_factory=list)
    replies: int = 0
    unanswered: int = 0  # requests with no reply, or with an error for one
    gaps: Counter[str] = field(default_factory=Counter)  # replies, by what the log lacks of them
    skipped: int = 0
    skips: list[tuple[int, str]] = field(default_factory=list)
    problem: str = ""  # why the file, or its rest, gave nothing
    harmless: bool = False  # that problem hides no reply: the file is no log, or was read whole and has none
    draft_readings: int = 0
    stretches: list[Stretch] = field(default_factory=list)

    @property
    def format(self) -> str:
        return ", ".join(self.formats)

    def absorb(self, part: "Source") -> None:
        """Adds the counts of lines that a worker read."""
        self.formats += [format for format in part.formats if format not in self.formats]
        self.replies += part.replies
        self.unanswered += part.unanswered
        self.gaps += part.gaps
        self.skipped += part.skipped
        self.skips = sorted(self.skips + part.skips)[:_LOCATED]

    def skip(self, line: int, reason: str) -> None:
        self.skipped += 1
        if len(self.skips) < _LOCATED:
            self.skips.append((line, reason))

    def as_json(self) -> Json:
        return {
            "source": self.name,
            "format": self.format or None,
            "replies": self.replies,
            "unanswered": self.unanswered,
            "gaps": dict(self.gaps),
            "skipped": self.skipped,
            "skipped_lines": [{"line": line, "reason": reason} for line, reason in self.skips],
            "problem": self.problem or None,
        }


def nothing_read(what: str, sources: Sequence[Source], otherwise: str) -> ToolError:
    """`otherwise` is the reason for a file that was read well but did not have what was wanted."""
    reasons = [printable(f"{source.name}: {source.problem or otherwise}") for source in sources[:_SHOWN]]
    if len(sources) > _SHOWN:
        reasons.append(f"and {counted(len(sources) - _SHOWN, 'more file')}")
    return ToolError("\n  ".join([f"No {what} could be read.", *(reasons or ["There are no files there."])]))


def doubts_about(sources: Sequence[Source], gaps: Iterable[str] = ("redacted",)) -> list[str]:
    """Counts what could not be read, and the replies with these `gaps`, in clauses for a `Conclusion`."""
    files = sum(bool(source.problem) and not source.harmless for source in sources)
    lines = sum(source.skipped for source in sources)
    counts = {"file": files, "line": lines}
    doubts = [f"{counted(count, noun)} could not be read" for noun, count in counts.items() if count]
    for gap in gaps:
        if replies := sum(source.gaps[gap] for source in sources):
            doubts.append(f"{counted(replies, 'reply was', 'replies were')} {GAPS[gap]}")
    return doubts


def omissions(sources: Sequence[Source]) -> Iterator[Block]:
    """Lists the files and the lines that could not be read."""
    unread = [source for source in sources if source.problem]
    for source in unread[:_SHOWN]:
        yield Sentence(f"{source.name}: {source.problem}")
    if len(unread) > _SHOWN:
        yield Sentence(f"{counted(len(unread) - _SHOWN, 'more file')} could not be read; --format json names them.")
    if skipped := sum(source.skipped for source in sources):
        rows = [[f"{source.name}:{line}", reason] for source in sources for line, reason in source.skips]
        which = f". These are the first {_SHOWN}" if skipped > _SHOWN else ""
        yield Sentence(f"Skipped {counted(skipped, 'line')}{which}.")
        yield Table(["Where", "Why"], rows[:_SHOWN])
