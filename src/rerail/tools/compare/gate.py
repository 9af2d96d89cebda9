"""Decides whether the arms pass.

An arm fails if it has significantly more failures or fewer right answers than the first, or if its rate is above its
limit. Without --max-rate, a lone arm may not fail at all, and a later arm fails if its whole interval lies above 50%,
however bad the first is. A limit of 0 asks only that no reply of the sample fails.

An arm is inconclusive if:

- the interval of its rate reaches above the limit;
- it looks 10 points worse than the first, but not significantly, or its interval allows 50 points more failures;
- it would not pass if each of its errors had hidden a failure, or over 5% of its requests ended in an error; or
- it is unfinished.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from rerail.report import Rate, counted, percent
from rerail.tools.compare.figures import FAILED, LIMITED, RIGHT, Figures
from rerail.tools.compare.intervals import Difference
from rerail.tools.compare.saved import Measured
from rerail.tools.status import Conclusion

Verdict = Literal["pass", "fail", "inconclusive"]
MOST_ERRORS = 0.05  # of an arm's requests; beyond it, the rest no longer stands for the workload
_WORRYING = 0.1  # a loss this large is no pass, even if chance could explain it
_MOST = 0.5  # no build may fail this often, and no sample that allows such a loss can pass one
_WHAT = {FAILED: "failures", RIGHT: "right answers", LIMITED: "length-limited replies"}


class Ruling(NamedTuple):
    verdict: Verdict
    sentence: str
    good: bool = False  # more than a pass
    doubt: str = ""  # why it is inconclusive, for the headline


def conclusion_of(rulings: Sequence[Ruling], doubts: Sequence[str]) -> Conclusion:
    """`doubts` are those of the run as a whole."""
    found = any(ruling.verdict == "fail" for ruling in rulings)
    return Conclusion(found, [*(ruling.doubt for ruling in rulings if ruling.doubt), *doubts])


def rulings_on(arms: Sequence[Figures], max_rate: float | None) -> Iterator[Ruling]:
    """Judges each arm. Failures and right answers can each fail it, by one side of a 95% interval."""
    for arm in arms[1:]:
        for measure in (FAILED, RIGHT) if FAILED in arm.differences else (LIMITED,):
            if measure in arm.differences:
                yield _on_a_difference(arms[0], arm, measure)
    for arm in arms:
        if not isinstance(arm.source, Measured):
            continue
        limit = max_rate
        if limit is None and len(arms) == 1:
            limit = 0
        elif limit is None and arm is not arms[0] and arm.rates[FAILED].low > _MOST:  # as bad as the first, perhaps
            limit = _MOST
        if limit is not None and arm.rates[FAILED].replies:
            yield _on_a_rate(arm, limit)
        yield from _on_errors(arm, arm.source, limit)


def points(share: float, *, signed: bool = True) -> str:
    """Writes a share in percentage points."""
    digits = 0 if not share or abs(share) >= 0.1 else 1 if abs(share) >= 0.01 else 2 if abs(share) >= 0.0001 else 3
    return f"{100 * share:+.{digits}f}" if signed and share else f"{100 * abs(share):.{digits}f}"


def _verdict_on_a_difference(difference: Difference, measure: str) -> Verdict:
    if measure == RIGHT:  # often only a few of the samples have an answer
        return "fail" if difference.high < 0 else "inconclusive" if difference.value <= -_WORRYING else "pass"
    if difference.low > 0:
        return "fail"
    return "inconclusive" if difference.value >= _WORRYING or difference.high > _MOST else "pass"


def _verdict_on_a_rate(rate: Rate, limit: float) -> Verdict:
    """No sample can show that a rate is 0, so that limit speaks of the sample itself."""
    if rate.value > limit:
        return "fail"
    return "inconclusive" if 0 < limit < rate.high else "pass"


def _on_a_difference(first: Figures, arm: Figures, measure: str) -> Ruling:
    what, difference = _WHAT[measure], arm.differences[measure]
    verdict, (value, low, high, *_) = _verdict_on_a_difference(difference, measure), difference
    rates = f"{percent(round(difference.baseline + value, 12))} against {percent(difference.baseline)}"
    figures = f"{rates}, or {points(value)} points (95% interval {points(low)} to {points(high)})"
    if verdict == "inconclusive":
        doubt = f"there are too few samples to compare the {what} of {arm.name}"
        return Ruling(verdict, f"{arm.name} may be worse than {first.name} in {what}: {figures}.", doubt=doubt)
    if low <= 0 <= high:
        more, fewer = (points(bound, signed=False) for bound in (high, low))
        return Ruling(
            verdict,
            f"No difference found in {what} between {arm.name} and {first.name}: {rates}. "
            f"That excludes a rise of over {more} points, and a fall of over {fewer}.",
        )
    sentence = f"{arm.name} has {'more' if low > 0 else 'fewer'} {what} than {first.name}: {figures}."
    return Ruling(verdict, sentence, good=verdict == "pass")


def _on_a_rate(arm: Figures, limit: float) -> Ruling:
    rate, the_limit = arm.rates[FAILED], f"the limit of {100 * limit:g}%"
    found = f"{arm.name} failed in {rate.failures:,} of {counted(rate.replies, 'reply', 'replies')}: {rate}."
    verdict = _verdict_on_a_rate(rate, limit)
    if verdict == "inconclusive":
        doubt = f"there are too few samples to show that {arm.name} is within {the_limit}"
        return Ruling(verdict, f"{found} The true rate may be above {the_limit}.", doubt=doubt)
    if verdict == "pass":
        return Ruling(verdict, f"{found} That is within {the_limit}." if limit else found, good=True)
    reason = f"That is above {the_limit}." if limit else "To allow some failures, set --max-rate."
    return Ruling(verdict, f"{found} {reason}")


def _on_errors(arm: Figures, measured: Measured, limit: float | None) -> Iterator[Ruling]:
    errors, sent, samples = measured.errors, len(measured.results), measured.settings.samples
    if errors:
        count = f"{len(errors):,} of {counted(sent, 'request')}"
        sentence = f"{arm.name}: {count} ended in an error, and count in no rate. The last was: {errors[-1].error}"
        may_break_the_limit = limit is not None and _verdict_on_a_rate(arm.worst_rate, limit) != "pass"
        if may_break_the_limit or len(errors) > MOST_ERRORS * sent:
            yield Ruling("inconclusive", sentence, doubt=f"{count} to {arm.name} ended in an error")
        else:
            yield Ruling("pass", sentence)
    worst = arm.worst_difference
    if worst and _verdict_on_a_difference(worst, FAILED) != "pass":
        sentence = f"If the errors all went against {arm.name}, it would fail {points(worst.value)} points more often."
        yield Ruling("inconclusive", sentence, doubt=f"errors may hide a rise in the failures of {arm.name}")
    if sent < samples:
        doubt = f"{arm.name} is unfinished, at {sent:,} of {counted(samples, 'request')}"
        yield Ruling("inconclusive", f"{doubt}. To resume it, run its command again.", doubt=doubt)
