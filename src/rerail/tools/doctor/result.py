"""Everything that was found, as one verdict and one ranking."""

from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

from msgspec.structs import replace

from rerail.report import Rate
from rerail.tools.doctor.findings import Cause, Findings, Note, Strength
from rerail.tools.doctor.fixes import usual

Verdict = Literal["problem", "clean", "inconclusive"]


@dataclass
class Result:
    tried: Findings = field(default_factory=Findings)  # by experiment or by restart
    read: Findings = field(default_factory=Findings)  # from files
    engine: str = ""
    doubts: list[str] = field(default_factory=list)  # why the server cannot be called clean
    ordinary: Rate | None = None  # how many of our own requests degenerated, if any were sent
    replayed: Rate | None = None  # and how many replays of the user's
    lacks: tuple[str, ...] = ()  # what the user's file does not have of the real request

    @property
    def verdict(self) -> Verdict:
        if any(cause.strength > Strength.HINT for cause in self.causes):
            return "problem"
        return "clean" if self.ordinary and not self.doubts else "inconclusive"

    @property
    def causes(self) -> list[Cause]:
        """The strongest first. Of equals, what an experiment showed; and of those, what the files also point to."""
        tried, read = ({cause.id for cause in found.causes} for found in (self.tried, self.read))
        shown = {cause.id for cause in self.tried.causes if cause.strength > Strength.HINT}
        merged = [self._merged(id) for id in dict.fromkeys(cause.id for cause in self.tried.causes + self.read.causes)]

        def rank(cause: Cause) -> tuple[int, bool, bool]:
            # That a setting is ignored may be certain, yet it does not explain a failure as an experiment does.
            strength = min(cause.strength, Strength.LIKELY) if cause.id == "setting-ignored" else cause.strength
            return -strength, cause.id not in shown, cause.id not in tried & read

        return sorted(merged, key=rank)

    @property
    def rivals(self) -> list[str]:
        """What would explain the same failure as the first cause, and as well."""
        tried = {cause.id for cause in self.tried.causes if cause.strength == Strength.LIKELY}
        alike = list(takewhile(lambda cause: cause.id in tried and cause.strength == Strength.LIKELY, self.causes))
        return [cause.id for cause in alike[1:]]

    @property
    def ruled_out(self) -> list[Note]:
        return self._latest(self.tried.ruled_out + self.read.ruled_out)

    @property
    def not_tested(self) -> list[Note]:
        settled = {note.subject for note in self.ruled_out}
        return [
            note for note in self._latest(self.tried.not_tested + self.read.not_tested) if note.subject not in settled
        ]

    def _latest(self, notes: list[Note]) -> list[Note]:
        blamed = {cause.id for cause in self.causes if cause.strength > Strength.HINT}
        return [note for subject, note in {note.subject: note for note in notes}.items() if subject not in blamed]

    def _merged(self, id: str) -> Cause:
        alike = [cause for cause in self.tried.causes + self.read.causes if cause.id == id]
        first = max(alike, key=lambda cause: cause.strength)
        alike = [first, *(cause for cause in alike if cause is not first)]
        fixes = [first.fix or usual(first.id, self.engine), *(cause.fix for cause in alike)]
        return replace(
            first,
            evidence=" ".join(dict.fromkeys(cause.evidence for cause in alike)),
            fix=" Also: ".join(dict.fromkeys(filter(None, fixes))),
            arms=tuple(side for cause in alike for side in cause.arms),
            case=next((cause.case for cause in alike if cause.case), None),
        )
