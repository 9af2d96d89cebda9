"""The statistics of an experiment: whether one arm fails more than another, and what sound replies exclude."""

from dataclasses import dataclass

from rerail.report import percent
from rerail.report.rates import fisher_test
from rerail.tools.doctor.findings import SHOWN, Cause, CauseId, NotTested, RuledOut, Strength
from rerail.tools.doctor.outcome import BROKEN, Outcome, Outcomes, blame, failed, rate

ALPHA = 0.005  # five failures against none; strict, since we look after every round
_FEWEST_FAILURES = 3  # however many trials the other arm has passed
_NOISE = 0.26  # the p-value of two failures against none is just below it
_OF_A_WEAK_MODEL = ("loop", "wrong", "endless", "empty")  # symptoms that it shows now and then on a sound server
_USELESS_BOUND = 0.6  # trials that cannot exclude this rate rule nothing out


@dataclass
class Contrast:
    """Two arms that differ in one thing. The suspect is the one that we expect to fail."""

    names: tuple[str, str]
    suspect: list[Outcome]
    control: list[Outcome]
    alpha: float = ALPHA

    @property
    def suspect_is_worse(self) -> bool:
        """Whether the suspect has failed at least twice as often so far, which may be chance."""
        return bool(failed(self.suspect)) and rate(self.suspect).value >= 2 * rate(self.control).value

    @property
    def differs(self) -> bool:
        """Whether the suspect is worse beyond chance."""
        return len(failed(self.suspect)) >= _FEWEST_FAILURES and self._is_worse_at(self.alpha)

    @property
    def is_undecided(self) -> bool:
        """Whether the difference is too large to dismiss, with too few trials to be sure."""
        lead = len(failed(self.suspect)) - len(failed(self.control))
        return lead >= 2 and self._is_worse_at(_NOISE) and not self.differs

    @property
    def is_almost_decided(self) -> bool:
        """Whether so few trials are missing that no other experiment is a better use of the time."""
        return self.is_undecided and self._is_worse_at(10 * self.alpha)

    @property
    def is_severe(self) -> bool:
        """Whether the suspect fails too often, or too badly, for a weak model on a sound server."""
        mild = failed(self.suspect, _OF_A_WEAK_MODEL)
        return rate(self.suspect).value > 0.5 or len(mild) < len(failed(self.suspect)) / 2

    def cause(self, id: CauseId, evidence: str, fix: str = "", strength: Strength = SHOWN) -> Cause:
        return blame(id, strength, evidence, {self.names[0]: self.suspect, self.names[1]: self.control}, fix)

    def _is_worse_at(self, alpha: float) -> bool:
        return self.suspect_is_worse and fisher_test(rate(self.suspect), rate(self.control)) <= alpha


def rule_out(subject: str, opening: str, outcomes: Outcomes) -> RuledOut | NotTested:
    """Rules a cause out as far as these trials allow. If they are too few or too bad, it stays untested."""
    seen = rate(outcomes)
    counts = f"{opening}, {seen.failures} of {seen.replies} failed"
    if seen.high < _USELESS_BOUND and len(failed(outcomes, BROKEN)) < max(3, seen.replies / 10):
        return RuledOut(subject, f"{counts}, which excludes a rate above {percent(seen.high)}.")
    return NotTested(subject, f"{counts}, which does not rule it out.")
