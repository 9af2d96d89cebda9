"""Two arms that differ in one thing, and whether the first fails more."""

from dataclasses import dataclass, field

from rerail.report.rates import Rate, fisher_test
from rerail.tools.doctor.findings import Arm, Cause, CauseId, Strength
from rerail.tools.doctor.outcome import HABITS, Outcome, arm, failed, typical

ALPHA = 0.005  # five failures against none; strict, since we look after every round
_FEWEST = 3  # failures, however many trials the other arm has passed
_NOISE = 0.26  # two failures against none are just below it


def fisher(suspect: Arm, control: Arm) -> float:
    """The chance of so many of the failures falling to the suspect, if the arms were alike."""
    return fisher_test(Rate(suspect.failures, suspect.trials), Rate(control.failures, control.trials))


def share(side: Arm) -> float:
    return side.failures / max(side.trials, 1)


@dataclass
class Contrast:
    names: tuple[str, str]
    alpha: float = ALPHA
    suspect: list[Outcome] = field(default_factory=list)
    control: list[Outcome] = field(default_factory=list)

    @property
    def arms(self) -> tuple[Arm, Arm]:
        return arm(self.names[0], self.suspect), arm(self.names[1], self.control)

    @property
    def leans(self) -> bool:
        suspect, control = self.arms
        return suspect.failures > 0 and share(suspect) >= 2 * share(control)

    @property
    def differs(self) -> bool:
        return self.leans and self.arms[0].failures >= _FEWEST and fisher(*self.arms) <= self.alpha

    @property
    def is_open(self) -> bool:
        """Too large a difference to dismiss, and too few trials to be sure."""
        suspect, control = self.arms
        return (
            self.leans
            and suspect.failures > control.failures + 1
            and fisher(suspect, control) < _NOISE
            and not self.differs
        )

    @property
    def is_near(self) -> bool:
        """So close to sure that no other experiment is a better use of the time."""
        return self.is_open and fisher(*self.arms) <= 10 * self.alpha

    @property
    def grave(self) -> bool:
        """Whether the suspect fails as no weak model does by habit: in most trials, or with worse than a slip."""
        suspect = self.arms[0]
        return share(suspect) > 0.5 or len(failed(self.suspect, HABITS)) < suspect.failures / 2

    def cause(self, id: CauseId, evidence: str, fix: str = "", strength: Strength = Strength.SHOWN) -> Cause:
        return Cause(id, strength, evidence, fix, self.arms, typical(self.suspect).exhibit)
