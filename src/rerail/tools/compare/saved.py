"""Runs on disk: in the user's file for good, or in the cache until they are finished."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import Struct

from rerail.tools.compare.arms import Arm
from rerail.tools.compare.result import Result
from rerail.tools.compare.workload import Settings
from rerail.tools.errors import ToolError
from rerail.tools.trials.journal import Journal, digest, in_cache

_KIND, _VERSION = "comparison", 1


class Header(Struct):
    arms: list[Arm]
    settings: Settings


@dataclass(frozen=True)
class Measured:
    arm: Arm
    settings: Settings
    results: dict[int, Result]  # by sample
    file: Path | None = None  # that it was read from

    @cached_property
    def replies(self) -> list[Result]:
        return [result for _, result in sorted(self.results.items()) if not result.error]

    def context_of(self, reply: Result) -> int:
        """The prompt's length. Many servers count nothing for a cut reply, so an estimate is scaled to their counts."""
        return reply.prompt_tokens or round(reply.prompt_estimate * self._estimate_correction)

    @cached_property
    def _estimate_correction(self) -> float:
        told = [reply for reply in self.replies if reply.prompt_tokens and reply.prompt_estimate]
        return sum(r.prompt_tokens for r in told) / sum(r.prompt_estimate for r in told) if told else 1

    @property
    def errors(self) -> list[Result]:
        return [result for result in self.results.values() if result.error]

    @property
    def tokens(self) -> int:
        return sum(result.tokens for result in self.results.values())

    @property
    def wasted_tokens(self) -> int:
        return sum(result.wasted_tokens for result in self.results.values())


def measured(header: Header, rows: list[Result], file: Path | None = None) -> list[Measured]:
    """Sorts a journal's rows into its arms. A request that was sent again counts by its last result."""
    return [
        Measured(arm, header.settings, {row.index: row for row in rows if row.arm == number}, file)
        for number, arm in enumerate(header.arms)
    ]


def load(path: Path) -> list[Measured]:
    journal = Journal(path, _KIND, _VERSION, Result)
    try:
        header = msgspec.convert(journal.header, Header)
    except msgspec.ValidationError as error:
        raise ToolError(f"{path} is not a file from --save, or is damaged ({error}).") from None
    if len(header.arms) == 1 and header.arms[0].name in header.arms[0].url:  # another build may be at that address now
        header.arms = [msgspec.structs.replace(header.arms[0], name=path.name)]
    return measured(header, journal.rows, path)


@contextmanager
def journal_of(header: Header, save: Path | None, *, fresh: bool) -> Iterator[Journal[Result]]:
    """Opens the journal of a run, where the same command finds it again. One in the cache goes when the run ends."""
    path = save or in_cache(f"unfinished-comparisons/{digest(header)}")
    if fresh and (not save or Journal(path, _KIND, _VERSION, Result).header):  # never some other file
        path.unlink(missing_ok=True)
    journal = Journal(path, _KIND, _VERSION, Result)
    journal.resume(msgspec.to_builtins(header))
    try:
        yield journal
    finally:
        finished = all(len(arm.results) == header.settings.samples for arm in measured(header, journal.rows))
        if not save and (finished or all(row.error for row in journal.rows)):
            path.unlink(missing_ok=True)
