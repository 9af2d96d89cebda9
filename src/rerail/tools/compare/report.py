"""A comparison as a report, for people and as JSON."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version

import msgspec

from rerail.guard.wire.events import Json
from rerail.report import Block, Excerpt, Report, Sentence, Table, percent, rate_table, sections
from rerail.tools.compare.arms import Arm
from rerail.tools.compare.figures import FAILED, LIMITED, MEASURES, RIGHT, STRAYS, Figures, Rates, kinds_in
from rerail.tools.compare.gate import Ruling, points
from rerail.tools.compare.notes import notes_on
from rerail.tools.compare.run import Run
from rerail.tools.compare.saved import Measured
from rerail.tools.logs.source import omissions
from rerail.tools.status import COULD_NOT, FOUND, NOTHING_FOUND, Conclusion

_TITLES = {FAILED: "Failed", RIGHT: "Right", LIMITED: "Length-limited", STRAYS: "Stray fragments"}
_SHOWN_EXAMPLES, _SHOWN_WRONG = 3, 10  # of each arm
_SHOWN_FILES = 3
_EXAMPLES = 20  # of each arm, in JSON
_VERDICTS = {NOTHING_FOUND: "pass", FOUND: "fail", COULD_NOT: "inconclusive"}


def report_of(run: Run, arms: Sequence[Figures], rulings: Sequence[Ruling], conclusion: Conclusion) -> Report:
    notes = [*notes_on(run.settings, arms), *run.warnings]
    details = {
        "Rates": _rates(arms),
        f"Differences from {arms[0].name}": _differences(arms),
        "By kind": _kinds(arms),
        "By context length": _parts("Context", [(arm.name, arm.by_length) for arm in arms], (FAILED, LIMITED, STRAYS)),
        "By suite": _parts("Suite", [(arm.name, arm.by_suite) for arm in arms], (FAILED,)),
        "Tokens and errors": _costs(arms),
        "Examples": _examples(arms),
        "Marked wrong": _wrong_answers(arms),
        "Setup": _setup(run, arms),
        "Not read": omissions(run.sources),
    }
    result = "Fail" if conclusion.found else "No arm failed the gate" if conclusion.doubts else "Pass"
    headline = Sentence(conclusion.headline(result), "good" if conclusion.status == NOTHING_FOUND else "bad")
    blocks = [headline, *map(_sentence, rulings), *(Sentence(note, "note") for note in notes), *sections(details)]
    data = {
        "verdict": _VERDICTS[conclusion.status],
        "doubts": conclusion.doubts,
        "findings": [ruling.sentence for ruling in rulings],
        "notes": notes,
        "arms": [_as_json(arm) for arm in arms],
        "settings": msgspec.to_builtins(run.settings),
        "sources": [source.as_json() for source in run.sources],
    }
    return Report("rerail compare", blocks, data)


def _sentence(ruling: Ruling) -> Sentence:
    return Sentence(ruling.sentence, "bad" if ruling.verdict != "pass" else "good" if ruling.good else "plain")


def _rates(arms: Sequence[Figures]) -> Iterator[Block]:
    for measure, title in _TITLES.items():
        if rates := {arm.name: rate for arm in arms if (rate := arm.rates.get(measure)) and rate.replies}:
            yield rate_table("Arm", rates, title, alarming=measure != RIGHT)


def _differences(arms: Sequence[Figures]) -> Iterator[Block]:
    found = [(m, arm.name, arm.differences[m]) for m in MEASURES for arm in arms if m in arm.differences]
    rows = [
        [
            f"{_TITLES[measure]}: {name}",
            points(d.value),
            f"{points(d.low)} to {points(d.high)}",
            None if d.p is None else "<0.001" if d.p < 0.001 else f"{d.p:.3f}",
        ]
        for measure, name, d in found
    ]
    spans = [(d.value, d.low, d.high, d.high < 0 if measure == RIGHT else d.low > 0) for measure, _, d in found]
    if rows:
        yield Table(["Replies", "Points", "95% interval", "p"], rows, spans)
    if rows and len(arms) > 2:
        yield Sentence(f"Intervals and p are adjusted to hold for all {len(arms) - 1} comparisons together.", "note")


def _kinds(arms: Sequence[Figures]) -> Iterator[Block]:
    measured = [arm for arm in arms if FAILED in arm.rates and arm.rates[FAILED].replies]
    kinds = kinds_in(arm.source for arm in arms)
    if met := [kind for kind in kinds if any(arm.rates[kind].failures for arm in measured)]:
        rates = {_label(kind, arm.name, len(arms)): arm.rates[kind] for kind in met for arm in measured}
        yield rate_table("Kind", rates)
        if unmet := [kind for kind in kinds if kind not in met]:
            highest = max(arm.rates[unmet[0]].high for arm in measured)
            yield Sentence(
                f"These kinds were not seen, so each has a rate under {percent(highest)}: {', '.join(unmet)}.", "note"
            )


def _parts(facet: str, arms: list[tuple[str, dict[str, Rates]]], measures: Sequence[str]) -> Iterator[Block]:
    labels = list(dict.fromkeys(label for _, parts in arms for label in parts))
    for measure in measures if len(labels) > 1 else ():
        rates = {
            _label(at, name, len(arms)): parts[at][measure] for at in labels for name, parts in arms if at in parts
        }
        if any(rate.failures for rate in rates.values()):
            yield rate_table(facet, rates, _TITLES[measure])


def _label(part: str, arm: str, arms: int) -> str:
    return f"{part}: {arm}" if arms > 1 else part


def _costs(arms: Sequence[Figures]) -> Iterator[Block]:
    measured = {arm.name: arm.source for arm in arms if isinstance(arm.source, Measured)}
    actions = ["healed", "stopped", "cleaned"] if any(arm.arm.mode != "off" for arm in measured.values()) else []
    rows: list[list[str | int]] = []
    for name, arm in measured.items():
        done = Counter(reply.guard_action for reply in arm.replies)
        rows.append([name, arm.tokens, arm.wasted_tokens, len(arm.errors), *(done[action] for action in actions)])
    yield Table(["Arm", "Tokens", "Wasted", "Errors", *map(str.title, actions)], rows)


def _examples(arms: Sequence[Figures]) -> Iterator[Block]:
    for arm in arms:
        for example in _examples_of(arm.source)[:_SHOWN_EXAMPLES] if isinstance(arm.source, Measured) else ():
            title = "{name}: {kind} in {channel}".format(name=arm.name, **example)
            detail = "{reason}; sample {sample:,} ({prompt}), {prompt_tokens:,} tokens of context".format(**example)
            yield Excerpt(title, detail, example["before"], example["after"])


def _wrong_answers(arms: Sequence[Figures]) -> Iterator[Block]:
    rows = [
        [arm.name, wrong["prompt"], wrong["expected"], wrong["answer"]]
        for arm in arms
        if isinstance(arm.source, Measured)
        for wrong in _wrong_answers_of(arm.source)[:_SHOWN_WRONG]
    ]
    if rows:
        yield Table(["Arm", "Prompt", "Expected", "The reply's end"], rows)
        yield Sentence(f"At most {_SHOWN_WRONG} are shown for each arm. --format json lists them all.", "note")


def _wrong_answers_of(arm: Measured) -> list[Json]:
    return [
        {"sample": reply.index + 1, "prompt": reply.origin, "expected": reply.expected, "answer": reply.answer}
        for reply in arm.replies
        if reply.expected
    ]


def _setup(run: Run, arms: Sequence[Figures]) -> Iterator[Block]:
    settings = run.settings
    measured = [(arm.name, arm.source.arm) for arm in arms if isinstance(arm.source, Measured)]
    rows = [[name, _model(arm) or None, arm.engine, _fields(arm.changes) or None, arm.mode] for name, arm in measured]
    yield Table(["Arm", "Model", "Engine", "Changes", "Guard"], rows)
    if settings.suites:
        prompts = f"Suites: {', '.join(settings.suites)}"
    else:
        files = ", ".join(source.name for source in run.sources[:_SHOWN_FILES]) or "the saved run's files"
        prompts = f"Prompts: {settings.distinct:,} from {files}{' and more' if run.sources[_SHOWN_FILES:] else ''}"
    context = f" (up to {settings.context:,} tokens)" if "agent" in settings.suites else ""
    any_cut = settings.cut and any(arm.rates[FAILED].failures for arm in arms if FAILED in arm.rates)
    cut = "Failing replies were cut, so few of those reached the token limit." if any_cut else "No reply was cut."
    yield Sentence(
        f"{prompts}{context}, with the digest {settings.prompts}. Requests: {_fields(settings.request)}, "
        f"{settings.concurrency:,} at a time, from seed {settings.seed}. Sensitivity: {settings.sensitivity}. {cut} "
        f"Reported by rerail {version('rerail')} on {datetime.now(UTC):%Y-%m-%d}.",
        "note",
    )


def _model(arm: Arm) -> str:
    return arm.model if arm.checkpoint in ("", arm.model) else f"{arm.model} ({arm.checkpoint})"


def _fields(fields: dict[str, object]) -> str:
    return " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in fields.items())


def _examples_of(arm: Measured) -> list[Json]:
    """Picks failures to show, with one of each kind before a second of any."""
    ranked, seen = [], Counter[str]()
    for reply in arm.replies:
        if failure := reply.failure:
            seen[failure.kind] += 1
            where = {"sample": reply.index + 1, "prompt": reply.origin, "prompt_tokens": arm.context_of(reply)}
            what = {"kind": failure.kind, "channel": failure.channel, "reason": failure.reason}
            excerpt = {"before": failure.excerpt[0], "after": failure.excerpt[1]}
            ranked.append((seen[failure.kind], where | what | excerpt))
    return [example for _, example in sorted(ranked, key=lambda pair: pair[0])[:_EXAMPLES]]


def _as_json(figures: Figures) -> Json:
    """Describes one arm. For a published count, the headline figures are of length-limited replies."""
    arm = figures.source
    shared = {
        "rates": _rates_as_json(figures.rates),
        "differences": {measure: difference._asdict() for measure, difference in figures.differences.items()},
    }
    if not isinstance(arm, Measured):
        return {"name": figures.name, "url": None, **figures.rates[LIMITED].as_json(), **shared}
    return {
        **msgspec.structs.asdict(arm.arm),
        "name": figures.name,
        "file": arm.file,
        **figures.rates[FAILED].as_json(),
        "errors": len(arm.errors),
        "error_messages": dict(Counter(result.error for result in arm.errors).most_common(_EXAMPLES)),
        "tokens": arm.tokens,
        "wasted_tokens": arm.wasted_tokens,
        "guard_actions": dict(Counter(reply.guard_action for reply in arm.replies if reply.guard_action)),
        **shared,
        "by_length": {label: _rates_as_json(rates) for label, rates in figures.by_length.items()},
        "by_suite": {label: _rates_as_json(rates) for label, rates in figures.by_suite.items()},
        "examples": _examples_of(arm),
        "wrong_answers": _wrong_answers_of(arm),
    }


def _rates_as_json(rates: Rates) -> Json:
    return {measure: rate.as_json(counting="count") for measure, rate in rates.items() if rate.replies}
