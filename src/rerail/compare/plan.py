"""What a run will be able to say, before it starts."""

from collections.abc import Iterator

from rerail.compare.intervals import ALPHA, rate_of_count
from rerail.compare.power import detectable, replies_needed
from rerail.compare.workload import Settings
from rerail.report import Rate, counted, percent

_BASE_RATES = (0.003, 0.03, 0.3)
_RARE = (0.003, 0.006)


def forecast(settings: Settings, arms: int) -> Iterator[str]:
    samples, distinct = settings.samples, settings.distinct
    yield f"{counted(samples, 'reply', 'replies')} an arm {_reach(samples, arms)}."
    if distinct and distinct < samples and not settings.few_prompts:
        yield f"If failures cling to a few of the {distinct:,} prompts, they {_reach(distinct, arms)}."
    needed = replies_needed(*_RARE, _alpha(arms))
    if arms > 1 and samples < round(needed, -2):
        yield f"Telling {percent(_RARE[0])} from {percent(_RARE[1])} takes about {round(needed, -2):,.0f}."


def _reach(replies: int, arms: int) -> str:
    if arms == 1:
        return f"can at best show a failure rate to be under {percent(rate_of_count(Rate(0, replies)).high)}"
    pairs = [(rate, worse) for rate in _BASE_RATES if (worse := detectable(rate, replies, _alpha(arms)))]
    if not pairs:
        return "can show no difference at all"
    return "can probably tell a failure rate of " + ", or ".join(f"{percent(a)} from {percent(b)}" for a, b in pairs)


def _alpha(arms: int) -> float:
    return ALPHA / max(1, arms - 1)
