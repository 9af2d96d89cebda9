"""A set of requests in figures, and what one set lacks beside another."""

from collections import Counter
from typing import NamedTuple

from rerail.report import BUCKETS, bucket_of
from rerail.tools.coverage.measure import CONTENTS, SCRIPTS, Measure

MATTERS = 0.05  # of the traffic
_LACKING = 0.25  # of the traffic's share


class Profile:
    def __init__(self) -> None:
        self.requests: Counter[str] = Counter()  # by bucket
        self.tokens: Counter[str] = Counter()
        self.longest = 0
        self.logged = 0  # requests whose length is the server's own count
        self.mix = [0.0] * (len(SCRIPTS) + len(CONTENTS))

    def add(self, measure: Measure, logged_tokens: int | None = None) -> None:
        tokens = logged_tokens or measure.tokens
        self.requests[bucket_of(tokens)] += 1
        self.tokens[bucket_of(tokens)] += tokens
        self.longest = max(self.longest, tokens)
        self.logged += bool(logged_tokens)
        if measure.tokens:
            self.mix = [mine + more for mine, more in zip(self.mix, measure.mix, strict=True)]

    @property
    def shares(self) -> dict[str, dict[str, float]]:
        """The shares by facet and label. A facet is empty if the log had no text to tell it from."""
        return {
            "requests": _shares({bucket: self.requests[bucket] for bucket in BUCKETS}),
            "length": _shares({bucket: self.tokens[bucket] for bucket in BUCKETS}),
            "script": _shares(dict(zip(SCRIPTS, self.mix, strict=False))),
            "content": _shares(dict(zip(CONTENTS, self.mix[len(SCRIPTS) :], strict=True))),
        }


def _shares(amounts: dict[str, float]) -> dict[str, float]:
    total = sum(amounts.values())
    return {label: amount / total for label, amount in amounts.items() if total}


class Gap(NamedTuple):
    facet: str
    label: str
    traffic: float  # shares of the tokens
    calibration: float


def buckets_that_matter(traffic: Profile) -> list[str]:
    """The lengths with enough of the traffic's requests, as short ones have, or of its tokens, as long ones have."""
    shares = traffic.shares
    return [bucket for bucket in BUCKETS if max(shares["requests"][bucket], shares["length"][bucket]) >= MATTERS]


def gaps(calibration: Profile, traffic: Profile) -> list[Gap]:
    """Lists what the calibration set lacks. A length is a gap only if it falls short in both requests and tokens."""
    ours, theirs = calibration.shares, traffic.shares

    def lacks(facet: str, label: str) -> bool:
        return ours[facet].get(label, 0) < _LACKING * theirs[facet][label]

    found = [("length", b) for b in buckets_that_matter(traffic) if lacks("length", b) and lacks("requests", b)]
    for facet in ("script", "content"):
        found += [(facet, label) for label, share in theirs[facet].items() if share >= MATTERS and lacks(facet, label)]
    return [Gap(facet, label, theirs[facet][label], ours[facet].get(label, 0)) for facet, label in found]
