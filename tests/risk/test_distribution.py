import numpy as np
import polars as pl
import pytest
from scipy import stats

from tickcast.config import DEFAULT_LEVELS
from tickcast.errors import ConfigError, InputError
from tickcast.risk.distribution import Distribution


@pytest.mark.parametrize("law", [stats.t(3), stats.t(5, 100, 2), stats.norm(), stats.logistic(-4)])
def test_tails_beyond_the_levels_follow_the_law(law):
    found = Distribution(law.ppf(DEFAULT_LEVELS), DEFAULT_LEVELS)
    center, levels = law.median(), np.array([0.002, 0.025, 0.33, 0.975, 0.998])
    np.testing.assert_allclose(found.quantile(levels) - center, law.ppf(levels) - center, rtol=0.04)
    for share in (0.01, 0.025, 0.05):
        true = center - law.expect(ub=law.ppf(share), conditional=True)
        assert center - found.shortfall(share) == pytest.approx(true, rel=0.025)
        assert found.shortfall(share, upper=True) - center == pytest.approx(true, rel=0.025)


def test_the_parts_agree_with_each_other_on_a_skewed_law():
    law = stats.gamma(4)
    found = Distribution(law.ppf(DEFAULT_LEVELS), DEFAULT_LEVELS)
    levels = (np.arange(200_000) + 0.5) / 200_000
    values = found.quantile(levels)
    np.testing.assert_array_equal(found.quantile(DEFAULT_LEVELS), found.quantiles)
    np.testing.assert_allclose(found.cdf(values), levels, rtol=1e-9)
    np.testing.assert_allclose(found.at_least(values), 1 - levels, atol=1e-9)
    assert found.mean() == pytest.approx(values.mean(), rel=1e-5) == pytest.approx(4, rel=0.01)
    assert found.shortfall(0.995) == pytest.approx(values[:199_000].mean(), rel=1e-5)
    assert found.cdf([-np.inf, np.inf]).tolist() == [0, 1]
    assert np.isnan(found.cdf(np.nan))


def test_a_price_on_the_grid_has_a_probability_of_its_own():
    law = stats.norm(100, 0.2)
    found = Distribution(np.round(4 * law.ppf(DEFAULT_LEVELS)) / 4, DEFAULT_LEVELS, tick=0.25)
    prices = np.array([99.75, 100, 100.25])
    np.testing.assert_allclose(found.cdf(prices), law.cdf(prices + 0.125), atol=0.015)
    np.testing.assert_allclose(found.cdf(prices) + found.at_least(prices + 0.25), 1)
    assert found.cdf(100.2) == found.cdf(100)


def test_equal_quantiles_are_a_certainty():
    found = Distribution([7.0] * 15, DEFAULT_LEVELS)
    assert found.cdf([6.99, 7]).tolist() == [0, 1]
    assert [found.mean(), found.shortfall(0.01), found.quantile(0.9999)] == pytest.approx([7] * 3)


def test_arguments_broadcast_and_tables_are_read():
    table = pl.DataFrame({"step": [1, 2], "q0.9": [102.0, 104], "q0.1": [98.0, 96], "q0.5": [100.0, 100]})
    found = Distribution.from_table(table)
    np.testing.assert_allclose(found.cdf([[98], [100]]), [[0.1, 0.25], [0.5, 0.5]])
    assert found[1].shortfall(0.1) < found[0].shortfall(0.1) < 98


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: Distribution([1.0], [0.5]), ConfigError, "three or more"),
        (lambda: Distribution([1, 2], [0.1, 0.5, 0.9]), InputError, "last axis"),
        (lambda: Distribution([3, 2, 1], [0.1, 0.5, 0.9]), InputError, "must not fall"),
        (lambda: Distribution([1, 2, 3], [0.1, 0.5, 0.9]).quantile(5), InputError, "between 0 and 1"),
        (lambda: Distribution([[1, 2, 3]] * 2, [0.1, 0.5, 0.9]).cdf([1, 2, 3]), InputError, "broadcast"),
    ],
)
def test_mistakes_are_named(make, error, cause):
    with pytest.raises(error, match=cause):
        make()
