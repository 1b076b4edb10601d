import numpy as np
import pytest
from scipy.optimize import isotonic_regression
from scipy.stats import norm

from tickcast.calibration.heldout import fit_correction
from tickcast.calibration.online import Calibration, Tracker, calibrate, learn, remember
from tickcast.compiled.jit import entry
from tickcast.compiled.struct import F32, F64, shifted

LEVELS = np.array([0.01, 0.05, 0.25, 0.45, 0.5, 0.55, 0.75, 0.95, 0.99])
BASE = norm.ppf(LEVELS)
HORIZON = 3


@entry
def serve(tracker: Tracker, raw: F32, values: F64, count: int, until: int, out: F64) -> None:
    levels, ring = tracker.constants.levels, HORIZON + 1
    for i in range(count):
        for step in range(min(i, HORIZON)):
            learn(tracker, (i - step - 1) % ring, step, values[i], 0.0)
        for step in range(HORIZON):
            calibrate(tracker, step, raw, True, shifted(out, (i * HORIZON + step) * levels))
        remember(tracker, i % ring, shifted(out, i * HORIZON * levels))
        tracker.state.tracked[i % ring] = i >= until


def track(values, *, pace=300, until=0, offset=0, drifts=False):
    """What is served of a standard normal forecast, as `values` come in."""
    correction = fit_correction(np.tile(BASE, (1, HORIZON, 1)), np.zeros((1, HORIZON)), LEVELS, 4)
    constants = Calibration.of(
        correction, LEVELS, pace, np.arange(1.0, HORIZON + 1), np.full(HORIZON, drifts)
    )
    tracker, out = Tracker.start(constants, HORIZON + 1), np.empty((len(values), HORIZON, len(LEVELS)))
    tracker.state.offset[:] = offset
    serve(tracker.address, BASE.astype(np.float32), values, len(values), until, out)
    return out, tracker


@pytest.mark.parametrize("drifts", [False, True])
def test_coverage_recovers_when_scale_and_skew_jump(drifts):
    rng = np.random.default_rng(0)
    regimes = [
        rng.standard_normal(30_000),
        2 * rng.exponential(1, 30_000) - 2,
        0.3 - 0.3 * rng.exponential(1, 30_000),
    ]
    values = np.concatenate(regimes)
    served, _ = track(values, drifts=drifts)
    assert (np.diff(served) >= 0).all()
    for step in range(HORIZON):
        covered = np.roll(values, -step - 1)[:, None] <= served[:, step]
        for start in (40_000, 70_000):
            assert np.abs((values[start : start + 19_000, None] <= BASE).mean(0) - LEVELS).max() > 0.15
            np.testing.assert_allclose(covered[start : start + 19_000].mean(0), LEVELS, atol=0.008)


def test_an_offset_moves_only_once_its_outcome_is_known():
    served, _ = track(np.full(12, 5.0), until=4)
    moved = (served != served[0]).any(2)
    assert moved.argmax(0).tolist() == [5, 6, 7]


def test_served_quantiles_are_the_weighted_isotonic_projection():
    offset = np.random.default_rng(2).normal(0, 1, (HORIZON, len(LEVELS)))
    served, tracker = track(np.zeros(1), offset=offset)
    for step in range(HORIZON):
        expected = isotonic_regression(BASE + offset[step], weights=1 / tracker.constants.rate[step]).x
        assert (np.diff(expected) == 0).any()
        np.testing.assert_allclose(served[0, step], expected, atol=1e-6)


def test_a_price_does_not_chase_noise_in_its_median():
    values = np.random.default_rng(3).standard_normal(20_000)
    follows, holds = (track(values, drifts=drifts)[0][:, 0, 2:7].mean(1) for drifts in (False, True))
    assert holds.std() < follows.std() / 2
