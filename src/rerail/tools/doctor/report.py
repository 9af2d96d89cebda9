"""The result for people, which as Markdown is the issue that maintainers ask for, and for programs."""

import platform
from collections.abc import Iterator
from importlib.metadata import version

from rerail.guard.detection import detect
from rerail.guard.masking import masked
from rerail.guard.wire.events import Json
from rerail.report import Block, Excerpt, Heading, Rate, Report, Sentence, Table, percent
from rerail.tools.doctor.findings import Arm, Case, Cause, Note, Strength
from rerail.tools.doctor.result import Result

_STRENGTHS = {Strength.SHOWN: "shown", Strength.LIKELY: "likely", Strength.HINT: "hint"}
_BEFORE, _AFTER = 120, 200  # characters of a bad reply


def report_of(result: Result) -> Report:
    causes = result.causes
    setup = (
        result.tried.setup | result.read.setup | {"Examined by": f"rerail {version('rerail')} on {platform.system()}"}
    )
    steps = result.tried.next_steps + result.read.next_steps
    blocks: list[Block] = list(_summary(result, causes))
    exhibited = next((cause for cause in causes if cause.case), None)
    for number, cause in enumerate(causes, 1):
        blocks += _cause(number, cause)
        if cause.case and cause is exhibited:
            blocks.append(_excerpt(cause.case))
    blocks += [Heading("Next")] * bool(steps)
    for step in steps:
        blocks += [Sentence(f"{step.subject}:", "note"), *map(Sentence, step.reason.splitlines())]
    for title, notes in (("Ruled out", result.ruled_out), ("Not tested", result.not_tested)):
        blocks += [Heading(title), Table(["What", "Why"], [[n.subject, n.reason] for n in notes])] * bool(notes)
    facts = [
        [name if not at else "", line] for name, fact in setup.items() for at, line in enumerate(fact.splitlines())
    ]
    blocks += [Heading("Setup"), Table(["What", "Value"], facts)]
    data = {
        "version": 1,
        "verdict": result.verdict,
        "causes": [_cause_as_json(cause) for cause in causes],
        "doubts": result.doubts,
        "trials": result.ordinary and result.ordinary.as_json(),
        "request": result.replayed and result.replayed.as_json() | {"lacks": result.lacks},
        "next_steps": _notes_as_json(steps),
        "ruled_out": _notes_as_json(result.ruled_out),
        "not_tested": _notes_as_json(result.not_tested),
        "setup": setup,
    }
    return Report(_title(result, causes, setup), blocks, data)


def _title(result: Result, causes: list[Cause], setup: dict[str, str]) -> str:
    subject = " on ".join(filter(None, (setup.get("Model"), setup.get("Engine")))) or "the model's setup"
    return f"Bad output from {subject}: {causes[0].id}" if result.verdict == "problem" else f"Examination of {subject}"


def _summary(result: Result, causes: list[Cause]) -> Iterator[Block]:
    if result.verdict == "problem":
        rivals = result.rivals
        yield Sentence(f"Problem: {causes[0].id}{', or else ' * bool(rivals)}{', '.join(rivals)}.", "bad")
        if rivals:
            yield Sentence("The evidence does not tell these apart. The restart in each one's fix would.")
        if others := [cause.id for cause in causes[1 + len(rivals) :] if cause.strength > Strength.HINT]:
            yield Sentence(f"Also found: {', '.join(others)}.", "bad")
    elif result.verdict == "clean" and (rate := result.ordinary):
        excluded = f"which excludes a rate above {percent(rate.high)} for requests like these (95%)"
        yield Sentence(f"Clean: {rate.failures} of {rate.replies:,} replies degenerated, {excluded}.", "good")
    else:
        yield Sentence("Inconclusive: no cause was shown, and the evidence does not clear the server.", "bad")
        yield from map(Sentence, result.doubts or ["The files show no fault. Give the server's URL to try it."])
    if rate := result.replayed:
        yield Sentence(f"Your request failed in {rate.failures} of {rate.replies} replays: {rate}.")
    if result.lacks:
        yield Sentence(
            f"Its file lacks {', '.join(result.lacks)}, so the replays differ from the real request.", "note"
        )


def _cause(number: int, cause: Cause) -> Iterator[Block]:
    yield Heading(f"{number}. {cause.id} ({_STRENGTHS[cause.strength]})")
    yield Sentence(cause.evidence)
    yield Sentence(f"Fix: {cause.fix}")
    if cause.arms:
        rows: list[list[str | int]] = [
            [side.name, side.failures, side.trials, _rate(side).interval] for side in cause.arms
        ]
        yield Table(["Arm", "Failed", "Trials", "95% interval"], rows)


def _excerpt(case: Case) -> Excerpt:
    reply = masked(case.reply)
    finding = detect(reply, truncated=True)
    onset = finding.onset if finding else 0
    about = "It answers your own request: read it before you share this." if case.private else ""
    about = f"It should be: {case.expected}" if case.expected else about
    before, after = reply[max(0, onset - _BEFORE) : onset], reply[onset : onset + _AFTER]
    return Excerpt(f"A bad reply from {case.path} ({case.symptom})", about, before, after)


def _rate(side: Arm) -> Rate:
    return Rate(side.failures, side.trials)


def _cause_as_json(cause: Cause) -> Json:
    return {
        "id": cause.id,
        "strength": _STRENGTHS[cause.strength],
        "evidence": " ".join([cause.evidence, *(f"[{a.name}: {a.failures} of {a.trials}]" for a in cause.arms)]),
        "fix": cause.fix,
        "arms": [{"name": side.name} | _rate(side).as_json() for side in cause.arms],
        "symptom": cause.case and cause.case.symptom,
    }


def _notes_as_json(notes: list[Note]) -> list[Json]:
    return [{"subject": note.subject, "text": note.reason} for note in notes]
