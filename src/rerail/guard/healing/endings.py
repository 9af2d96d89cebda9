"""What the last text of a reply shows: a repetition that the engine stopped."""

from os.path import commonprefix
from typing import NamedTuple

_TAIL, _LONGEST_PERIOD = 8000, 2000  # characters


class Repetition(NamedTuple):
    onset: int  # where the second copy begins
    copies: int


def final_repetition(text: str) -> Repetition:
    """Finds the longest run of exact copies at the end of a text."""
    backwards, best = text[-_TAIL:][::-1], Repetition(len(text), 1)
    for period in range(1, min(_LONGEST_PERIOD, len(backwards) // 2) + 1):
        run = len(commonprefix([backwards, backwards[period:]]))  # noqa: RUF071 (these are not paths)
        if run >= period and len(text) - run < best.onset:
            best = Repetition(len(text) - run, 1 + run // period)
        if run + period == len(backwards):
            break
    return best
