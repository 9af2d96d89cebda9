"""What the user wants the guard to do with one request."""

from dataclasses import dataclass, field
from typing import Literal

from rerail.guard.detection import KINDS
from rerail.guard.healing.false_alarms import FalseAlarm

Mode = Literal["off", "observe", "stop", "heal"]
DEFAULT_LAG = 30.0


@dataclass(frozen=True)
class Policy:
    mode: Mode = "heal"
    hold_all: bool = False
    lag: float = DEFAULT_LAG  # the longest that text waits, in seconds
    least_lag: int = 16  # characters behind the newest, so that a repeat is seen before its start has gone out
    keep_sampling: bool = False
    max_reasoning: int | None = None  # in tokens
    max_repeats: int | None = None  # of a call with the same result, after which the turn ends
    cut_early: bool = False  # gets a whole reply as a stream, so that a failure need not run to its end
    has_fallback: bool = False
    sensitivity: str = "normal"
    markers: tuple[str, ...] = ()
    kinds: tuple[str, ...] = tuple(KINDS)
    checkpoint: str = ""  # clients often use an alias, which hides the family of the model's markers
    false_alarms: frozenset[FalseAlarm] = field(default=frozenset(), repr=False)
    keys: tuple[str, ...] = field(default=(), repr=False)  # the client's own, which are masked in excerpts
