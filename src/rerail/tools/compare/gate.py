"""Whether the arms pass."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from rerail.report import counted, percent
from rerail.tools.compare.figures import FAILED, LIMITED, RIGHT, Figures
from rerail.tools.compare.saved import Measured

Verdict = Literal["pass", "fail", "inconclusive"]
EXIT_STATUS: dict[Verdict, int] = {"pass": 0, "fail": 1, "inconclusive": 2}
MOST_ERRORS = 0.05  # of an arm's requests; they may hide failures


class Ruling(NamedTuple):
    verdict: Verdict
    sentence: str
    good: bool = False  # more than a pass


def verdict_of(rulings: Sequence[Ruling]) -> Verdict:
    verdicts = {ruling.verdict for ruling in rulings}
    return "fail" if "fail" in verdicts else "inconclusive" if "inconclusive" in verdicts else "pass"


def rulings_on(arms: Sequence[Figures], max_rate: float | None) -> Iterator[Ruling]:
    """Judges each arm. Failures and right answers can each fail it, by one side of a 95% interval."""
    for arm in arms[1:]:
        for measure in (FAILED, RIGHT) if FAILED in arm.differences else (LIMITED,):
            if measure in arm.differences:
                yield _on_a_difference(arms[0], arm, measure)
    for arm in arms:
        if isinstance(arm.source, Measured):
            if arm.rates[FAILED].replies and (max_rate is not None or len(arms) == 1):
                yield _on_a_rate(arm, max_rate)
            yield from _on_errors(arm.name, arm.source)


def points(share: float, *, signed: bool = True) -> str:
    """Writes a share in percentage points."""
    digits = 0 if not share or abs(share) >= 0.1 else 1 if abs(share) >= 0.01 else 2 if abs(share) >= 0.0001 else 3
    return f"{100 * share:+.{digits}f}" if signed and share else f"{100 * abs(share):.{digits}f}"


def _on_a_difference(first: Figures, arm: Figures, measure: str) -> Ruling:
    what = {FAILED: "failures", RIGHT: "right answers", LIMITED: "length-limited replies"}[measure]
    value, low, high, *_ = arm.differences[measure]
    rates = f"{percent(arm.rates[measure].value)} against {percent(first.rates[measure].value)}"
    if low <= 0 <= high:
        more, fewer = (points(bound, signed=False) for bound in (high, low))
        return Ruling(
            "pass",
            f"No difference found in {what} between {arm.name} and {first.name}: {rates}. "
            f"That excludes a rise of over {more} points, and a fall of over {fewer}.",
        )
    worse = (low > 0) != (measure == RIGHT)
    return Ruling(
        "fail" if worse else "pass",
        f"{arm.name} has {'more' if low > 0 else 'fewer'} {what} than {first.name}: {rates}, "
        f"or {points(value)} points (95% interval {points(low)} to {points(high)}).",
        good=not worse,
    )


def _on_a_rate(arm: Figures, limit: float | None) -> Ruling:
    rate = arm.rates[FAILED]
    found = f"{arm.name} failed in {rate.failures:,} of {counted(rate.replies, 'reply', 'replies')}: {rate}."
    if limit is None:
        return Ruling("pass", found, good=not rate.failures)
    if rate.value > limit:
        return Ruling("fail", f"{found} That is above the limit of {100 * limit:g}%.")
    doubt = ", but the sample is too small to show that it stays so" if rate.high > limit else ""
    return Ruling("pass", f"{found} That is within the limit of {100 * limit:g}%{doubt}.", good=not doubt)


def _on_errors(name: str, arm: Measured) -> Iterator[Ruling]:
    errors, sent = arm.errors, len(arm.results)
    if errors:
        yield Ruling(
            "inconclusive" if len(errors) > MOST_ERRORS * sent else "pass",
            f"{name}: {len(errors):,} of {counted(sent, 'request')} ended in an error, and are in no rate. "
            f"The last: {errors[-1].error}",
        )
    if sent < arm.settings.samples:
        yield Ruling(
            "inconclusive",
            f"{name} is unfinished, at {sent:,} of {counted(arm.settings.samples, 'request')}. "
            "To go on, run its command again.",
        )
