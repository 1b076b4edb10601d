"""Baselines for panel columns: historical quantiles, naive, seasonal naive and HAR."""

import numpy as np

from tickcast.data.options import DAY, WEEK
from tickcast.evaluation.baselines.shape import Baseline, shaped
from tickcast.evaluation.series import BacktestSeries, trailing_mean

_WINDOWS = (1, 5, 22)


def panel_baselines(series: BacktestSeries, levels: np.ndarray) -> dict[str, Baseline]:
    """Every baseline for a panel series, by name. Each has the quantiles of its own past errors."""
    values = series.observed
    seasonal = _last_season(series)
    return {
        "historical": shaped(series, levels),
        "naive": shaped(series, levels, center=values[:, None]),
        "seasonal_naive": shaped(series, levels, center=seasonal),
        "har": shaped(series, levels, center=_har(series, seasonal)),
    }


def _last_season(series: BacktestSeries) -> np.ndarray:
    """[N, H] the latest value known at the origin that lies whole seasons before the step.

    The season is a day for intraday data, a week for daily data, and a year otherwise. Numbered
    rows have the cycle that the model found in them.
    """
    season = series.cycle or (DAY if series.interval < DAY else WEEK if series.interval < WEEK else 365 * DAY)
    # Half an interval of slack absorbs months and years of unequal length.
    slack = series.interval // 2
    seasons = np.maximum(-((series.origin[:, None] + slack - series.times) // season), 1)
    row = np.searchsorted(series.origin, series.times - seasons * season + slack, side="right") - 1
    own = np.arange(len(row))[:, None]
    value = series.observed[np.where(row < 0, own, np.minimum(row, own))]
    return np.where(np.isnan(value), series.observed[:, None], value)


def _har(series: BacktestSeries, seasonal: np.ndarray) -> np.ndarray:
    """[N, H] a regression on trailing means and last season's value, one fit per step."""
    means = np.column_stack([trailing_mean(series.observed, window) for window in _WINDOWS])
    offset = np.nanmean(series.observed[: series.start])
    center = np.empty(series.outcome.shape)
    for step, outcome in enumerate(series.training.T):
        inputs = np.column_stack([np.ones(len(means)), means - offset, seasonal[:, step] - offset])
        known = np.flatnonzero(~np.isnan(outcome))
        center[:, step] = offset + inputs @ np.linalg.lstsq(inputs[known], outcome[known] - offset)[0]
    return center
