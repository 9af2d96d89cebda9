import math
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from rerail.tools.audit.drift import drift_of
from rerail.tools.audit.reply import Generation, Reply, Token, divergence
from rerail.tools.audit.sampler import biases
from tests.tools.audit.toy import distribution, fair, listed

WEIGHTS = st.lists(st.floats(0.01, 100), min_size=12, max_size=12)


def top(weights, count):
    likeliest = sorted(enumerate(weights), key=lambda pair: -pair[1])[:count]
    return {id: math.log(weight / sum(weights)) for id, weight in likeliest}


@given(WEIGHTS, WEIGHTS)
def test_divergence_is_scipys_where_every_token_is_listed(decoded, scored):
    assert divergence(top(decoded, 12), top(scored, 12)) == pytest.approx(entropy(decoded, scored), abs=1e-5)


@given(WEIGHTS, st.integers(1, 12))
def test_equal_distributions_do_not_diverge(weights, count):
    assert divergence(top(weights, count), top(weights, count)) == 0


def test_lists_with_no_token_in_common_diverge():
    assert divergence({1: math.log(0.9), 2: math.log(0.05)}, {3: math.log(0.9), 4: math.log(0.01)}) > 3


def test_the_interval_of_the_drift_holds_the_true_mean():
    def reply(spread):
        decoded, scored = top([1, 1], 2), top([1, math.exp(spread)], 2)
        return Reply(None, Generation([], 0, [Token(0, decoded)]), [scored])

    random = Random(0)
    population = [reply(random.lognormvariate(-2, 0.4)) for _ in range(2000)]
    truth, drifts = drift_of(population).mean, [drift_of(random.sample(population, 9)) for _ in range(400)]
    assert sum(drift.low <= truth <= drift.high for drift in drifts) >= 0.9 * len(drifts)


def test_a_fair_sampler_is_seldom_outside_its_interval_and_never_called_biased():
    random, found = Random(0), []
    for _ in range(30):
        ids, tokens = [0], []
        for _ in range(200):
            chances = distribution(ids[-1])
            ids.append(fair(random, chances, ids))
            tokens.append(Token(ids[-1], listed(chances, chances.index(max(chances)), 10)))
        found += biases([Reply(None, Generation([0], 1, tokens), [])])
    assert len(found) == 90 and not any(bias.is_shown for bias in found)
    assert sum(not bias.low <= 1 <= bias.high for bias in found) <= 1
