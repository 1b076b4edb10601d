import numpy as np
import pytest
import scoringrules
from scipy.stats import norm

from tickcast.config import DEFAULT_LEVELS
from tickcast.evaluation.scores import band, crps, pinball, pit_density, rank, rank_at_floor, share_below

LEVELS = np.array(DEFAULT_LEVELS)
OUTCOME = np.random.default_rng(0).standard_normal(40_000)
TRUE = np.broadcast_to(norm.ppf(LEVELS), (len(OUTCOME), len(LEVELS)))


def test_pinball_agrees_with_scoringrules():
    expected = scoringrules.quantile_score(OUTCOME[:, None], TRUE, LEVELS, backend="numpy")
    np.testing.assert_allclose(pinball(OUTCOME, TRUE, LEVELS), expected)


def test_crps_on_even_levels_agrees_with_scoringrules():
    levels = (np.arange(20) + 0.5) / 20
    quantiles = np.tile(norm.ppf(levels), (100, 1))
    expected = scoringrules.crps_quantile(OUTCOME[:100], quantiles, levels, backend="numpy")
    np.testing.assert_allclose(crps(pinball(OUTCOME[:100], quantiles, levels), levels), expected)


def test_crps_on_the_uneven_default_levels_is_near_the_exact_one():
    exact = scoringrules.crps_normal(OUTCOME, 0.0, 1.0, backend="numpy").mean()
    assert crps(pinball(OUTCOME, TRUE, LEVELS), LEVELS).mean() == pytest.approx(exact, rel=0.01)


def test_ranks_tell_a_tie_from_a_breach_despite_rounding():
    ranks = rank(np.array([-1.0, 0.1 + 0.2, 0.5, 1.0, 2.0]), np.tile([0.3, 1.0], (5, 1)))
    assert ranks.beyond(0, 0.05).tolist() == [True, False, False, False, False]
    assert ranks.beyond(1, 0.95).tolist() == [False, False, False, False, True]
    assert ranks.tied(0).tolist() == [False, True, False, False, False]
    assert ranks.inside(0, 1).tolist() == [0, 0.5, 1, 0.5, 0]
    strict, loose = share_below(ranks, 2)
    assert (strict.tolist(), loose.tolist()) == ([0.2, 0.6], [0.4, 0.8])


def test_pit_is_flat_when_calibrated_and_a_u_when_too_narrow():
    np.testing.assert_allclose(pit_density(rank(OUTCOME, TRUE), LEVELS), 1, atol=0.12)
    narrow = pit_density(rank(OUTCOME, 0.7 * TRUE), LEVELS)
    assert min(narrow[0], narrow[-1]) > 4
    assert narrow[len(narrow) // 2] < 0.8


def test_pit_stays_flat_when_most_outcomes_tie_on_a_grid():
    levels = np.arange(1, 50) / 50
    ranks = rank(np.round(0.7 * OUTCOME), np.tile(np.round(0.7 * norm.ppf(levels)), (len(OUTCOME), 1)))
    density = pit_density(ranks, levels)
    np.testing.assert_allclose(density[2:-2], 1, atol=0.1)
    assert density.mean() == pytest.approx(1)


def test_band_is_the_nearest_that_the_levels_offer():
    assert LEVELS[list(band(LEVELS))].tolist() == [0.05, 0.95]
    assert band(np.array([0.1, 0.5, 0.9])) == (0, 2)


def test_outcomes_on_a_floor_are_ranked_as_their_probability_says():
    levels = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    outcome = np.maximum(np.random.default_rng(0).normal(size=(40_000, 1)) - 0.3, 0)
    quantiles = np.broadcast_to(np.maximum(norm.ppf(levels) - 0.3, 0), (40_000, 1, 5))
    assert rank_at_floor(outcome, quantiles, levels, np.zeros(1), 0).inside(0, 4).mean() == pytest.approx(
        0.9, abs=0.01
    )
