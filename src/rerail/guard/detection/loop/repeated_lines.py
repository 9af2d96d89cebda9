"""Long loops of lines that are not prose: equations, boards and code that come round in no fixed order."""

import re
from collections import Counter

from rerail.guard.detection.finding import excerpt
from rerail.guard.detection.loop.suspicion import Suspicion
from rerail.guard.detection.loop.wording import PADDING, STACK_FRAME

_SPAN = 3072
_LINE_END = re.compile(r"\n|\\n")
_WORDING = re.compile(r"\w[\w ]*")
_WORD = re.compile(r"[^\W\d_]{3}")
_DATA = (re.compile(r"""["']: """), PADDING, STACK_FRAME)


class RepeatedLines:
    """Pages in which no line is new, and the lines are few."""

    def __init__(self) -> None:
        self._checked = 0
        self._suspicion: Suspicion | None = None

    def step(self, text: str, chunk: str, end: int) -> Suspicion | None:
        if len(text) < _SPAN or end - self._checked < 256:
            return self._suspicion
        self._checked = end
        if not (line := _repeated_line(text)):
            self._suspicion = None
            return None
        onset = self._suspicion.onset if self._suspicion else end - _SPAN // 2
        self._suspicion = Suspicion(onset, end - onset, _SPAN, f"{excerpt(line)} keeps coming back", unit=_SPAN // 2)
        return self._suspicion


def _repeated_line(text: str) -> str:
    """The line that takes most room in the last half span, if every line there is on its third use."""
    recent = [line for line in _LINE_END.split(text[-_SPAN // 2 :])[1:-1] if line.strip()]
    if len(recent) < 8 or not all(text.count(line) > 2 for line in dict.fromkeys(reversed(recent))):
        return ""
    # Moves, labels, grids and records are drawn from a small pool too, but they have one form or no words.
    forms = Counter(_WORDING.sub("w", line) for line in recent)
    worded = [line for line in recent if _WORD.search(line) and not any(data.search(line) for data in _DATA)]
    if max(forms.values()) > 0.8 * len(recent) or len(worded) < len(recent) / 5:
        return ""
    return max(worded, key=lambda line: len(line) * recent.count(line)).strip()
