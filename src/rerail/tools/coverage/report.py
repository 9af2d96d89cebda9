"""A comparison as a report."""

from collections.abc import Iterator
from pathlib import Path

from rerail.guard.wire.events import Json
from rerail.report import BUCKETS, Block, Heading, Report, Sentence, Table, counted, percent, sections
from rerail.tools.coverage.profile import Gap, Profile, buckets_that_matter
from rerail.tools.coverage.run import Coverage
from rerail.tools.logs.source import omissions
from rerail.tools.status import NOTHING_FOUND

CAVEAT = (
    "Poor coverage does not prove a cause. In one public case, recalibrating on agent prompts did not cure the "
    "garble. To find out, calibrate on the new set and run rerail compare on both builds."
)
_CHARTS = {"requests": "Requests by length", "length": "Tokens by length", "script": "Script", "content": "Content"}
_GAPS = {"length": "requests of {} tokens", "script": "{} script", "content": "{}"}
_VISIBLE = 0.001  # a script with less in every set has no row


def report_of(coverage: Coverage, tokenizer: str | None, built_file: Path | None) -> Report:
    built = coverage.built.profile if coverage.built else None
    every = {"Calibration": coverage.calibration, "Traffic": coverage.traffic, "Built": built}
    sets = {name: profile for name, profile in every.items() if profile}
    blocks = [
        *_verdict(coverage),
        *(_on_the_built(coverage, built, built_file) if built else ()),
        Sentence(CAVEAT, "note"),
        Heading("Side by side"),
        *_side_by_side(sets),
        *_on_the_counts(coverage, tokenizer),
        *sections({"Not read": omissions(coverage.sources)}),
    ]
    built_gaps = [gap._asdict() for gap in coverage.gaps_of(built)]
    data = {
        "gaps": [gap._asdict() for gap in coverage.gaps_of(coverage.calibration)],
        "calibration": coverage.calibration and _as_json(coverage.calibration),
        "traffic": _as_json(coverage.traffic),
        "built": built and _as_json(built) | {"file": built_file, "gaps": built_gaps},
        "tokenizer": tokenizer,
        "estimated": tokenizer is None,
        "caveat": CAVEAT,
        "doubts": coverage.conclusion.doubts,
        "skipped": sum(source.skipped for source in coverage.sources),
        "sources": [source.as_json() for source in coverage.sources],
    }
    return Report("rerail coverage", blocks, data)


def _verdict(coverage: Coverage) -> Iterator[Block]:
    if gaps := coverage.gaps_of(coverage.calibration):
        yield _headline(coverage, f"The calibration set has {counted(len(gaps), 'gap')}: it lacks {_listed(gaps)}")
        rows = [[_named(gap), percent(gap.traffic), percent(gap.calibration)] for gap in gaps]
        yield Table(["Gap", "Of the traffic's tokens", "Of the calibration's"], rows)
    elif coverage.calibration:
        facets = "length, script and content" if any(coverage.traffic.mix) else "length"
        yield _headline(coverage, f"The calibration set covers {_traffic(coverage)} in {facets}")


def _headline(coverage: Coverage, result: str) -> Sentence:
    conclusion = coverage.conclusion
    return Sentence(conclusion.headline(result), "good" if conclusion.status == NOTHING_FOUND else "bad")


def _traffic(coverage: Coverage) -> str:
    return "the traffic that was read" if coverage.conclusion.doubts else "this traffic"


def _named(gap: Gap) -> str:
    return _GAPS[gap.facet].format(gap.label)


def _listed(gaps: list[Gap]) -> str:
    lengths = ", ".join(gap.label for gap in gaps if gap.facet == "length")
    others = [_named(gap) for gap in gaps if gap.facet != "length"]
    return "; ".join([_GAPS["length"].format(lengths), *others] if lengths else others)


def _on_the_built(coverage: Coverage, built: Profile, file: Path | None) -> Iterator[Block]:
    size = f"{counted(built.requests.total(), 'request')} and {built.tokens.total():,} tokens"
    gaps = coverage.gaps_of(built)
    result = f"The set in {file}, of {size}, "
    result += f"still lacks {_listed(gaps)}" if gaps else f"covers {_traffic(coverage)}"
    yield Sentence(f"{result}.", "bad" if gaps else "good") if coverage.calibration else _headline(coverage, result)
    missing = [gap.label for gap in gaps if gap.facet == "length" and not built.requests[gap.label]]
    if unlogged := [bucket for bucket in missing if bucket not in coverage.shortest]:
        yield Sentence(f"The logs count requests of {', '.join(unlogged)} tokens, but lack the text to rebuild one.")
    if len(unlogged) < len(missing):
        needed = sum(coverage.shortest.get(bucket, 0) for bucket in buckets_that_matter(coverage.traffic))
        yield Sentence(f"One request of each length needs a larger budget: try --tokens {round(needed + 1500, -3)}.")
    yield Sentence(
        "Keys and passwords in it are masked, but personal data is not. Read it before you share it.", "note"
    )


def _side_by_side(sets: dict[str, Profile]) -> Iterator[Block]:
    sizes: list[list[str | int]] = [
        [name, p.requests.total(), *(p.requests[bucket] for bucket in BUCKETS), p.tokens.total(), p.longest]
        for name, p in sets.items()
    ]
    yield Table(["Set", "Requests", *BUCKETS, "Tokens", "Longest"], sizes)
    for facet, title in _CHARTS.items():
        columns = {name: shares for name, profile in sets.items() if (shares := profile.shares[facet])}
        rows = {label: [shares[label] for shares in columns.values()] for label in columns.get("Traffic", ())}
        if shown := {label: row for label, row in rows.items() if facet != "script" or max(row) >= _VISIBLE}:
            cells = [[label, *map(percent, row)] for label, row in shown.items()]
            yield Table([title, *columns], cells, shares=list(shown.values()))


def _on_the_counts(coverage: Coverage, tokenizer: str | None) -> Iterator[Block]:
    estimates = "Token counts are estimates, at four bytes per token. For exact counts, give --tokenizer."
    yield Sentence(f"Tokens are counted with {tokenizer}, without a chat template." if tokenizer else estimates, "note")
    if logged := coverage.traffic.logged:
        yield Sentence(f"For {counted(logged, 'request')} of the traffic, the length comes from the log.", "note")
    if not any(coverage.traffic.mix):
        yield Sentence("The traffic's logs have no prompt text, so script and content are not compared.", "note")


def _as_json(profile: Profile) -> Json:
    shares = profile.shares
    lengths = {bucket: {"requests": profile.requests[bucket], "tokens": profile.tokens[bucket]} for bucket in BUCKETS}
    return {
        "requests": profile.requests.total(),
        "tokens": profile.tokens.total(),
        "longest": profile.longest,
        "length": lengths,
        "script": {script: share for script, share in shares["script"].items() if share},
        "content": shares["content"],
    }
