import numpy as np
import pytest
import vartests
from scipy.stats import binomtest, chi2_contingency
from statsmodels.tsa import stattools

from tickcast.data.options import DAY, MINUTE
from tickcast.evaluation import significance


@pytest.mark.parametrize(("count", "size", "rate"), [(0, 250, 0.01), (7, 250, 0.01), (61, 1000, 0.05)])
def test_kupiec_agrees_with_vartests(count, size, rate):
    hits = np.arange(size) < count
    test, expected = significance.kupiec(hits, rate), vartests.kupiec_test(hits, 1 - rate)
    assert (test.statistic, test.p_value) == pytest.approx((expected["statistic"], expected["p-value"]))


def test_christoffersen_is_the_g_test_of_the_table_of_transitions():
    rng = np.random.default_rng(0)
    hits = rng.random(2000) < 0.05
    table = np.bincount(2 * hits[:-1] + hits[1:]).reshape(2, 2)
    expected = chi2_contingency(table, correction=False, lambda_="log-likelihood")
    test = significance.christoffersen(hits)
    assert (test.statistic, test.p_value) == pytest.approx((expected.statistic, expected.pvalue))
    assert significance.christoffersen(np.repeat(hits, 2)).p_value < 1e-6 < test.p_value


@pytest.mark.parametrize("horizon", [1, 2, 12])
def test_diebold_mariano_agrees_with_statsmodels(horizon):
    outcome, first, second = np.random.default_rng(1).standard_normal((3, 300))
    expected = stattools.diebold_mariano_test(outcome, first, second, horizon=horizon, harvey_adj=True)
    test = significance.diebold_mariano((outcome - first) ** 2 - (outcome - second) ** 2, horizon)
    assert (test.statistic, test.p_value) == pytest.approx((expected.statistic, expected.pvalue))


def test_too_little_data_gives_no_p_value_and_no_interval():
    assert np.isnan(significance.christoffersen(np.zeros(50, bool)).p_value)
    assert np.isnan(significance.kupiec(np.zeros(0, bool), 0.05).p_value)
    assert np.isnan(significance.diebold_mariano(np.zeros(50), 1).p_value)
    assert np.isnan(significance.skill_interval(np.ones(4), np.ones(4))).all()


def test_blocks_are_days_shared_by_all_series():
    stamps = np.arange(0, 12 * DAY, 5 * MINUTE)
    blocks = significance.time_blocks(np.r_[stamps, stamps], horizon=10)
    np.testing.assert_array_equal(blocks, np.r_[stamps, stamps] // DAY)


@pytest.mark.parametrize(
    ("interval", "count", "least"), [(DAY, 1605, 80), (DAY, 105, 21), (MINUTE, 3000, 300), (DAY, 7, 7)]
)
def test_blocks_hold_several_horizons_when_days_will_not_do(interval, count, least):
    assert np.bincount(significance.time_blocks(interval * np.arange(count), horizon=10)).min() == least


def test_equal_forecasters_are_seldom_told_apart_though_their_horizons_overlap():
    rng, alarms = np.random.default_rng(2), []
    blocks = significance.time_blocks(DAY * np.arange(1200), horizon=10)
    for _ in range(80):
        ours, theirs = (np.convolve(rng.exponential(size=1209), np.ones(10), "valid") for _ in range(2))
        ours, theirs = np.bincount(blocks, ours), np.bincount(blocks, theirs)
        low, high = significance.skill_interval(ours, theirs)
        alarms.append((not low < 0 < high, significance.diebold_mariano(ours - theirs, 2).p_value < 0.05))
    assert np.mean(alarms, axis=0).max() <= 0.125
    low, high = significance.skill_interval(0.7 * ours, theirs)
    assert 0 < low < 1 - 0.7 * ours.sum() / theirs.sum() < high


def test_rate_interval_is_wilsons_for_independent_hits_and_wider_for_bursts():
    hits = np.array([np.tile([4, 6], 200), np.tile([0] * 9 + [50], 40), np.r_[5, 5, np.zeros(398)]])
    counts = np.full(hits.shape, 100)
    counts[2, 2:] = 0
    low, high = significance.rate_interval(hits, counts, 0.05)
    assert (low[0], high[0]) == pytest.approx(
        binomtest(2000, 40_000).proportion_ci(method="wilson"), rel=1e-3
    )
    assert high[1] - low[1] > 5 * (high[0] - low[0])
    assert (low[2], high[2]) == (0, 1)
