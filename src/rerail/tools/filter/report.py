"""A finished filter as a report."""

from collections.abc import Iterator
from pathlib import Path

from rerail.report import Block, Excerpt, Rate, Report, Sentence, Table, counted, rate_table, sections
from rerail.tools.filter.run import Totals
from rerail.tools.status import NOTHING_FOUND


def report_of(totals: Totals, keep: Path, reject: Path | None) -> Report:
    details = {"Failures": _failures(totals), "Not judged": _unreadable(totals)}
    data = {
        "rows": totals.rows,
        "kept": totals.kept,
        "failed": totals.failed,
        "unreadable": totals.unreadable,
        "kept_with_failed_rejected_side": totals.bad_examples,
        "kinds": dict(totals.kinds),
        "first_failed": totals.first_failed,
        "first_unreadable": totals.first_unreadable,
    }
    return Report("rerail filter", [*_summary(totals, keep, reject), *sections(details)], data)


def _summary(totals: Totals, keep: Path, reject: Path | None) -> Iterator[Block]:
    conclusion, rows = totals.conclusion, counted(totals.rows, "row")
    result = f"{totals.failed:,} of {rows} failed" if totals.failed else f"No failure was seen in {rows}"
    if totals.bad_examples:
        result += ", not counting the rejected sides of preference pairs"
    yield Sentence(conclusion.headline(result), "good" if conclusion.status == NOTHING_FOUND else "bad")
    yield Sentence(f"Kept {counted(totals.kept, 'row')} in {keep}.")
    if left_out := totals.rows - totals.kept:
        where = f"wrote them to {reject}" if reject else "did not write them. To save them, add --reject FILE"
        yield Sentence(f"Left out {counted(left_out, 'row')}, and {where}.")
    if totals.bad_examples:
        pairs = counted(totals.bad_examples, "preference pair")
        yield Sentence(
            f"The kept rows include {pairs} whose rejected side failed. Such a pair is kept because it teaches a model "
            "to avoid that failure."
        )


def _failures(totals: Totals) -> Iterator[Block]:
    if not totals.failed:
        return
    judged = totals.kept + totals.failed
    yield rate_table("Kind", {kind: Rate(count, judged) for kind, count in totals.kinds.most_common()})
    for finding in totals.first_failed:
        title = "{name}:{line}: {kind} in {channel}".format(name=totals.source.name, **finding)
        yield Excerpt(title, finding["reason"], finding["before"], finding["after"])
    if totals.failed > len(totals.first_failed):
        yield Sentence(f"These are the first {len(totals.first_failed)}.", "note")


def _unreadable(totals: Totals) -> Iterator[Block]:
    if rows := [[f"{totals.source.name}:{row['line']}", row["reason"]] for row in totals.first_unreadable]:
        yield Table(["Where", "Why"], rows)
    if totals.unreadable > len(rows):
        yield Sentence(f"These are the first {len(rows)}.", "note")
