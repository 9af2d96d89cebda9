"""The account of one file: what was read, and what was not and why."""

from dataclasses import dataclass, field

from rerail.tools.logs.drafts import Stretch

NOT_UTF8 = "not UTF-8"
_LOCATED = 100  # skipped lines of one file


@dataclass
class Source:
    name: str
    formats: list[str] = field(default_factory=list)
    replies: int = 0
    unanswered: int = 0  # requests with no reply, or with an error for one
    skipped: int = 0
    skips: list[tuple[int, str]] = field(default_factory=list)
    problem: str = ""  # why the file, or its rest, gave nothing
    draft_readings: int = 0
    stretches: list[Stretch] = field(default_factory=list)

    @property
    def format(self) -> str:
        return ", ".join(self.formats)

    def absorb(self, part: "Source") -> None:
        """Adds the account of lines that a worker read."""
        self.formats += [format for format in part.formats if format not in self.formats]
        self.replies += part.replies
        self.unanswered += part.unanswered
        self.skipped += part.skipped
        self.skips = sorted(self.skips + part.skips)[:_LOCATED]

    def skip(self, line: int, reason: str) -> None:
        self.skipped += 1
        if len(self.skips) < _LOCATED:
            self.skips.append((line, reason))
