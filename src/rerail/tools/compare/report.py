"""A comparison as a report."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

from rerail.report import Block, Excerpt, Report, Sentence, Table, percent, rate_table, sections
from rerail.tools.compare.data import data_of, examples_of
from rerail.tools.compare.figures import FAILED, LIMITED, MEASURES, RIGHT, STRAYS, Figures, Rates, kinds_in
from rerail.tools.compare.gate import Ruling, points
from rerail.tools.compare.notes import notes_on
from rerail.tools.compare.run import Run
from rerail.tools.compare.saved import Measured
from rerail.tools.logs.source import omissions

_TITLES = {FAILED: "Failed", RIGHT: "Right", LIMITED: "Length-limited", STRAYS: "With a stray"}
_SHOWN_EXAMPLES = 3  # of each arm


def report_of(run: Run, arms: Sequence[Figures], rulings: Sequence[Ruling]) -> Report:
    notes = [*notes_on(run.settings, arms), *run.warnings]
    details = {
        "Rates": _rates(arms),
        f"Differences from {arms[0].name}": _differences(arms),
        "By kind": _kinds(arms),
        "By context length": _parts("Context", [(arm.name, arm.by_length) for arm in arms], (FAILED, LIMITED, STRAYS)),
        "By suite": _parts("Suite", [(arm.name, arm.by_suite) for arm in arms], (FAILED,)),
        "Tokens and errors": _costs(arms),
        "Examples": _examples(arms),
        "Setup": _setup(run, arms),
        "Not read": omissions(run.sources),
    }
    blocks = [*map(_sentence, rulings), *(Sentence(note, "note") for note in notes), *sections(details)]
    return Report("rerail compare", blocks, data_of(run, arms, rulings, notes))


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
            yield Sentence(f"Not seen, and so each under {percent(highest)}: {', '.join(unmet)}.", "note")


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
        for example in examples_of(arm.source)[:_SHOWN_EXAMPLES] if isinstance(arm.source, Measured) else ():
            title = "{name}: {kind} in {channel}".format(name=arm.name, **example)
            detail = "{reason}; sample {sample:,} ({prompt}), {prompt_tokens:,} tokens of context".format(**example)
            yield Excerpt(title, detail, example["before"], example["after"])


def _setup(run: Run, arms: Sequence[Figures]) -> Iterator[Block]:
    settings = run.settings
    measured = [(arm.name, arm.source.arm) for arm in arms if isinstance(arm.source, Measured)]
    rows = [[name, arm.model or None, arm.engine, _fields(arm.changes) or None, arm.mode] for name, arm in measured]
    yield Table(["Arm", "Model", "Engine", "Changes", "Guard"], rows)
    prompts = f"Suites: {', '.join(settings.suites)}" if settings.suites else f"Prompts: {settings.distinct:,} of yours"
    context = f" (up to {settings.context:,} tokens)" if "agent" in settings.suites else ""
    cut = "Failing replies were cut, so few of them reached the token limit." if settings.cut else "No reply was cut."
    yield Sentence(
        f"{prompts}{context}. Requests: {_fields(settings.request)}, {settings.concurrency:,} at a time, "
        f"from seed {settings.seed}. Sensitivity: {settings.sensitivity}. {cut}",
        "note",
    )


def _fields(fields: dict[str, object]) -> str:
    return " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in fields.items())
