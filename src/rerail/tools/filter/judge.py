"""What is wrong with one row of a data set."""

from typing import NamedTuple

from msgspec.structs import asdict

from rerail.guard.wire.events import Json
from rerail.tools.logs.formats import Formats
from rerail.tools.logs.formats.flat import Fields
from rerail.tools.logs.formats.preferences import REJECTED
from rerail.tools.logs.judge import judge
from rerail.tools.logs.layouts.json_lines import decoded
from rerail.tools.logs.reading import why_nothing
from rerail.tools.logs.source import GAPS, Source

FINDINGS = "rerail_findings"  # the field or column that a rejected row gains
UNREADABLE = "unreadable"


class Row(NamedTuple):
    line: int
    record: object  # a `JsonLine` or a dict; None for a blank line, a header, or a row with a problem
    problem: str = ""


class Verdict(NamedTuple):
    findings: list[Json]  # none if the row is kept
    is_row: bool = True  # and not a blank line or a header
    has_bad_example: bool = False  # a failure on the rejected side of a pair


def judge_rows(rows: list[Row], fields: Fields, sensitivity: str) -> list[Verdict]:
    return [_verdict_on(row, fields, sensitivity) for row in rows]


def _verdict_on(row: Row, fields: Fields, sensitivity: str) -> Verdict:
    if row.record is None:
        return _unreadable(row, row.problem) if row.problem else Verdict([], is_row=False)
    source = Source("")
    formats = Formats(source, fields)  # anew for each row, so that no row's verdict depends on another
    replies = [*formats.read(decoded([(row.line, row.record)], source)), *formats.close()]
    findings = [
        asdict(failure) | {"sample": reply.sample, "turn": reply.context.turn}
        for reply in replies
        if reply.passages is not None
        for failure in ([reply.recorded] if reply.recorded else judge(reply, sensitivity).failures)
    ]
    if harmful := [finding for finding in findings if finding["sample"] != REJECTED]:
        return Verdict(harmful)
    if source.gaps:
        return _unreadable(row, f"a reply is {GAPS[next(iter(source.gaps))]}")
    if formats.unknown_fields or not (source.replies or source.skips):
        return _unreadable(row, why_nothing(source, formats.unknown_fields))
    if source.skips:
        return _unreadable(row, source.skips[0][1])
    return Verdict([], has_bad_example=bool(findings))


def _unreadable(row: Row, reason: str) -> Verdict:
    return Verdict([{"line": row.line, "kind": UNREADABLE, "reason": reason}])
