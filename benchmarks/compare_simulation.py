"""Do the intervals of `rerail compare` cover, and does its gate hold? Made-up results go through its own code.

python -m benchmarks.compare_simulation [RUNS]
"""

import sys
from typing import NamedTuple

import numpy as np

from rerail.report import Rate, percent
from rerail.report.rates import ALPHA
from rerail.tools.compare.figures import FAILED, RIGHT, Figures
from rerail.tools.compare.forecast import detectable
from rerail.tools.compare.gate import conclusion_of, rulings_on
from rerail.tools.compare.intervals import paired_difference, rate_of

ACCURACY = 0.7  # of every arm


class World(NamedTuple):
    """Prompts differ in how often they fail, and a run draws some of them."""

    name: str
    rate: float
    prompts: int
    repeats: int = 1
    clinging: float = 0  # the correlation of two replies to one prompt; at 1 they are the same, as when greedy
    shared: float = 0.5  # how often a prompt is as hard for an arm as for the first

    def replies(self, random, rates):
        """For each of these true rates, which replies count: a row a prompt. A few prompts hold most of them."""
        firsts = random.random(self.prompts)
        for rate in rates:
            hardness = np.where(random.random(self.prompts) < self.shared, firsts, random.random(self.prompts))
            chances = rate + self.clinging**0.5 * ((hardness < rate) - rate)
            yield (random.random((self.prompts, self.repeats)) < chances[:, None]).astype(int)


WORLDS = (
    World("200 prompts, once each", 0.05, 200),
    World("The same, greedy", 0.05, 200, clinging=1),
    World("30 prompts, often failing", 0.4, 30),
    World("2,000 prompts, rarely failing", 0.003, 2000),
    World("50 prompts × 10, all alike", 0.1, 50, 10),
    World("50 prompts × 10, some much harder", 0.1, 50, 10, clinging=0.3),
    World("100 prompts × 5, greedy", 0.2, 100, 5, clinging=1),
    World("12 prompts × 40, some much harder", 0.05, 12, 40, clinging=0.3, shared=0),
)


def marks(replies):
    return zip(np.indices(replies.shape)[0].ravel().tolist(), replies.ravel().tolist(), strict=True)


def difference(first, second, alpha=ALPHA):
    return paired_difference(marks(second - first), alpha)


def coverage(world, runs):
    """Of a rate, of a difference from an arm that fails twice as often, and of an interval blind to repeats."""
    random, hits = np.random.default_rng(1), [0, 0, 0]
    for _ in range(runs):
        first, second = world.replies(random, (world.rate, 2 * world.rate))
        rate = rate_of(marks(first))
        for at, interval in enumerate((rate, difference(first, second), Rate(rate.failures, rate.replies))):
            hits[at] += interval.low <= world.rate <= interval.high
    return [count / runs for count in hits]


def gate_fails(world, rates, runs):
    """The arms fail at these rates, and are equal in accuracy."""
    random, failed, alpha = np.random.default_rng(2), 0, ALPHA / (len(rates) - 1)
    for _ in range(runs):
        arms = [Figures("arm", None, dict.fromkeys((FAILED, RIGHT), Rate(0, 0))) for _ in rates]
        for measure, true_rates in ((FAILED, rates), (RIGHT, [ACCURACY] * len(rates))):
            first, *others = world.replies(random, true_rates)
            for arm, other in zip(arms[1:], others, strict=True):
                arm.differences[measure] = difference(first, other, alpha)
        failed += conclusion_of(list(rulings_on(arms, None)), []).found
    return failed / runs


def power(rate, replies, runs):
    """How often a difference is found that the forecast calls detectable."""
    random, world, worse = np.random.default_rng(3), World("", rate, replies), detectable(rate, replies, ALPHA)
    return worse, sum(difference(*world.replies(random, (rate, worse))).low > 0 for _ in range(runs)) / runs


def main(runs):
    print("| World | Rate | Rate covered | Difference covered | Wilson would | Gate fails, 2 arms | 5 arms |")
    for world in WORLDS:
        gates = (gate_fails(world, [world.rate] * arms, runs) for arms in (2, 5))
        figures = (f"{share:.1%}" for share in (*coverage(world, runs), *gates))
        print(f"| {world.name} | {percent(world.rate)} | {' | '.join(figures)} |", flush=True)
    for rate, replies in ((0.003, 20), (0.3, 20), (0.003, 200), (0.03, 200), (0.3, 200), (0.003, 7800)):
        worse, found = power(rate, replies, runs)
        print(f"{percent(rate)} against {percent(worse)} in {replies:,} replies: found in {found:.0%}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
