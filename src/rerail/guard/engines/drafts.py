"""Draft acceptance. A looping model accepts nearly every speculated token; a healthy one 50 to 90%."""

import re
from collections import deque

_WINDOW = 64  # drafted tokens that make a recent rate
_BASELINE_MEMORY = 50_000  # drafted tokens
_BASELINE_NEEDS = 256
_LOOPING, _USABLE_BASELINE = 0.97, 0.92
_SERIES = re.compile(r"^\w+:(spec_\w+)(?:\{.*\})? (\d[-+.\deE]*)", re.MULTILINE)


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
        self._counters: tuple[float, float] | None = None

    @property
    def baseline(self) -> float | None:
        return self._accepted / self._drafted if self._drafted >= _BASELINE_NEEDS else None

    def learn(self, drafted: float, accepted: float) -> None:
        fading = max(0.0, 1 - drafted / _BASELINE_MEMORY)
        self._drafted, self._accepted = self._drafted * fading + drafted, self._accepted * fading + accepted

    def looks_like_a_loop(self, rate: float | None) -> bool:
        return rate is not None and rate >= _LOOPING and (self.baseline or 1) <= _USABLE_BASELINE

    def read_metrics(self, text: str) -> bool:
        """Takes a page of `/metrics`, and says whether it tells of drafts."""
        series: dict[str, list[float]] = {}
        for name, value in _SERIES.findall(text):
            series.setdefault(name, []).append(float(value))
        if gauges := series.get("spec_accept_rate"):  # SGLang
            drafted, accepted = float(_WINDOW), _WINDOW * sum(gauges) / len(gauges)
        elif "spec_decode_num_draft_tokens_total" in series:
            now = (
                sum(series["spec_decode_num_draft_tokens_total"]),
                sum(series.get("spec_decode_num_accepted_tokens_total", ())),
            )
            before, self._counters = self._counters or now, now
            drafted, accepted = now[0] - before[0], now[1] - before[1]
        else:
            return False
        self.recent = accepted / drafted if drafted > 0 and accepted > 0 else None
        if self.recent is not None and self.recent < _LOOPING:
            self.learn(drafted, accepted)
        return True
