import pytest
from scipy.stats import binomtest

from rerail.report import Rate, bucket_of, percent
from rerail.report.rates import fisher_test


@pytest.mark.parametrize(("failures", "replies"), [(0, 1), (0, 198), (1, 67), (73, 21_504), (5, 5)])
def test_the_interval_is_wilsons(failures, replies):
    rate = Rate(failures, replies)
    assert (rate.low, rate.high) == pytest.approx(binomtest(failures, replies).proportion_ci(method="wilson"))


def test_fishers_test_is_one_sided_and_exact_at_a_threshold():
    assert fisher_test(Rate(3, 3), Rate(0, 3)) == 1 / 20
    assert fisher_test(Rate(5, 5), Rate(0, 5)) == pytest.approx(1 / 252)
    assert fisher_test(Rate(0, 5), Rate(5, 5)) == fisher_test(Rate(), Rate()) == 1


def test_no_replies_say_nothing():
    assert (Rate(0, 0).low, Rate(0, 0).high) == (0, 1)


def test_a_share_is_never_rounded_to_none_or_all():
    shares = [0, 0.00001, 0.0005, 0.034, 0.5, 0.996, 0.99999, 1]
    assert list(map(percent, shares)) == ["0%", "<0.01%", "0.05%", "3.4%", "50%", "99.6%", ">99.9%", "100%"]


def test_buckets():
    assert list(map(bucket_of, [0, 2047, 2048, 8192, 32_768, 10**6])) == [
        "0–2K",
        "0–2K",
        "2–8K",
        "8–32K",
        "32–64K",
        "64K+",
    ]
