"""A rate and its 95% Wilson interval, which stays honest for few replies and for no failures."""

from dataclasses import dataclass
from math import sqrt

from rerail.report.words import percent

_Z = 1.959963984540054


@dataclass(frozen=True)
class Rate:
    failures: int
    replies: int

    @property
    def value(self) -> float:
        return self.failures / self.replies if self.replies else 0.0

    @property
    def low(self) -> float:
        if not self.failures:
            return 0.0
        spread = _Z * sqrt(self.failures * (1 - self.value) + _Z**2 / 4)
        return (self.failures + _Z**2 / 2 - spread) / (self.replies + _Z**2)

    @property
    def high(self) -> float:
        return 1 - Rate(self.replies - self.failures, self.replies).low

    @property
    def interval(self) -> str:
        return f"{percent(self.low)} to {percent(self.high)}"

    def as_json(self) -> dict[str, float]:
        return {
            "replies": self.replies,
            "failures": self.failures,
            "rate": self.value,
            "low": self.low,
            "high": self.high,
        }

    def __add__(self, other: "Rate") -> "Rate":
        return Rate(self.failures + other.failures, self.replies + other.replies)

    def __str__(self) -> str:
        return f"{percent(self.value)} (95% interval {self.interval})"
