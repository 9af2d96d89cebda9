"""A finished scan as a report."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict

import msgspec

from rerail.guard.wire.events import Json
from rerail.report import Block, Excerpt, Rate, Report, Sentence, Table, counted, percent, rate_table, sections
from rerail.tools.logs.source import nothing_read, omissions
from rerail.tools.scan.facets import FILE, LENGTH
from rerail.tools.scan.outliers import outliers
from rerail.tools.scan.tally import Finding, Tally

_SHOWN_FINDINGS, _SHOWN_ROWS, _SHOWN_STRAYS = 100, 40, 10
_NO_REPLY = "It has requests, scores, errors or redacted text, but no reply."


def report_of(tally: Tally) -> Report:
    """Raises `ToolError` if no reply was read, rather than report no failures."""
    if not tally.replies and not tally.conclusion.found:
        raise nothing_read("reply", tally.sources, _NO_REPLY)
    for source in tally.sources:
        if not (source.replies or source.draft_readings or source.problem):
            source.problem, source.harmless = _NO_REPLY, True  # its gaps are counted
    place = {source.name: at for at, source in enumerate(tally.sources)}
    tally.findings.sort(key=lambda finding: (place[finding.source], finding.line))
    sentences = outliers(tally.by_facet, tally.overall.failures)
    details = {
        "Failures": _failures(tally.findings),
        "Rates": _rates(tally),
        "Stray fragments": _strays(tally),
        "Draft acceptance": _drafts(tally),
        "Not read": omissions(tally.sources),
    }
    return Report("rerail scan", [*_summary(tally, sentences), *sections(details)], _data(tally, sentences))


def _summary(tally: Tally, sentences: list[str]) -> Iterator[Block]:
    rate, limit = tally.overall, tally.token_limit
    replies = counted(rate.replies, "reply", "replies")
    ended = counted(limit.replies, "reply", "replies")
    conclusion = tally.conclusion
    if rate.failures:
        yield Sentence(conclusion.headline(f"{rate.failures:,} of {replies} failed: {rate}"), "bad")
    elif conclusion.doubts:
        yield Sentence(conclusion.headline(f"No failure was seen in {replies}"), "bad")
    elif rate.replies:
        yield Sentence(f"No failure in {replies}: the rate is under {percent(rate.high)}, at 95% confidence.", "good")
    if tally.incidents:
        yield Sentence(f"The guard recorded {counted(tally.incidents, 'incident')}.", "bad")
        yield Sentence("A file of incidents has no healthy replies, so it gives no rate.")
    if stretches := sum(len(source.stretches) for source in tally.sources):
        yield Sentence(f"Draft acceptance looks like a loop in {counted(stretches, 'interval')}.", "bad")
    yield from map(Sentence, sentences)
    if limit.failures:
        yield Sentence(
            f"{limit.failures:,} of {ended} with a known ending hit the token limit: {limit}. "
            f"Of those, {tally.failed_at_token_limit:,} failed."
        )
    elif limit.replies:
        yield Sentence(f"Of {ended} with a known ending, none hit the token limit.")
    if tally.wasted_tokens:
        yield Sentence(f"About {counted(tally.wasted_tokens, 'token')} went to waste after the text had gone bad.")
    if times := sorted(f"{finding.time:%Y-%m-%d %H:%M}" for finding in tally.findings if finding.time):
        span = f"The first failure was at {times[0]} and the last at {times[-1]}" if times[0] != times[-1] else ""
        yield Sentence(f"{span or 'It happened at ' + times[0]} UTC.")
    formats = Counter(source.format for source in tally.sources if source.format)
    names = "; ".join(name for name, _ in formats.most_common())
    yield Sentence(f"Read {counted(formats.total(), 'file')} ({names}).", "note")
    if tally.odd_time:
        yield Sentence(f"Times such as {tally.odd_time} are left out. Write them as 2026-03-14 10:00.", "note")
    if unanswered := sum(source.unanswered for source in tally.sources):
        yield Sentence(f"Left out {counted(unanswered, 'request')} with no reply.", "note")
    if any(source.gaps["shortened"] and "SGLang" in source.format for source in tally.sources):
        yield Sentence("SGLang logs only the two ends of a long reply, unless it has --log-requests-level 3.", "note")


def _failures(findings: list[Finding]) -> Iterator[Block]:
    if len(findings) > _SHOWN_FINDINGS:
        yield Sentence(f"These are the first {_SHOWN_FINDINGS} of {len(findings):,}. --format json lists all.", "note")
    for finding in findings[:_SHOWN_FINDINGS]:
        title = f"{finding.source}:{finding.line}: {finding.kind} in {finding.channel}"
        detail = "; ".join(filter(None, [finding.reason, ", ".join(_circumstances(finding))]))
        yield Excerpt(title, detail, finding.before, finding.after)


def _circumstances(finding: Finding) -> Iterator[str]:
    yield f"from character {finding.onset:,}"
    if finding.id is not None:
        yield f"id {finding.id}"
    if finding.sample is not None:
        yield f"sample {finding.sample}"
    if finding.model:
        yield f"model {finding.model}"
    if finding.turn:
        yield f"turn {finding.turn:,}"
    if finding.prompt_tokens:
        cached = f" ({finding.cached_tokens:,} cached)" if finding.cached_tokens else ""
        about = "about " if finding.prompt_tokens_estimated else ""
        yield f"{about}{finding.prompt_tokens:,} tokens of context{cached}"
    if finding.truncated:
        yield "hit the token limit"


def _rates(tally: Tally) -> Iterator[Block]:
    if not tally.overall.failures:
        return
    yield rate_table("Kind", tally.by_kind)
    for facet, rates in tally.by_facet.items():
        if facet is FILE and 2 * len(rates) > tally.overall.replies:  # a reply a file
            continue
        if len(rates) > 1 or (rates and facet is LENGTH):
            most = {label for label, _ in Counter({k: r.failures for k, r in rates.items()}).most_common(_SHOWN_ROWS)}
            yield rate_table(facet.title, {label: rate for label, rate in rates.items() if label in most})
            if left_out := tally.overall.replies - sum(rates[label].replies for label in most):
                yield Sentence(f"{counted(left_out, 'reply is', 'replies are')} in none of these rows.", "note")
        if facet is LENGTH and tally.estimated_lengths:
            lengths = counted(tally.estimated_lengths, "length is", "lengths are")
            yield Sentence(f"{lengths} estimated from the text, because the log has no count.", "note")


def _strays(tally: Tally) -> Iterator[Block]:
    if not tally.strays:
        return
    kinds = ", ".join(f"{kind} {count:,}" for kind, count in tally.stray_kinds.most_common())
    replies = counted(tally.stray_kinds.total(), "reply that did not fail has", "replies that did not fail have")
    yield Sentence(f"{replies} a stray fragment ({kinds}). They are not in the rates, but can be an early sign.")
    rows = [[f"{source}:{stray.line}", stray.excerpt] for source, stray in tally.strays[:_SHOWN_STRAYS]]
    yield Table(["Where", "Text"], rows)
    if len(by_length := LENGTH.sorted(tally.strays_by_length)) > 1:
        yield rate_table(LENGTH.title, by_length, counting="With a fragment")


def _drafts(tally: Tally) -> Iterator[Block]:
    rows = [
        [
            f"{source.name}:{stretch.line}–{stretch.last_line}",
            stretch.since and f"{stretch.since} to {stretch.until}",
            percent(stretch.acceptance),
            None if stretch.usual is None else percent(stretch.usual),
        ]
        for source in tally.sources
        for stretch in source.stretches
    ]
    if rows:
        yield Sentence("Nearly every draft is accepted in a loop, but also when a file is copied. Check the replies.")
        yield Table(["Where", "When", "Accepted", "Elsewhere"], rows[:_SHOWN_ROWS])
    elif readings := sum(source.draft_readings for source in tally.sources):
        yield Sentence(f"Nothing in {counted(readings, 'line')} of draft statistics looks like a loop.")


def _data(tally: Tally, sentences: list[str]) -> Json:
    def rows(rates: Mapping[str, Rate]) -> Json:
        return {label: rate.as_json() for label, rate in rates.items()}

    return {
        "replies": tally.replies,
        "incidents": tally.incidents,
        "skipped": sum(source.skipped for source in tally.sources),
        "doubts": tally.conclusion.doubts,
        "overall": tally.overall.as_json() if tally.overall.replies else None,
        "standouts": sentences,
        "token_limit": {
            "replies": tally.token_limit.replies,
            "hit": tally.token_limit.failures,
            "failed": tally.failed_at_token_limit,
        },
        "wasted_tokens": tally.wasted_tokens,
        "findings": msgspec.to_builtins(tally.findings),
        "rates": {"kind": rows(tally.by_kind)} | {facet.key: rows(rates) for facet, rates in tally.by_facet.items()},
        "fragments": {
            "replies": tally.stray_kinds.total(),
            "kinds": dict(tally.stray_kinds),
            "first": [{"source": source, **stray._asdict()} for source, stray in tally.strays],
        },
        "draft_stretches": [
            {"source": source.name, **asdict(stretch), "acceptance": stretch.acceptance}
            for source in tally.sources
            for stretch in source.stretches
        ],
        "sources": [source.as_json() for source in tally.sources],
    }
