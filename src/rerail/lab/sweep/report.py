"""A sweep's figures, as tables and as JSON."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rerail.guard.wire.events import Json
from rerail.lab.faults import describe
from rerail.lab.faults.kv_quantization import KvQuantization
from rerail.lab.faults.speculation import Speculation
from rerail.lab.faults.weight_quantization import WeightQuantization
from rerail.lab.kv.settings import UNQUANTIZED
from rerail.lab.model import Model
from rerail.lab.sweep.plan import Plan
from rerail.lab.sweep.run import Result
from rerail.report import Block, Heading, Rate, Report, Sentence, Table, counted, percent, rate_table
from rerail.tools.logs.source import Source, omissions

_RESAMPLES = 2_000
_NOISE = 1e-5  # nats a token; batches of another shape round otherwise


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Figures:
    """A cell's samples, summed up. `base` is the cell whose divergence this one's is divided by."""

    def __init__(self, result: Result, base: Result, model: Model) -> None:
        self.cell, self.length, samples = result
        self.kinds = Counter(sample.failure for sample in samples if sample.failure)
        self.rate = Rate(self.kinds.total(), len(samples))
        self.cut = sum(sample.cut for sample in samples)

        scored = [sample.scored for sample in samples]
        self.scored = sum(scored)
        self.top1 = ratio([sample.agreed for sample in samples], scored)
        own, others = _divergences(result), _divergences(base)
        self.divergence = ratio(own, scored) if own else None
        self.relative = ratio(own, others) if own and sum(others) > _NOISE * self.scored else None

        kv, weights = self.cell.find(KvQuantization), self.cell.find(WeightQuantization)
        self.kv_bits = fmean(kv.bits_per_element(model.head_dim, s.context) if kv else UNQUANTIZED for s in samples)
        self.weight_bits = weights.bits(model.network) if weights else UNQUANTIZED

        self.drafts_outside = _totals([sample.drafts_outside for sample in samples])
        self.drafts_inside = _totals([sample.drafts_inside for sample in samples])


def ratio(above: Sequence[float], below: Sequence[float]) -> Estimate:
    """Divides two sums, with a 95% Bayesian bootstrap interval over whole replies, whose tokens go together."""
    pairs = np.array([above, below], dtype=float)
    counts = np.random.default_rng(0).dirichlet(np.ones(len(above)), _RESAMPLES)
    low, high = np.quantile(np.divide(*pairs @ counts.T), [0.025, 0.975])
    return Estimate(float(np.divide(*pairs.sum(1))), float(low), float(high))


def _divergences(result: Result) -> list[float]:
    """The divergence of every reply, or of none if one is not finite."""
    finite = [sample.divergence for sample in result.samples if sample.divergence is not None]
    return finite if len(finite) == len(result.samples) else []


def _totals(pairs: Sequence[tuple[int, int]]) -> tuple[int, int]:
    return sum(accepted for accepted, _ in pairs), sum(drafted for _, drafted in pairs)


def report_of(plan: Plan, results: Sequence[Result], sources: Sequence[Source]) -> Report:
    bases = {result.length: result for result in reversed(results) if result.cell.faults}
    figures = [Figures(result, bases[result.length], plan.model) for result in results]
    data = {
        "model": plan.model.name,
        "prompts": len(plan.requests),
        "samples": plan.samples,
        "max_tokens": plan.max_tokens,
        "temperature": plan.temperature,
        "cells": [_as_json(each) for each in figures],
        "sources": [source.as_json() for source in sources],
    }
    return Report("Sweep", [*_blocks(plan, figures), *omissions(sources)], data)


def _blocks(plan: Plan, figures: Sequence[Figures]) -> Iterator[Block]:
    yield Sentence(
        f"{plan.model.name}: {counted(plan.samples, 'reply', 'replies')} a cell to "
        f"{counted(len(plan.requests), 'prompt')}, of at most {counted(plan.max_tokens, 'token')}, "
        f"at temperature {plan.temperature:g}."
    )
    if shared := _shared_opening([each.cell.label for each in figures if each.cell.faults]):
        yield Sentence(f"Every fault is {shared}…")
    rows = {
        each.cell.label.removeprefix(shared) + (f" at {each.length:,}" if each.length else ""): each for each in figures
    }
    yield Heading("Agreement with the faultless model")
    yield Table(
        ["Cell", "KV bits", "Weight bits", "KL", "KL to first", "Top-1"],
        [[label, *_agreement(each)] for label, each in rows.items()],
        spans=[(*each.top1, False) for each in figures],
    )
    yield Sentence(
        "KL is in nats a token, while decoding the faultless model's replies. In brackets are 95% intervals. "
        "KL to first divides by the first fault's on the same replies: an interval that holds 1 shows no difference.",
        "note",
    )
    yield Heading("Failures")
    yield rate_table("Cell", {label: each.rate for label, each in rows.items()})
    if drafting := {label: each for label, each in rows.items() if each.cell.find(Speculation)}:
        yield Heading("Draft tokens accepted")
        yield Table(
            ["Cell", "Outside loops", "Inside loops"],
            [[label, _share(*each.drafts_outside), _share(*each.drafts_inside)] for label, each in drafting.items()],
        )


def _shared_opening(labels: Sequence[str]) -> str:
    """The name and settings with which all begin, so that the rows can show what differs."""
    ends = [mark.end() for mark in re.finditer(r"[:,]", labels[0])] if len(set(labels)) > 1 else []
    return max((labels[0][:end] for end in ends if all(x.startswith(labels[0][:end]) for x in labels)), default="")


def _agreement(figures: Figures) -> list[str | None]:
    bits = [f"{round(bits, 2):g}" for bits in (figures.kv_bits, figures.weight_bits)]
    if not figures.cell.faults:
        return [*bits, None, None, None]
    divergence = _shown(figures.divergence, 3) or "not finite"
    return [*bits, divergence, _shown(figures.relative, 2), percent(figures.top1.value)]


def _shown(estimate: Estimate | None, digits: int) -> str | None:
    if estimate is None:
        return None
    value, low, high = (f"{number:.{digits}f}" for number in estimate)
    return value if low == high else f"{value} ({low}–{high})"


def _share(accepted: int, drafted: int) -> str | None:
    return f"{percent(accepted / drafted)} of {drafted:,}" if drafted else None


def _as_json(figures: Figures) -> Json:
    drafts = {"outside_loops": figures.drafts_outside, "inside_loops": figures.drafts_inside}
    return {
        "cell": figures.cell.label,
        "faults": [describe(fault) for fault in figures.cell.faults],
        "length": figures.length or None,
        **figures.rate.as_json(),
        "kinds": dict(figures.kinds),
        "cut": figures.cut,
        "scored_tokens": figures.scored,
        "top1": figures.top1._asdict(),
        "kl": figures.divergence._asdict() if figures.divergence else None,
        "kl_to_first": figures.relative._asdict() if figures.relative else None,
        "kv_bits": figures.kv_bits,
        "weight_bits": figures.weight_bits,
        "drafts": {where: {"accepted": pair[0], "drafted": pair[1]} for where, pair in drafts.items()},
    }
