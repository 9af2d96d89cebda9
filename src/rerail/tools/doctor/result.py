"""Merges the findings of restarts, experiments and files into one verdict and one ranking."""

from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

from msgspec.structs import replace

from rerail.report import Rate
from rerail.tools.doctor.findings import HINT, LIKELY, SHOWN, Cause, CauseId, Findings, Note, ranked
from rerail.tools.doctor.fixes import usual_fix

_MOST_LEADS = 2  # rows of the tables that are quoted for one cause


@dataclass
class Result:
    experiments: Findings = field(default_factory=Findings)
    restarts: Findings = field(default_factory=Findings)
    files: Findings = field(default_factory=Findings)
    variant: str = ""  # the engine, as `variant_of` names it
    private: bool = False  # the report may quote the user's request and the replies to it
    ordinary: Rate | None = None  # how many of our own requests degenerated, if any were sent
    errors: int = 0  # how many more of them got no reply that could be judged
    replayed: Rate | None = None  # how many replays of the user's failed
    lacks: tuple[str, ...] = ()  # what the user's file does not have of the real request

    @property
    def verdict(self) -> Literal["problem", "clean", "inconclusive"]:
        if any(cause.strength > HINT for cause in self.causes):
            return "problem"
        return "clean" if self.ordinary and not self.experiments.doubts else "inconclusive"

    @property
    def causes(self) -> list[Cause]:
        """One cause for each id, the strongest first. Of two equally strong causes, the first is the one that:

        1. a restart cured;
        2. an experiment found;
        3. both an experiment and the files point to;
        4. has trials of its own, and does not merely look the same as another;
        5. matches a row of the tables more closely, by a line of the log or by more conditions;
        6. comes first in `CauseId`.
        """
        tried, read = self._tried, self.files.causes
        by_restart = {cause.id for cause in self.restarts.causes}
        by_trial = {cause.id for cause in tried if cause.strength > HINT}
        by_both = {cause.id for cause in tried} & {cause.id for cause in read}

        def rank(cause: Cause) -> tuple[int, bool, bool, bool]:
            # That a setting is ignored may be certain, yet it does not explain a failure as an experiment does.
            strength = min(cause.strength, LIKELY) if cause.id == "setting-ignored" else cause.strength
            return -strength, cause.id not in by_restart, cause.id not in by_trial, cause.id not in by_both

        found = tried + read
        merged = [self._merge([cause for cause in found if cause.id == id]) for id in {cause.id for cause in found}]
        return sorted(ranked(merged), key=rank)

    @property
    def rivals(self) -> list[CauseId]:
        """The causes that would explain the same failure as the first, and as well."""
        guessed = {cause.id for cause in self._tried if cause.strength == LIKELY}
        alike = takewhile(lambda cause: cause.id in guessed and cause.strength == LIKELY, self.causes)
        return [cause.id for cause in alike][1:]

    @property
    def ruled_out(self) -> list[Note]:
        return self._latest(self.experiments.ruled_out + self.restarts.ruled_out + self.files.ruled_out)

    @property
    def not_tested(self) -> list[Note]:
        settled = {note.subject for note in self.ruled_out}
        notes = self._latest(self.experiments.not_tested + self.restarts.not_tested + self.files.not_tested)
        return [note for note in notes if note.subject not in settled]

    @property
    def _tried(self) -> list[Cause]:
        """The causes from trials. Once a restart has cured a failure, the experiments' guesses at it are dropped."""
        tried = self.experiments.causes
        if any(cause.id == "rope" for cause in self.files.causes):  # over HTTP, wrong RoPE settings pass for these
            alike = ("context-length", "checkpoint-mismatch")
            tried = [replace(c, id="rope", fix="") if c.id in alike and c.strength == LIKELY else c for c in tried]
        if not (cured := self.restarts.causes):
            return tried
        explained = (cured[0].case, None)
        return cured + [one for one in tried if one.strength == SHOWN or one.case not in explained]

    def _latest(self, notes: list[Note]) -> list[Note]:
        """Keeps the last note on each subject, unless that subject turned out to be a cause."""
        blamed = {cause.id for cause in self.causes if cause.strength > HINT}
        return [note for subject, note in {note.subject: note for note in notes}.items() if subject not in blamed]

    def _merge(self, alike: list[Cause]) -> Cause:
        """Joins the evidence and the fixes of causes with one id, the strongest first."""
        alike = sorted(alike, key=lambda cause: (-cause.strength, -cause.lead.fit))
        surplus = [cause for cause in alike if cause.strength == HINT and cause.lead.sources][_MOST_LEADS:]
        alike = [cause for cause in alike if cause not in surplus]
        fixes = [cause.fix for cause in alike if cause.fix]
        if not alike[0].fix and not (fixes and alike[0].id == "rope"):
            fixes.insert(0, usual_fix(alike[0].id, self.variant))
        sources = dict.fromkeys(source for cause in alike for source in cause.lead.sources)
        return replace(
            alike[0],
            evidence=" ".join(dict.fromkeys(cause.evidence for cause in alike)),
            fix=" Also: ".join(dict.fromkeys(fixes)),
            lead=replace(alike[0].lead, sources=tuple(sources)),
            arms=tuple(side for cause in alike for side in cause.arms),
            case=next((cause.case for cause in alike if cause.case), None),
        )
