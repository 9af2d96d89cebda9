"""Writes the result for people and for programs. As Markdown it is an issue for the engine's maintainers."""

import platform
from collections.abc import Iterator
from importlib.metadata import version

from rerail.guard.detection import detect
from rerail.guard.masking import masked
from rerail.guard.wire.events import Json
from rerail.report import Block, Command, Excerpt, Heading, Report, Sentence, Table, counted, percent
from rerail.tools.doctor.findings import HINT, Case, Cause, Note
from rerail.tools.doctor.result import Result

_BEFORE, _AFTER = 120, 200  # characters of a bad reply
_WITHHELD = Sentence("The bad reply is hidden because it answers your own request. Give --private to see it.", "note")


def report_of(result: Result) -> Report:
    causes = result.causes
    setup = result.experiments.setup | result.restarts.setup | result.files.setup
    setup["Examined by"] = f"rerail {version('rerail')} on {platform.system()}"
    steps = result.experiments.next_steps + result.restarts.next_steps + result.files.next_steps
    blocks: list[Block] = list(_summary(result, causes))
    with_example = next((cause for cause in causes if cause.case), None)
    for number, cause in enumerate(causes, 1):
        blocks += _cause(number, cause)
        if cause.case and cause is with_example:
            blocks.append(_excerpt(cause.case) if result.private or not cause.case.private else _WITHHELD)
    if steps:
        blocks.append(Heading("Next steps"))
    for step in steps:
        blocks += [Sentence(f"{step.subject}:", "note"), Command(step.reason)]
    for title, notes in (("Ruled out", result.ruled_out), ("Not tested", result.not_tested)):
        if notes:
            blocks += [Heading(title), Table(["What", "Why"], [[note.subject, note.reason] for note in notes])]
    facts = [["" if at else name, line] for name, fact in setup.items() for at, line in enumerate(fact.splitlines())]
    blocks += [Heading("Setup"), Table(["What", "Value"], facts)]
    data = {
        "version": 1,
        "verdict": result.verdict,
        "causes": [_cause_as_json(cause) for cause in causes],
        "rivals": result.rivals,
        "doubts": result.experiments.doubts,
        "trials": result.ordinary and result.ordinary.as_json() | {"errors": result.errors},
        "request": result.replayed and result.replayed.as_json() | {"lacks": result.lacks},
        "next_steps": _notes_as_json(steps),
        "ruled_out": _notes_as_json(result.ruled_out),
        "not_tested": _notes_as_json(result.not_tested),
        "setup": setup,
    }
    return Report(_title(result, causes, setup), blocks, data)


def _title(result: Result, causes: list[Cause], setup: dict[str, str]) -> str:
    subject = " on ".join(filter(None, (setup.get("Model"), setup.get("Engine")))) or "the model's setup"
    if result.verdict != "problem":
        return f"Examination of {subject}"
    return f"Bad output from {subject}: {' or '.join([causes[0].id, *result.rivals])}"


def _summary(result: Result, causes: list[Cause]) -> Iterator[Block]:
    if result.verdict == "problem":
        rivals = result.rivals
        or_else = f", or else {', '.join(rivals)}" if rivals else ""
        yield Sentence(f"Problem: {causes[0].id}{or_else}.", "bad")
        if rivals:
            yield Sentence("The evidence fits all of these. To tell them apart, try their fixes one at a time.")
        if others := [cause.id for cause in causes[1 + len(rivals) :] if cause.strength > HINT]:
            yield Sentence(f"Also found: {', '.join(others)}.", "bad")
    elif result.verdict == "clean" and (rate := result.ordinary):
        excluded = f"With 95% confidence, at most {percent(rate.high)} of requests like these fail."
        errors = f" Also, {counted(result.errors, 'request')} ended in an error." if result.errors else ""
        yield Sentence(f"Clean: {rate.failures} of {rate.replies:,} replies degenerated. {excluded}{errors}", "good")
    else:
        yield Sentence("Inconclusive: no cause was shown, and the evidence does not clear the server.", "bad")
        yield from map(
            Sentence, result.experiments.doubts or ["Files alone cannot clear a server. Add its URL to test it."]
        )
        if leads := [cause.id for cause in causes if cause.lead.sources]:
            yield Sentence(f"Others have reported bad output from setups like this: {', '.join(leads)}.")
    if rate := result.replayed:
        yield Sentence(f"Your request failed in {rate.failures} of {rate.replies} replays: {rate}.")
    if result.lacks:
        yield Sentence(
            f"The file lacks {', '.join(result.lacks)}, so the replays differ from the real request.", "note"
        )


def _cause(number: int, cause: Cause) -> Iterator[Block]:
    yield Heading(f"{number}. {cause.id} ({cause.strength.name.lower()})")
    yield Sentence(cause.evidence)
    yield Sentence(f"Fix: {cause.fix}")
    if cause.lead.sources:
        yield Sentence(f"Reported in: {' '.join(cause.lead.sources)}", "note")
    if cause.arms:
        rows = [(side.name, side.failures, side.trials, side.rate.interval) for side in cause.arms]
        yield Table(["Arm", "Failed", "Trials", "95% interval"], rows)


def _excerpt(case: Case) -> Excerpt:
    reply = masked(case.reply)
    finding = detect(reply, truncated=True)
    onset = finding.onset if finding else 0
    about = "This reply answers your own request, so read it before you share the report." if case.private else ""
    about = f"The right answer is: {case.expected}" if case.expected else about
    before, after = reply[max(0, onset - _BEFORE) : onset], reply[onset : onset + _AFTER]
    return Excerpt(f"A bad reply from {case.path} ({case.symptom})", about, before, after)


def _cause_as_json(cause: Cause) -> Json:
    return {
        "id": cause.id,
        "strength": cause.strength.name.lower(),
        "evidence": " ".join([cause.evidence, *(f"[{a.name}: {a.failures} of {a.trials}]" for a in cause.arms)]),
        "fix": cause.fix,
        "sources": cause.lead.sources,
        "arms": [{"name": side.name} | side.rate.as_json() for side in cause.arms],
        "symptom": cause.case and cause.case.symptom,
    }


def _notes_as_json(notes: list[Note]) -> list[Json]:
    return [{"subject": note.subject, "text": note.reason} for note in notes]
