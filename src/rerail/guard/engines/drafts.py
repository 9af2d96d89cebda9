"""Draft acceptance. A looping model accepts nearly every speculated token; a healthy one 50 to 90%."""

import re
from collections import deque
from typing import NamedTuple

from rerail.guard.wire.events import Usage

_WINDOW = 64  # drafted tokens that make a recent rate
_BASELINE_MEMORY = 50_000  # drafted tokens
_BASELINE_NEEDS = 256
_LOOPING, _USABLE_BASELINE = 0.97, 0.92


class DraftTotals(NamedTuple):
    """Tokens drafted and accepted since the engine started."""

    drafted: float = 0
    accepted: float = 0


def draft_totals(metrics_text: str) -> DraftTotals | None:
    """Reads the draft counters from a page of `/metrics`. Returns None if it has none."""
    drafted = _series(metrics_text, "spec_decode_num_draft_tokens_total")
    accepted = _series(metrics_text, "spec_decode_num_accepted_tokens_total")
    return DraftTotals(sum(drafted), sum(accepted)) if drafted else None


def draft_gauge(metrics_text: str) -> float | None:
    """Reads the recent acceptance that SGLang reports in place of counters. Returns None if the page has none."""
    if not (gauges := _series(metrics_text, "spec_accept_rate")):
        return None
    steps, tokens = (
        max(_series(metrics_text, name), default=0) for name in ("spec_num_steps", "spec_num_draft_tokens")
    )
    return of_a_chain(sum(gauges) / len(gauges), steps, tokens)


def of_a_chain(rate: float, steps: float, draft_tokens: float) -> float:
    """Converts SGLang's rate, which counts every token of a tree of drafts, though only one path can be accepted."""
    is_tree = 1 < steps < draft_tokens - 1  # a drafter that writes a whole block at once counts as one step
    return min(1, rate * (draft_tokens - 1) / steps) if is_tree else rate


def draft_rate(before: DraftTotals, after: DraftTotals) -> float | None:
    """Returns the share of drafts accepted between two readings, or None if none was drafted or accepted."""
    drafted, accepted = after.drafted - before.drafted, after.accepted - before.accepted
    return accepted / drafted if drafted > 0 and accepted > 0 else None


def looks_like_a_loop(rate: float, baseline: float) -> bool:
    """Whether nearly every draft is accepted, on a server where that is unusual."""
    return rate >= _LOOPING and baseline <= _USABLE_BASELINE


def _series(metrics_text: str, name: str) -> list[float]:
    values = re.findall(rf"^\w+:{name}(?:\{{.*\}})? (\d[-+.\deE]*)", metrics_text, re.MULTILINE)
    return [float(value) for value in values]


class Window:
    """The recent rate, from running totals."""

    def __init__(self) -> None:
        self._totals: deque[tuple[float, float]] = deque([(0, 0)])

    def add(self, drafted: float, accepted: float) -> None:
        if drafted < self._totals[-1][0]:  # the engine restarted
            self._totals.clear()
        if not self._totals or drafted > self._totals[-1][0]:
            self._totals.append((drafted, accepted))
        while len(self._totals) > 2 and drafted - self._totals[1][0] >= _WINDOW:
            self._totals.popleft()

    @property
    def rate(self) -> float | None:
        (drafted_then, accepted_then), (drafted, accepted) = self._totals[0], self._totals[-1]
        return (accepted - accepted_then) / (drafted - drafted_then) if drafted - drafted_then >= _WINDOW else None


class Drafts:
    """One server's acceptance: its baseline, and the recent rate over all requests where it has metrics."""

    def __init__(self) -> None:
        self.recent: float | None = None
        self._drafted = self._accepted = 0.0
        self._totals: DraftTotals | None = None

    @property
    def baseline(self) -> float | None:
        return self._accepted / self._drafted if self._drafted >= _BASELINE_NEEDS else None

    def learn(self, drafted: float, accepted: float) -> None:
        fading = max(0.0, 1 - drafted / _BASELINE_MEMORY)
        self._drafted, self._accepted = self._drafted * fading + drafted, self._accepted * fading + accepted

    def looks_like_a_loop(self, rate: float | None) -> bool:
        return rate is not None and looks_like_a_loop(rate, self.baseline or 1)

    def read_metrics(self, text: str) -> bool:
        """Takes a page of `/metrics`, and says whether it tells of drafts."""
        if (gauge := draft_gauge(text)) is not None:
            drafted, self.recent = float(_WINDOW), gauge or None
        elif totals := draft_totals(text):
            before, self._totals = self._totals or totals, totals
            drafted, self.recent = totals.drafted - before.drafted, draft_rate(before, totals)
        else:
            return False
        if self.recent is not None and self.recent < _LOOPING:
            self.learn(drafted, drafted * self.recent)
        return True


class Acceptance:
    """One request's acceptance where the engine tells it, and else its server's."""

    def __init__(self, drafts: Drafts) -> None:
        self._drafts, self._window = drafts, Window()

    def rate(self, usage: Usage) -> float | None:
        if not usage.drafted:
            return self._drafts.recent
        self._window.add(usage.drafted, usage.accepted or 0)
        return self._window.rate

    def looks_like_a_loop(self, usage: Usage) -> bool:
        return self._drafts.looks_like_a_loop(self.rate(usage))

    def conclude(self, usage: Usage, *, healthy: bool) -> float | None:
        """Returns the rate at the end of the reply. That of a healthy one adds to the baseline."""
        if not usage.drafted:
            return self._drafts.recent
        if healthy:
            self._drafts.learn(usage.drafted, usage.accepted or 0)
        return self.rate(usage) or (usage.accepted or 0) / usage.drafted
