"""The tables of known causes and of plain checks, held against a setup."""

import re
from collections.abc import Iterator

from msgspec import Struct

from rerail.tools.doctor.data import table
from rerail.tools.doctor.files.facts import Conditions, Facts
from rerail.tools.doctor.files.setup import Setup
from rerail.tools.doctor.findings import HINT, LIKELY, Cause, CauseId, Lead


class Rule(Struct, forbid_unknown_fields=True):
    """A row of either table. data/known_causes.toml describes the fields."""

    cause: CauseId
    evidence: str
    fix: str = ""
    when: Conditions = {}
    line: str = ""
    engines: list[str] = []
    seen_in: str = ""
    since: str = ""
    fixed_in: str = ""
    symptoms: tuple[str, ...] = ()
    sources: list[str] = []
    suspect: str = ""
    is_fault: bool = False


KNOWN_CAUSES = table("known_causes", dict[str, list[Rule]])["rule"]
CHECKS = table("checks", dict[str, list[Rule]])["rule"]


def check(setup: Setup) -> Iterator[Cause]:
    facts = Facts(setup)
    for rule in (*KNOWN_CAUSES, *CHECKS):
        if (rule.engines and setup.engine not in rule.engines) or not facts.meet(rule.when):
            continue
        is_too_old = rule.since and setup.version and not setup.is_at_least(rule.since)
        if is_too_old or (rule.fixed_in and setup.is_at_least(rule.fixed_in)):
            continue
        evidence = _filled(rule.evidence, facts)
        if rule.seen_in:
            evidence += f" It was seen in {rule.seen_in}."
        if rule.line:
            if not (quote := setup.log.quote(rule.line)):
                continue
            evidence += f" {quote}"
        lead = Lead(_fit(rule), rule.symptoms, tuple(map(_url, rule.sources)), rule.suspect)
        yield Cause(rule.cause, LIKELY if rule.is_fault else HINT, evidence, _filled(rule.fix, facts), lead=lead)


def _fit(rule: Rule) -> int:
    """Scores how much a match says. A line of the log says most, and a condition that something is absent nothing."""
    present = sum(not wanted.startswith("!") for wanted in rule.when.values())
    return 3 if rule.line else present + bool(rule.sources)


def _filled(text: str, facts: Facts) -> str:
    return re.sub(r"\{([\w:-]+)\}", lambda found: facts[found[1]], text)


def _url(source: str) -> str:
    repository, _, number = source.partition("#")
    return f"https://github.com/{repository}/issues/{number}" if number else source
