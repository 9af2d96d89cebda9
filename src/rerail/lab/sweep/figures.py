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
        self.top1 = sum(sample.agreed for sample in samples) / self.scored
        own, others = ([sample.divergence for sample in each.samples] for each in (result, base))
        self.divergence = ratio(own, scored)
        self.relative = ratio(own, others) if sum(filter(None, others)) > _NOISE * self.scored else None

        kv, weights = self.cell.find(KvQuantization), self.cell.find(WeightQuantization)
        self.kv_bits = fmean(kv.bits_per_element(model.head_dim, s.context) if kv else UNQUANTIZED for s in samples)
        self.weight_bits = weights.bits(model.network) if weights else UNQUANTIZED

        self.drafts_outside = _totals([sample.drafts_outside for sample in samples])
        self.drafts_inside = _totals([sample.drafts_inside for sample in samples])


def ratio(above: Sequence[float | None], below: Sequence[float | None]) -> Estimate | None:
    """Of two sums, with a 95% bootstrap interval. Whole replies are drawn, since their tokens are not independent."""
    if None in above or None in below:
        return None
    pairs = np.array([above, below], dtype=float)
    counts = np.random.default_rng(0).dirichlet(np.ones(len(above)), _RESAMPLES)
    low, high = np.quantile(np.divide(*pairs @ counts.T), [0.025, 0.975])
    return Estimate(float(np.divide(*pairs.sum(1))), float(low), float(high))


def _totals(pairs: Sequence[tuple[int, int]]) -> tuple[int, int]:
    return sum(accepted for accepted, _ in pairs), sum(drafted for _, drafted in pairs)
