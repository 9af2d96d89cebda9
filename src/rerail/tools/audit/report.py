"""The report of an audit."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from rerail.guard.masking import masked
from rerail.guard.wire.events import Json
from rerail.report import Block, Excerpt, Plot, Rate, Report, Sentence, Table, counted, percent, sections
from rerail.tools.audit.drift import Drift, onset, severity
from rerail.tools.audit.reply import Reply
from rerail.tools.audit.result import Result
from rerail.tools.audit.sampler import Bias
from rerail.tools.audit.workload import CONDITIONS, Condition
from rerail.tools.logs.source import omissions

_NAMES: dict[Condition, str] = {
    "short": "Short prompt",
    "long": "Long prompt",
    "cached": "Long prompt, cached",
    "load": "Under load",
}
PLACES: dict[Condition, str] = {
    "short": "even after short prompts that run alone",
    "long": "in long contexts",
    "cached": "after a hit in the prefix cache",
    "load": "under load",
}
_SUSPECTS: dict[Condition, str] = {
    "short": "Suspect a quantized KV cache, the decoding kernels or speculative decoding.",
    "long": "Suspect a quantized KV cache, a sliding window or chunked prefill.",
    "cached": "Suspect the prefix cache or its offloading, and try the server without it.",
    "load": "Suspect cache slots that two requests share, or kernels that only a batch uses.",
}
_SUSPECTS_WITH_REFERENCE = _SUSPECTS | {
    "short": "Suspect quantized weights, a quantized KV cache, the RoPE settings or another model.",
    "long": "Suspect the RoPE settings, a quantized KV cache or a sliding window.",
}
_FIRST_BUCKET = 64  # positions; each later bucket is as long as all before it
_DARKEST = 100  # times the limit, from which a token has the full colour
_SHOWN_ERRORS = 3


def report_of(result: Result) -> Report:
    parts = {
        "By condition": _by_condition(result),
        "By position in the context": _by_position(result),
        "The sampler": _sampler(result),
        "The worst reply": _worst_reply(result),
        "Errors": (Sentence(error) for error in list(dict.fromkeys(result.errors))[:_SHOWN_ERRORS]),
        "Not read": omissions(result.sources),
        "Setup": [Sentence(f"{name}: {value}", "note") for name, value in result.setup.items()],
    }
    return Report("rerail audit", [*_summary(result), *sections(parts)], _as_json(result))


def finding(result: Result) -> str:
    """Says in one sentence, with no full stop, what drifts, where, and by how much."""
    if place := result.place:
        start = f", from position {result.onset:,}" if place == "long" and result.onset else ""
        return f"Probabilities drift {PLACES[place]}{start}: {_evidence(result, place)}"
    if bias := next((bias for bias in reversed(result.sampler) if bias.is_shown), None):
        how = f"were drawn {counted(bias.drawn, 'time')}, where their probabilities say {bias.expected:,.0f}"
        return f"The sampler is biased. {bias.kind} {how}"
    if not (drift := result.drift).replies:
        return "An audit was tried"
    return f"No drift was shown in {counted(drift.replies, 'reply', 'replies')} with {counted(drift.tokens, 'token')}"


def _evidence(result: Result, place: Condition) -> str:
    """Gives a figure that shows the drift, since the place's own replies may be too few for that."""
    drifts = result.by_condition
    candidates = [("", drifts[place]), (" over all replies", result.drift)]
    candidates += [(f" in the condition '{_NAMES[condition]}'", drift) for condition, drift in drifts.items()]
    for where, drift in candidates:
        if drift.is_above(result.limit):
            return f"a KL divergence of {_nats(drift.mean)} a token{where} (95% interval {_interval(drift)})"
    return f"a KL divergence of {_nats(max(map(severity, result.replies)))} a token in the worst reply"


def _summary(result: Result) -> Iterator[Block]:
    verdict, headline = result.verdict, result.conclusion.headline(finding(result))
    if verdict == "consistent":
        yield Sentence(f"Consistent. {headline}", "good")
        yield from _excluded(result)
    elif verdict == "drift":
        yield Sentence(f"Drift. {headline}", "bad")
        yield Sentence(_suspects(result))
    else:
        yield Sentence(headline, "bad")
        more = "Give a larger --budget." if result.stopped else "Give more --samples, or prompts with longer answers."
        yield Sentence(result.errors[0] if result.errors else result.obstacle or more)
    if result.stopped:
        yield Sentence(result.stopped, "note")
    if result.other_template:
        yield Sentence("The two servers make different tokens of the same chat. Compare their chat templates.")


def _excluded(result: Result) -> Iterator[Block]:
    highest = max(drift.high or 0 for drift in result.by_condition.values())
    longest = max(position for reply in result.replies for position in reply.divergences)
    rate = Rate(0, min(drift.replies for drift in result.by_condition.values())).high
    yield Sentence(
        f"That excludes a mean KL divergence above {_nats(max(highest, 0.0001))} in any condition, up to "
        f"position {longest:,}. A fault in under {percent(rate)} of one condition's replies could have been missed."
    )
    if not result.has_reference:
        yield Sentence("A fault that the server's prefill shares, as in its weights, takes a --reference.", "note")


def _suspects(result: Result) -> str:
    if not (place := result.place):
        return "Suspect a draft check that is too lax, or sampling settings that override a request's."
    return (_SUSPECTS_WITH_REFERENCE if result.has_reference else _SUSPECTS)[place]


def _by_condition(result: Result) -> Iterator[Block]:
    if not result.replies:
        return
    rows: list[list[str | int | None]] = [
        [_NAMES[condition], drift.replies, drift.tokens, _nats(drift.mean), _interval(drift)]
        for condition, drift in result.by_condition.items()
        if drift.replies
    ]
    yield Table(["Condition", "Replies", "Tokens", "Drift", "95% interval"], rows)
    yield Sentence(f"Drift is the mean KL divergence of a token, in nats. The limit is {result.limit:g}.", "note")
    if {reply.generation.cached for reply in result.under("cached")} == {0}:
        yield Sentence("The server reported no hit in its prefix cache, so no such cache was tested.", "note")


def _buckets(result: Result) -> dict[tuple[int, int], dict[Condition, float]]:
    """The mean divergence of each condition, by the first and the last position of a bucket."""
    values: dict[int, dict[Condition, list[float]]] = defaultdict(lambda: defaultdict(list))
    for reply in result.replies:
        for position, divergence in reply.divergences.items():
            values[max(_FIRST_BUCKET, 2 ** position.bit_length())][reply.sample.condition].append(divergence)
    return {
        (0 if end == _FIRST_BUCKET else end // 2, end - 1): {name: fmean(each) for name, each in values[end].items()}
        for end in sorted(values)
    }


def _by_position(result: Result) -> Iterator[Block]:
    if buckets := _buckets(result):
        points = [[means.get(condition) for condition in CONDITIONS] for means in buckets.values()]
        rows = [
            [f"{first:,} to {last:,}", *(None if mean is None else _nats(mean) for mean in means)]
            for (first, last), means in zip(buckets, points, strict=True)
        ]
        yield Table(["Positions", *_NAMES.values()], rows, plot=Plot(points, result.limit))


def _sampler(result: Result) -> Iterator[Block]:
    if biases := result.sampler:
        rows: list[list[str | int]] = [[b.kind, round(b.expected), b.drawn, _factor(b)] for b in biases]
        yield Table(["Kind", "Expected", "Drawn", "Factor on the odds, 99% interval"], rows)
        yield Sentence("A sound sampler draws each kind as often as expected, which is a factor of 1.", "note")
    elif result.replies and not result.checks_sampler:
        yield Sentence("The sampler was not checked, since this API cannot switch off a server's own settings.", "note")


def _worst_reply(result: Result) -> Iterator[Block]:
    if not (worst := result.worst):
        return
    start, texts = worst.generation.start, result.worst_texts
    position = onset([worst], result.limit)
    sound = len(texts) if position is None else position - start
    shades = [_shade(worst.divergences.get(at, 0), result.limit) for at in range(start, start + len(texts))]
    if masked(text := "".join(texts)) != text:  # a secret spans several tokens
        texts, shades, sound = [masked(text)], [0], 1
    title = f"{_NAMES[worst.sample.condition]}, from {worst.sample.origin}"
    detail = f"Its drift is {_nats(severity(worst))}" + (f", from position {position:,}." if position else ".")
    yield Excerpt(title, detail, "".join(texts[:sound]), "".join(texts[sound:]), [*zip(texts, shades, strict=True)])


def _shade(divergence: float, limit: float) -> float:
    return min(1, divergence / limit / _DARKEST) ** 0.5 if divergence > limit else 0


def _interval(drift: Drift) -> str | None:
    return None if drift.low is None or drift.high is None else f"{_nats(drift.low)} to {_nats(drift.high)}"


def _nats(value: float) -> str:
    return "<0.0001" if value < 0.0001 else f"{value:.4f}" if value < 0.1 else f"{value:,.2f}"


def _factor(bias: Bias) -> str:
    return f"{bias.low:,.2f} to {bias.high:,.2f}" + (", biased" if bias.is_shown else "")


def _as_json(result: Result) -> Json:
    drift, worst = result.drift, result.worst
    return {
        "verdict": result.verdict,
        "summary": result.conclusion.headline(finding(result)),
        "replies": drift.replies,
        "tokens": drift.tokens,
        "limit": result.limit,
        "drift": {"mean": drift.mean, "low": drift.low, "high": drift.high},
        "place": result.place,
        "onset": result.onset,
        "conditions": {condition: drift._asdict() for condition, drift in result.by_condition.items()},
        "positions": [{"first": first, "last": last, **means} for (first, last), means in _buckets(result).items()],
        "sampler": [bias._asdict() | {"biased": bias.is_shown} for bias in result.sampler],
        "worst": _reply_as_json(worst, result) if worst else None,
        "other_template": result.other_template,
        "errors": result.errors,
        "stopped": result.stopped or None,
        "obstacle": result.obstacle or None,
        "sources": [source.as_json() for source in result.sources],
    }


def _reply_as_json(reply: Reply, result: Result) -> Json:
    return {
        "condition": reply.sample.condition,
        "origin": reply.sample.origin,
        "drift": severity(reply),
        "onset": onset([reply], result.limit),
        "text": masked("".join(result.worst_texts)),
        "divergences": reply.divergences,
    }
