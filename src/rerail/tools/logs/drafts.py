"""Stretches of an engine's log in which nearly every speculated token was accepted, as happens in a loop.

A stretch is marked when at least 97% of 256 or more drafted tokens were accepted, unless the rest of the log is above
92% too. The engines log the average of a batch, which can hide one looping request. Where SGLang drafts a tree, the
share is that of the one path that can be accepted, so the log must include the server's start.
"""

import re
from dataclasses import dataclass, replace

from rerail.guard.engines.drafts import looks_like_a_loop, of_a_chain

_VLLM = re.compile(r"SpecDecoding metrics:.{0,200}?Accepted: (?P<accepted>\d+) tokens, Drafted: (?P<drafted>\d+)")
_LLAMACPP = re.compile(r"draft acceptance[^(]{0,30}\( *(?P<accepted>\d+) accepted / *(?P<drafted>\d+) generated")
_RATE_ONLY = re.compile(r"accept rate: (?P<share>\d\.\d+)|Draft acceptance rate: (?P<percent>\d+(?:\.\d+)?)%")
_TREE = re.compile(r"speculative_(num_steps|num_draft_tokens)(?:=|': )([1-9]\d{0,3})\b")
_CLOCK = re.compile(r"(?:(?:\d{4}-)?\d\d-\d\d[ T])?\d\d:\d\d:\d\d")
_DRAFTED_IF_UNSAID = 128  # SGLang logs every 40 steps, of three drafts or more
_ENOUGH_DRAFTS = 256  # a short run of full acceptance is any copied line
_TYPICAL = 0.7  # a healthy server's acceptance, for as long as this one's is not known


@dataclass
class Stretch:
    line: int
    since: str  # as the log writes it
    last_line: int = 0
    until: str = ""
    drafted: float = 0
    accepted: float = 0
    usual: float | None = None  # the acceptance in the rest of the log

    @property
    def acceptance(self) -> float:
        return self.accepted / self.drafted


class Acceptance:
    """Collects the readings of one log, line by line."""

    def __init__(self) -> None:
        self.readings = 0
        self._drafted = self._accepted = 0.0  # outside the stretches
        self._stretches: list[Stretch] = []
        self._open: Stretch | None = None
        self._steps = self._draft_tokens = 0

    def read_settings(self, text: str) -> None:
        """Reads SGLang's arguments. Of a tree of drafts only one path can be accepted, but its rate counts them all."""
        tree = {name: int(value) for name, value in _TREE.findall(text)}
        self._steps, self._draft_tokens = tree.get("num_steps", 0), tree.get("num_draft_tokens", 0)

    def read(self, text: str, line: int) -> None:
        drafted, accepted = _reading(text)
        if not drafted:
            return
        self.readings += 1
        accepted = drafted * of_a_chain(accepted / drafted, self._steps, self._draft_tokens)
        if not looks_like_a_loop(accepted / drafted, _TYPICAL):
            self._drafted, self._accepted, self._open = self._drafted + drafted, self._accepted + accepted, None
            return
        clock = match[0] if (match := _CLOCK.search(text)) else ""
        if self._open is None:
            self._open = Stretch(line, clock)
            self._stretches.append(self._open)
        self._open.last_line, self._open.until = line, clock
        self._open.drafted += drafted
        self._open.accepted += accepted

    def stretches(self) -> list[Stretch]:
        """Those that are long enough to tell, and none on a server whose acceptance is always high."""
        usual = self._accepted / self._drafted if self._drafted >= _ENOUGH_DRAFTS else None
        long = (replace(stretch, usual=usual) for stretch in self._stretches if stretch.drafted >= _ENOUGH_DRAFTS)
        return [stretch for stretch in long if looks_like_a_loop(stretch.acceptance, usual or _TYPICAL)]


def _reading(text: str) -> tuple[float, float]:
    if match := _VLLM.search(text) or _LLAMACPP.search(text):
        return float(match["drafted"]), float(match["accepted"])
    if match := _RATE_ONLY.search(text):
        return _DRAFTED_IF_UNSAID, _DRAFTED_IF_UNSAID * float(match["share"] or float(match["percent"]) / 100)
    return 0, 0
