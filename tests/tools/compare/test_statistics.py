import pytest
from scipy.stats import binomtest

from benchmarks.compare_simulation import World, coverage, gate_fails
from rerail.report import Rate
from rerail.tools.compare.forecast import detectable, forecast, replies_needed
from rerail.tools.compare.intervals import paired_difference, rate_of, unpaired_difference
from rerail.tools.compare.workload import Settings

CLINGING = World("clinging", 0.15, prompts=15, repeats=6, clinging=0.5)


@pytest.mark.parametrize(("failures", "replies"), [(0, 1), (0, 50), (3, 50), (50, 50), (73, 21504)])
def test_independent_replies_get_the_interval_that_scan_gives(failures, replies):
    rate = rate_of((n, n < failures) for n in range(replies))
    assert rate.bounds() == pytest.approx(tuple(binomtest(failures, replies).proportion_ci(method="wilson")))


@pytest.mark.parametrize(("worse", "better"), [(5, 0), (6, 0), (2, 12), (20, 9), (7, 7)])
def test_independent_pairs_get_mcnemars_test_and_an_interval_that_agrees(worse, better):
    found = paired_difference(enumerate([1] * worse + [-1] * better + [0] * 100))
    assert found.p == pytest.approx(binomtest(worse, worse + better).pvalue)
    assert found.low < found.value < found.high and (found.low > 0 or found.high < 0) == (found.p < 0.05)


def test_copies_of_a_reply_add_nothing():
    once = list(enumerate([1] * 4 + [0] * 16))
    assert rate_of(once * 50).bounds() == pytest.approx(tuple(binomtest(4, 20).proportion_ci()))
    assert paired_difference(once * 50)[:4] == pytest.approx(paired_difference(once)[:4])


def test_a_small_rise_on_every_prompt_is_found():
    assert paired_difference((prompt, repeat < 3) for prompt in range(12) for repeat in range(30)).low > 0


def test_published_counts_differ_as_by_fishers_test():
    """Which gives p = 0.017 and p = 0.30."""
    siblings, other = Rate(73, 21504), (Rate(count, 21504) for count in (46, 60))
    assert [unpaired_difference(siblings, rate).high < 0 for rate in other] == [True, False]


def test_the_forecast():
    assert round(replies_needed(0.003, 0.006, 0.05), -2) == 7800
    assert detectable(0.003, 7800, 0.05) == pytest.approx(0.006, rel=0.01)
    assert detectable(0.003, 5, 0.05) is None
    assert "under 17%" in next(forecast(Settings(samples=1000, suites=(), distinct=20), arms=1))


def test_intervals_cover_where_one_blind_to_repeats_does_not():
    rate, difference, blind = coverage(CLINGING, runs=150)
    assert min(rate, difference) >= 0.95 and blind < 0.85


def test_the_gate_passes_equal_arms_and_fails_a_worse_one():
    world = World("once each", 0.3, prompts=40)
    assert gate_fails(world, [0.3] * 4, runs=100) <= 0.05
    assert gate_fails(world, [0.1, 0.6], runs=20) >= 0.9
