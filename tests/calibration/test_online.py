import numpy as np
import pytest
from scipy.optimize import isotonic_regression
from scipy.stats import norm

from tickcast.calibration.heldout import fit_correction
from tickcast.calibration.online import Calibration, Tracker
from tickcast.features.outcomes import Pending, settle
from tickcast.features.rows import COLUMN, Rows
from tickcast.features.units import Units
from tickcast.serving.finish import Buffers, Finisher, finish

LEVELS = np.array([0.01, 0.05, 0.25, 0.45, 0.5, 0.55, 0.75, 0.95, 0.99])
BASE = norm.ppf(LEVELS)
HORIZON = 3


def track(values, model, *, pace=300, until=0, offset=None, drifts=False):
    """What is served of a standard normal forecast, as `values` come in."""
    count = len(values)
    rows = Rows.allocate(count, HORIZON, 1, 0)
    rows.time[:], rows.close[:], rows.scale[:] = np.arange(count), values, 1
    rows.times[:] = rows.time[:, None] + np.arange(1, HORIZON + 1)
    buffers = Buffers.around(rows, len(LEVELS))
    buffers.raw[:] = BASE
    correction = fit_correction(buffers.raw[:1], np.zeros((1, HORIZON)), LEVELS, 4)
    pending = Pending.start(COLUMN, HORIZON, 0, model.pipeline.featurizer.schedules[0].timetable)
    tracker = Tracker.start(Calibration.of(correction, LEVELS, pace, drifts=drifts), pending.size)
    if offset is not None:
        tracker.state.offset[:] = offset
    finisher = Finisher(
        until=until, pending=pending, tracker=tracker, units=Units.of(COLUMN, HORIZON, len(LEVELS), 0)
    )
    settle(pending.address, rows.address, count, buffers.outcomes.address)
    finish(finisher.address, buffers.address, count, 0)
    return buffers.quantiles, tracker


@pytest.mark.parametrize("drifts", [False, True])
def test_coverage_recovers_when_scale_and_skew_jump(model, drifts):
    rng = np.random.default_rng(0)
    regimes = [
        rng.standard_normal(30_000),
        2 * rng.exponential(1, 30_000) - 2,
        0.3 - 0.3 * rng.exponential(1, 30_000),
    ]
    values = np.concatenate(regimes)
    served, _ = track(values, model, drifts=drifts)
    assert (np.diff(served) >= 0).all()
    for step in range(HORIZON):
        covered = np.roll(values, -step - 1)[:, None] <= served[:, step]
        for start in (40_000, 70_000):
            assert np.abs((values[start : start + 19_000, None] <= BASE).mean(0) - LEVELS).max() > 0.15
            np.testing.assert_allclose(covered[start : start + 19_000].mean(0), LEVELS, atol=0.008)


def test_an_offset_moves_only_once_its_outcome_is_known(model):
    served, _ = track(np.full(12, 5.0), model, until=4)
    moved = (served != served[0]).any(2)
    assert moved.argmax(0).tolist() == [5, 6, 7]


def test_served_quantiles_are_the_weighted_isotonic_projection(model):
    offset = np.random.default_rng(2).normal(0, 1, (HORIZON, len(LEVELS)))
    served, tracker = track(np.zeros(1), model, offset=offset)
    for step in range(HORIZON):
        expected = isotonic_regression(BASE + offset[step], weights=1 / tracker.constants.rate[step]).x
        assert (np.diff(expected) == 0).any()
        np.testing.assert_allclose(served[0, step], expected, atol=1e-6)


def test_a_price_does_not_chase_noise_in_its_median(model):
    values = np.random.default_rng(3).standard_normal(20_000)
    follows, holds = (track(values, model, drifts=drifts)[0][:, 0, 2:7].mean(1) for drifts in (False, True))
    assert holds.std() < follows.std() / 2
