"""Baselines for market targets: historical quantiles, filtered historical simulation, GARCH and HAR."""

import warnings

import numpy as np
from arch import arch_model
from scipy.optimize import nnls
from scipy.signal import lfilter

from tickcast.data.options import DAY
from tickcast.evaluation.baselines.profile import Profile, fit_profile
from tickcast.evaluation.baselines.shape import Baseline, shaped
from tickcast.evaluation.series import (
    BASIS_POINTS,
    PRICE_TARGETS,
    VOLUME_TARGETS,
    BacktestSeries,
    running_mean,
    to_price,
    to_score_units,
    trailing_mean,
)

_HALF_LIVES = (8, 30, 150)  # bars
_GARCH_ROWS = 100_000  # ample for six parameters
_MOST_PERSISTENT = 1 - 1e-5  # so that the variance has a long-run level


def market_baselines(series: BacktestSeries, levels: np.ndarray) -> dict[str, Baseline]:
    """Every baseline that suits the series' target, by name."""
    profile = fit_profile(series)
    adjusted = series.observed / profile.own
    # In units of a typical training bar, which keeps the optimisers and the floors well scaled.
    adjusted /= np.abs(adjusted[: series.start]).mean() or 1.0
    level = np.mean([running_mean(np.abs(adjusted), life) for life in _HALF_LIVES], axis=0) + 1e-3
    baselines = {
        "historical": shaped(series, levels),
        "fhs": shaped(series, levels, scale=level[:, None] * _reach(series, profile)),
    }
    if series.target not in PRICE_TARGETS:
        baselines["har"] = shaped(series, levels, scale=_har(series, profile, np.abs(adjusted), level))
    elif series.tick:
        baselines["fhs_tick"] = _on_tick_grid(series, baselines["fhs"])
    if series.target not in VOLUME_TARGETS:
        baselines["garch"] = shaped(series, levels, scale=_garch(series, profile, adjusted))
    return baselines


def _reach(series: BacktestSeries, profile: Profile) -> np.ndarray:
    """[N, H] size of the outcome, if every bar has the size that the profile gives it."""
    if series.target == "volume":
        return profile.ahead
    if series.target == "cumulative_volume":
        return series.total(profile.ahead, profile.between)
    return np.sqrt(series.total(profile.ahead**2, profile.between**2))


def _on_tick_grid(series: BacktestSeries, baseline: Baseline) -> Baseline:
    """Prices move in ticks, and rounding to them gains a little with no model at all."""

    def rounded(rows: np.ndarray) -> np.ndarray:
        last = series.last[rows, None, None]
        ticks = np.round((to_price(baseline(rows), last) - last) / series.tick)
        return to_score_units(series.target, np.maximum(last + ticks * series.tick, series.tick), last)

    return rounded


def _garch(series: BacktestSeries, profile: Profile, returns: np.ndarray) -> np.ndarray:
    """[N, H] volatility up to each step under a GJR-GARCH(1,1) fitted with skewed t errors."""
    training = returns[: series.start][-_GARCH_ROWS:]
    if not training.any():
        return _reach(series, profile)
    if series.tick:
        # A t likelihood collapses on a heap of exact zeros, so fit on prices spread within their tick.
        tick = BASIS_POINTS * series.tick / series.last[: series.start][-_GARCH_ROWS:]
        spread = tick / np.abs(series.observed[: series.start]).mean()
        training = training + spread * np.random.default_rng(0).uniform(-0.5, 0.5, len(training))
    model = arch_model(training, mean="zero", p=1, o=1, q=1, dist="skewt", rescale=False)
    with warnings.catch_warnings():  # arch changes the process's warning filters
        fitted = model.fit(disp="off", show_warning=False).params
    omega, alpha, gamma, beta = fitted[["omega", "alpha[1]", "gamma[1]", "beta[1]"]]
    shock = omega + (alpha + gamma * (returns < 0)) * returns**2
    following, _ = lfilter([1], [1, -beta], shock, zi=[beta * training.var()])
    persistence = min(alpha + gamma / 2 + beta, _MOST_PERSISTENT)
    whole, fading = (
        series.total(profile.ahead**2, profile.between**2, decay) for decay in (1.0, persistence)
    )
    variance = following[:, None] * fading + omega / (1 - persistence) * (whole - fading)
    return np.sqrt(np.maximum(variance, 1e-6))


def _har(series: BacktestSeries, profile: Profile, size: np.ndarray, level: np.ndarray) -> np.ndarray:
    """[N, H] Corsi's regression on trailing means of the adjusted size, one fit per step.

    The windows are 1, 5 and 22 bars, and intraday also 100 bars, a day and a week. Rows are
    weighted by their `level`, as errors grow with it; plain least squares fits the crashes alone.
    """
    day = DAY // series.interval
    windows = sorted({1, 5, 22} | ({100, day, 5 * day} if day > 1 else set()))
    inputs = np.column_stack([np.ones(len(size)), *(trailing_mean(size, window) for window in windows)])
    season = _reach(series, profile)
    weighted = (inputs / level[:, None])[: series.start]
    weights = []
    for outcome in (series.training / (season * level[:, None])[: series.start]).T:
        known = ~np.isnan(outcome)
        weights.append(nnls(weighted[known], outcome[known])[0])
    return season * np.maximum(inputs @ np.transpose(weights), 1e-9)
