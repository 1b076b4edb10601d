"""Baselines for panel columns: historical quantiles, naive, seasonal naive and HAR."""

import numpy as np

from tickcast.data.options import DAY
from tickcast.evaluation.baselines.shape import Baseline, shaped
from tickcast.evaluation.track import Track, trailing_mean

_WINDOWS = (1, 5, 22)


def panel_baselines(track: Track, levels: np.ndarray) -> dict[str, Baseline]:
    """Every baseline for a panel series, by name. Each has the quantiles of its own past errors."""
    values = track.observed
    seasonal = _last_season(track)
    return {
        "historical": shaped(track, levels),
        "naive": shaped(track, levels, center=values[:, None]),
        "seasonal_naive": shaped(track, levels, center=seasonal),
        "har": shaped(track, levels, center=_har(track, seasonal)),
    }


def _last_season(track: Track) -> np.ndarray:
    """[N, H] the latest value known at the origin that lies whole seasons before the step.

    The season is a day for intraday data, a week for daily data, and a year otherwise.
    """
    season = DAY if track.interval < DAY else 7 * DAY if track.interval < 7 * DAY else 365 * DAY
    # Half an interval of slack absorbs months and years of unequal length.
    slack = track.interval // 2
    seasons = np.maximum(-((track.origin[:, None] + slack - track.times) // season), 1)
    row = np.searchsorted(track.origin, track.times - seasons * season + slack, side="right") - 1
    own = np.arange(len(row))[:, None]
    value = track.observed[np.where(row < 0, own, np.minimum(row, own))]
    return np.where(np.isnan(value), track.observed[:, None], value)


def _har(track: Track, seasonal: np.ndarray) -> np.ndarray:
    """[N, H] a regression on trailing means and last season's value, one fit per step."""
    means = np.column_stack([trailing_mean(track.observed, window) for window in _WINDOWS])
    offset = np.nanmean(track.observed[: track.start])
    center = np.empty(track.outcome.shape)
    for step, outcome in enumerate(track.training.T):
        inputs = np.column_stack([np.ones(len(means)), means - offset, seasonal[:, step] - offset])
        known = np.flatnonzero(~np.isnan(outcome))
        center[:, step] = offset + inputs @ np.linalg.lstsq(inputs[known], outcome[known] - offset)[0]
    return center
