"""Runs on disk: in the user's file for good, or in the cache until they are finished."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import Struct

from rerail.report import printable
from rerail.tools.compare.arms import Arm
from rerail.tools.compare.result import Result
from rerail.tools.compare.workload import Settings
from rerail.tools.errors import ToolError
from rerail.tools.trials.journal import Journal, digest, in_cache, locked

_KIND, _VERSION = "comparison", 1
_LASTING_ERRORS = ("status 400", "status 413", "status 422", "the request")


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


def _header_of(journal: Journal[Result]) -> Header:
    try:
        return msgspec.convert(journal.header, Header)
    except msgspec.ValidationError as error:
        raise ToolError(f"{journal.path} is not a file from --save, or is damaged ({error}).") from None


def load(path: Path) -> list[Measured]:
    journal = Journal(path, _KIND, _VERSION, Result)
    header = _header_of(journal)
    if len(header.arms) == 1 and header.arms[0].name in header.arms[0].url:  # another build may be at that address now
        header.arms = [msgspec.structs.replace(header.arms[0], name=path.name)]
    return measured(header, journal.rows, path)


@contextmanager
def journal_of(header: Header, save: Path | None, *, fresh: bool) -> Iterator[Journal[Result]]:
    """Opens the journal of a run, where the same command finds it again. One in the cache goes when the run ends."""
    of_any_checkpoint = Header([msgspec.structs.replace(arm, checkpoint="") for arm in header.arms], header.settings)
    path = save or in_cache(f"unfinished-comparisons/{digest(of_any_checkpoint)}")
    with locked(path):
        if fresh and (not save or Journal(path, _KIND, _VERSION, Result).header):  # never some other file
            path.unlink(missing_ok=True)
        journal = Journal(path, _KIND, _VERSION, Result)
        if obstacle := _why_not_to_resume(journal, header):
            if save:
                raise ToolError(f"{save} {obstacle}. Save to another file, or replace it with --fresh.")
            path.unlink()
            journal = Journal(path, _KIND, _VERSION, Result)
        names_no_checkpoint = journal.header and not any(arm.checkpoint for arm in _header_of(journal).arms)
        journal.resume(msgspec.to_builtins(of_any_checkpoint if names_no_checkpoint else header))
        try:
            yield journal
        finally:
            if not save and (_is_finished(header, journal.rows) or all(row.error for row in journal.rows)):
                path.unlink(missing_ok=True)


def _why_not_to_resume(journal: Journal[Result], header: Header) -> str:
    if journal.header is None:
        return ""
    old = _header_of(journal)
    for then, now in zip(old.arms, header.arms, strict=False):
        if then.checkpoint and then.checkpoint != now.checkpoint:
            return f"holds replies of {printable(then.checkpoint)}, but the server now has {printable(now.checkpoint)}"
    if _is_finished(old, journal.rows):
        return "holds a finished run, which may be of another build. To see its report, give it as the only arm"
    return ""


def _is_finished(header: Header, rows: list[Result]) -> bool:
    """Whether every sample has a reply, or a refusal that sending it again would only repeat."""
    settled = {(row.arm, row.index) for row in rows if not row.error or row.error.startswith(_LASTING_ERRORS)}
    return len(settled) == len(header.arms) * header.settings.samples
