"""A rate with its interval, and the test of one rate against another."""

from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist
from typing import Any

from rerail.report.words import percent

ALPHA = 0.05


@dataclass(frozen=True)
class Rate:
    failures: int = 0
    replies: int = 0

    @property
    def value(self) -> float:
        return self.failures / self.replies if self.replies else 0.0

    def bounds(self, alpha: float = ALPHA) -> tuple[float, float]:
        """Wilson's interval, which stays honest for few replies and for no failures."""
        z = NormalDist().inv_cdf(1 - alpha / 2)
        middle, spread = self.failures + z**2 / 2, z * sqrt(self.failures * (1 - self.value) + z**2 / 4)
        low, high = (middle - spread) / (self.replies + z**2), (middle + spread) / (self.replies + z**2)
        return low if self.failures else 0.0, high if self.failures < self.replies else 1.0

    @property
    def low(self) -> float:
        return self.bounds()[0]

    @property
    def high(self) -> float:
        return self.bounds()[1]

    @property
    def interval(self) -> str:
        return " to ".join(map(percent, self.bounds()))

    def as_json(self, counting: str = "failures") -> dict[str, float]:
        low, high = self.bounds()
        return {"replies": self.replies, counting: self.failures, "rate": self.value, "low": low, "high": high}

    def __add__(self, other: "Rate") -> "Rate":
        return Rate(self.failures + other.failures, self.replies + other.replies)

    def __str__(self) -> str:
        return f"{percent(self.value)} (95% interval {self.interval})"


def fisher_test(suspect: Rate, control: Rate) -> float:
    """The one-sided p: the chance of so many of the failures falling to the suspect, if both failed alike."""
    from scipy.stats import fisher_exact  # takes a second to load, which a clean scan is spared

    table: Any = [[rate.failures, rate.replies - rate.failures] for rate in (suspect, control)]
    p = fisher_exact(table, alternative="greater").pvalue
    return float(f"{p:.12g}")  # small tables land right on thresholds, as 3 of 3 against 0 of 3 does on 0.05
