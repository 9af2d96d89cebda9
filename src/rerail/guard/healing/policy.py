"""What the user wants the guard to do."""

from dataclasses import dataclass
from typing import Literal

from rerail.guard.detection import KINDS

Mode = Literal["off", "observe", "stop", "heal"]


@dataclass(frozen=True)
class Policy:
    mode: Mode = "heal"
    hold_all: bool = False
    keep_sampling: bool = False
    max_reasoning: int | None = None  # in tokens
    has_fallback: bool = False
    sensitivity: str = "normal"
    markers: tuple[str, ...] = ()
    kinds: tuple[str, ...] = tuple(KINDS)
    served_model: str = ""  # clients often use an alias, which hides the marker family
