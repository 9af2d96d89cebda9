"""A cell's samples, summed up."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rerail.lab.faults.kv_quantization import KvQuantization
from rerail.lab.faults.weight_quantization import WeightQuantization
from rerail.lab.kv.settings import UNQUANTIZED
from rerail.lab.model import Model
from rerail.lab.sweep.run import Result
from rerail.report import Rate

_RESAMPLES = 2_000
_NOISE = 1e-5  # nats a token; batches of another shape round otherwise


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Figures:
    """`base` is the cell whose divergence this one's is divided by."""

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
    """Of two sums, with a 95% Bayesian bootstrap interval. It weights whole replies, whose tokens go together."""
    pairs = np.array([above, below], dtype=float)
    counts = np.random.default_rng(0).dirichlet(np.ones(len(above)), _RESAMPLES)
    low, high = np.quantile(np.divide(*pairs @ counts.T), [0.025, 0.975])
    return Estimate(float(np.divide(*pairs.sum(1))), float(low), float(high))


def _divergences(result: Result) -> list[float]:
    """Of every reply, or of none if one is not finite."""
    finite = [sample.divergence for sample in result.samples if sample.divergence is not None]
    return finite if len(finite) == len(result.samples) else []


def _totals(pairs: Sequence[tuple[int, int]]) -> tuple[int, int]:
    return sum(accepted for accepted, _ in pairs), sum(drafted for _, drafted in pairs)
