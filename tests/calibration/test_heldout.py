import numpy as np
import pytest
from scipy.stats import norm

from tickcast.calibration.heldout import fit_correction

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def standard(count, horizon=2):
    return np.broadcast_to(norm.ppf(LEVELS), (count, horizon, len(LEVELS)))


def test_a_real_miss_is_corrected_at_each_step():
    rng = np.random.default_rng(0)
    outcomes = np.stack([1.5 * rng.standard_normal(40_000), rng.gumbel(0, 0.6, 40_000)], 1)
    outcomes[::7] = np.nan
    correction = fit_correction(standard(40_000), outcomes, LEVELS, 2)
    assert correction.temperature[0] == pytest.approx(1.5, abs=0.03)
    np.testing.assert_allclose(
        correction.apply(standard(1))[0], np.nanquantile(outcomes, LEVELS, 0).T, atol=0.03
    )


def test_noise_and_a_passing_drift_are_left_alone():
    outcomes = np.random.default_rng(1).standard_normal((3000, 2))
    outcomes[:250] += 1
    correction = fit_correction(standard(3000), outcomes, LEVELS, 2)
    assert np.abs(np.quantile(outcomes, LEVELS, 0).T - standard(1)).mean() > 0.06
    assert np.abs(correction.apply(standard(1)) - standard(1)).mean() < 0.02


def test_too_few_outcomes_change_nothing():
    correction = fit_correction(standard(20), np.full((20, 2), 9.0), LEVELS, 2)
    np.testing.assert_allclose(correction.apply(standard(1)), standard(1))


def test_a_price_keeps_no_trend_of_the_held_out_span():
    outcomes = 0.3 + 1.5 * np.random.default_rng(2).standard_normal((40_000, 2))
    corrected = fit_correction(standard(40_000), outcomes, LEVELS, 2, drifts=True).apply(standard(1))
    np.testing.assert_allclose(corrected, 1.5 * standard(1), atol=0.04)
