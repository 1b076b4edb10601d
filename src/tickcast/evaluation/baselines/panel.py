"""Baselines for panel columns: historical quantiles, naive, seasonal naive and HAR."""

import numpy as np

from tickcast.data.options import DAY, WEEK
from tickcast.evaluation.baselines.shape import Baseline, shaped
from tickcast.evaluation.tape import Tape, trailing_mean

_WINDOWS = (1, 5, 22)


def panel_baselines(tape: Tape, levels: np.ndarray) -> dict[str, Baseline]:
    """Every baseline for a panel series, by name. Each has the quantiles of its own past errors."""
    values = tape.observed
    seasonal = _last_season(tape)
    return {
        "historical": shaped(tape, levels),
        "naive": shaped(tape, levels, center=values[:, None]),
        "seasonal_naive": shaped(tape, levels, center=seasonal),
        "har": shaped(tape, levels, center=_har(tape, seasonal)),
    }


def _last_season(tape: Tape) -> np.ndarray:
    """[N, H] the latest value known at the origin that lies whole seasons before the step.

    The season is a day for intraday data, a week for daily data, and a year otherwise. Numbered
    rows have the cycle that the model found in them.
    """
    season = tape.cycle or (DAY if tape.interval < DAY else WEEK if tape.interval < WEEK else 365 * DAY)
    # Half an interval of slack absorbs months and years of unequal length.
    slack = tape.interval // 2
    seasons = np.maximum(-((tape.origin[:, None] + slack - tape.times) // season), 1)
    row = np.searchsorted(tape.origin, tape.times - seasons * season + slack, side="right") - 1
    own = np.arange(len(row))[:, None]
    value = tape.observed[np.where(row < 0, own, np.minimum(row, own))]
    return np.where(np.isnan(value), tape.observed[:, None], value)


def _har(tape: Tape, seasonal: np.ndarray) -> np.ndarray:
    """[N, H] a regression on trailing means and last season's value, one fit per step."""
    means = np.column_stack([trailing_mean(tape.observed, window) for window in _WINDOWS])
    offset = np.nanmean(tape.observed[: tape.start])
    center = np.empty(tape.outcome.shape)
    for step, outcome in enumerate(tape.training.T):
        inputs = np.column_stack([np.ones(len(means)), means - offset, seasonal[:, step] - offset])
        known = np.flatnonzero(~np.isnan(outcome))
        center[:, step] = offset + inputs @ np.linalg.lstsq(inputs[known], outcome[known] - offset)[0]
    return center
