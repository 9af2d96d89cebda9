"""What a loop rule reports."""

from typing import NamedTuple

MIN_REPETITION = 144
"""Characters of repetition that raise a suspicion."""


class EndFactors(NamedTuple):
    """How much of the usual evidence is enough when the reply stops while it is suspect."""

    ended: float
    unfinished: float  # in mid-sentence
    cut_off: float  # by a token limit


DATA = EndFactors(1, 1, 1)  # a healthy table or grid can look like this, so nothing but its length confirms it
PATTERN = EndFactors(1, 0.7, 0.6)
PASSAGE = EndFactors(0.7, 0.7, 0.6)  # three whole copies still pass
SENTENCES = EndFactors(0.7, 0.45, 0.45)  # their evidence starts only with a third copy


class Suspicion(NamedTuple):
    onset: int
    evidence: float
    needed: float
    reason: str
    end_factors: EndFactors = PATTERN
    unit: int = 0  # the most characters that one copy takes, if the user has asked for a number of them
