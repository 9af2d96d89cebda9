"""A comparison as JSON."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from rerail.guard.wire.events import Json
from rerail.tools.compare.figures import FAILED, LIMITED, Figures, Rates
from rerail.tools.compare.gate import Ruling, verdict_of
from rerail.tools.compare.run import Run
from rerail.tools.compare.saved import Measured

_EXAMPLES = 20  # of each arm


def data_of(run: Run, arms: Sequence[Figures], rulings: Sequence[Ruling], notes: Sequence[str]) -> Json:
    return {
        "verdict": verdict_of(rulings),
        "findings": [ruling.sentence for ruling in rulings],
        "notes": notes,
        "arms": [_arm(arm) for arm in arms],
        "settings": msgspec.to_builtins(run.settings),
        "sources": [source.as_json() for source in run.sources],
    }


def examples_of(arm: Measured) -> list[Json]:
    """One of each kind comes before a second of any."""
    ranked, seen = [], Counter[str]()
    for reply in arm.replies:
        if failure := reply.failure:
            seen[failure.kind] += 1
            where = {"sample": reply.index + 1, "prompt": reply.origin, "prompt_tokens": arm.context_of(reply)}
            what = {"kind": failure.kind, "channel": failure.channel, "reason": failure.reason}
            ranked.append(
                (seen[failure.kind], where | what | {"before": failure.excerpt[0], "after": failure.excerpt[1]})
            )
    return [example for _, example in sorted(ranked, key=lambda pair: pair[0])[:_EXAMPLES]]


def _arm(figures: Figures) -> Json:
    """For a published count, the headline figures are of length-limited replies."""
    arm = figures.source
    shared = {
        "rates": _rates(figures.rates),
        "differences": {measure: difference._asdict() for measure, difference in figures.differences.items()},
    }
    if not isinstance(arm, Measured):
        return {"name": figures.name, "url": None, **figures.rates[LIMITED].as_json(), **shared}
    return {
        **msgspec.structs.asdict(arm.arm),
        "name": figures.name,
        "file": arm.file,
        **figures.rates[FAILED].as_json(),
        "errors": len(arm.errors),
        "error_messages": dict(Counter(result.error for result in arm.errors).most_common(_EXAMPLES)),
        "tokens": arm.tokens,
        "wasted_tokens": arm.wasted_tokens,
        "guard_actions": dict(Counter(reply.guard_action for reply in arm.replies if reply.guard_action)),
        **shared,
        "by_length": {label: _rates(rates) for label, rates in figures.by_length.items()},
        "by_suite": {label: _rates(rates) for label, rates in figures.by_suite.items()},
        "examples": examples_of(arm),
    }


def _rates(rates: Rates) -> Json:
    return {measure: rate.as_json(counting="count") for measure, rate in rates.items() if rate.replies}
