from dataclasses import replace

import numpy as np
import pytest
from arch import arch_model
from scipy.stats import norm

from support.backtests import START, make_series, scored_rows, seasonal_returns, steps_ahead
from tickcast.data.options import DAY, HOUR, MINUTE, parse_time
from tickcast.evaluation.baselines.market import _garch, market_baselines
from tickcast.evaluation.baselines.profile import Profile, fit_profile
from tickcast.evaluation.scores import pinball
from tickcast.evaluation.series import to_price

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
RETURNS, DEVIATION = seasonal_returns()
VOLUME = 100 * DEVIATION * np.random.default_rng(1).gamma(4, size=len(DEVIATION))
OBSERVED = {"price": RETURNS, "volatility": RETURNS, "volume": VOLUME}


def forecasts(series, rows):
    return {name: baseline(rows) for name, baseline in market_baselines(series, LEVELS).items()}


def test_scaled_baselines_come_close_to_the_true_quantiles():
    series = make_series(RETURNS)
    rows = scored_rows(series)
    truth = np.sqrt((steps_ahead(DEVIATION, 4) ** 2).cumsum(1))[rows, :, None] * norm.ppf(LEVELS)
    best = pinball(series.outcome[rows], truth, LEVELS).mean()
    loss = {
        name: pinball(series.outcome[rows], q, LEVELS).mean() for name, q in forecasts(series, rows).items()
    }
    assert best < loss["fhs"] < 1.015 * best
    assert best < loss["garch"] < 1.015 * best
    assert loss["historical"] > 1.05 * best


@pytest.mark.parametrize("target", ["volatility", "volume"])
def test_har_is_calibrated_and_far_better_than_historical_quantiles(target):
    series = make_series(OBSERVED[target], target)
    rows = scored_rows(series)
    outcome, quantiles = series.outcome[rows], forecasts(series, rows)
    np.testing.assert_allclose((outcome[..., None] < quantiles["har"]).mean((0, 1)), LEVELS, atol=0.03)
    loss = {name: pinball(outcome, q, LEVELS).mean() for name, q in quantiles.items()}
    assert loss["har"] < 0.85 * loss["historical"]


@pytest.mark.parametrize("target", OBSERVED)
def test_no_baseline_sees_past_its_origin(target):
    observed = OBSERVED[target][:4000]
    series = make_series(observed, target, tick=0.01)
    # The first origin of the test is the hardest: training outcomes reach past it unless purged.
    changed = make_series(
        np.r_[observed[: series.start + 1], 9 * observed[series.start + 1 :]], target, tick=0.01
    )
    rows = np.array([series.start])
    np.testing.assert_equal(forecasts(changed, rows), forecasts(series, rows))


def test_garch_variances_are_those_of_arch():
    returns = RETURNS[:3000] / 2
    series = make_series(returns)
    model = arch_model(returns, mean="Zero", o=1, dist="skewt", rescale=False)
    fitted = model.fit(last_obs=series.start, disp="off")
    expected = fitted.forecast(horizon=4, start=series.start).variance.to_numpy()
    found = _garch(series, Profile(np.ones(3000), np.ones((3000, 4)), np.empty(0)), returns)
    np.testing.assert_allclose(found[series.start :] ** 2, expected.cumsum(1), rtol=1e-3)


@pytest.mark.parametrize("target", ["price", "volume", "cumulative_volume"])
def test_steps_that_skip_bars_get_the_forecasts_of_those_steps_among_all(target):
    origin = (START + DAY * np.arange(40)[:, None] + 5 * MINUTE * np.arange(78)).ravel()
    every = make_series(OBSERVED[target.split("_")[-1]][: len(origin)], target, horizon=20, origin=origin)
    steps, rows = [2, 19], scored_rows(every)
    given = {"offsets": (3, 20), "scheduled": np.unique(every.times)}
    some = replace(every, times=every.times[:, steps], outcome=every.outcome[:, steps], **given)
    expected = forecasts(every, rows)
    for name, quantiles in forecasts(some, rows).items():
        np.testing.assert_allclose(quantiles, expected[name][:, steps], rtol=1e-6)
    np.testing.assert_array_equal(some.beyond_closure(rows), every.beyond_closure(rows)[:, steps])


def test_rounded_quantiles_lie_on_the_tick_grid():
    series = make_series(RETURNS[:3000], tick=1 / 64, last=np.full(3000, 110.5))
    ticks = 64 * to_price(forecasts(series, scored_rows(series))["fhs_tick"], 110.5)
    np.testing.assert_allclose(ticks, ticks.round(), atol=1e-6)
    assert len(np.unique(ticks.round())) > 3


@pytest.mark.parametrize("target", OBSERVED)
def test_a_series_that_never_moves_gets_finite_quantiles(target):
    series = make_series(np.zeros(600), target, tick=0.25)
    for quantiles in forecasts(series, scored_rows(series)).values():
        np.testing.assert_allclose(quantiles, 0, atol=1e-9)


def test_profile_keeps_a_spike_and_smooths_noise():
    own = fit_profile(make_series(RETURNS)).own[:288]
    morning = own[20:150]
    assert own[162] / morning.mean() == pytest.approx(8, rel=0.3)
    assert morning.std() / morning.mean() < 0.1


def test_profile_follows_daylight_saving():
    origin = parse_time("2025-02-01") + HOUR * np.arange(50 * 24)
    local_ten = origin % DAY == np.where(origin < parse_time("2025-03-09T08:00"), 16, 15) * HOUR
    series = make_series(1 + 9.0 * local_ten, "volume", HOUR, origin=origin, zone="America/Chicago")
    np.testing.assert_array_equal(fit_profile(series).own > 3, local_ten)
    assert not np.array_equal(fit_profile(replace(series, zone="UTC")).own > 3, local_ten)


def test_a_step_beyond_a_closure_gets_the_size_of_past_gaps():
    origin = (START + DAY * np.arange(80)[:, None] + 5 * MINUTE * np.arange(78)).ravel()
    opening = origin % DAY == 0
    series = make_series(np.random.default_rng(0).normal(0, np.where(opening, 10, 1)), origin=origin)
    rows = scored_rows(series)
    quantiles, beyond = forecasts(series, rows)["fhs"], series.beyond_closure(rows)
    inside = (quantiles[..., 0] < series.outcome[rows]) & (series.outcome[rows] < quantiles[..., -1])
    assert beyond[:, 0].sum() == opening[rows + 1].sum()
    assert inside[beyond].mean() > 0.8
