"""What all simple baselines share: a location and a scale per origin, and a shape from the past."""

from collections.abc import Callable

import numpy as np

from tickcast.evaluation.series import BacktestSeries

# Rows of a series -> their quantiles [n, H, Q] in score units.
Baseline = Callable[[np.ndarray], np.ndarray]


def step_quantiles(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """[H, Q] median-unbiased quantiles of each column of `values`, NaN aside.

    `np.nanquantile` gives the same, but loops over columns in Python: slow for thousands of series.
    """
    ordered, count = np.sort(values.T), (~np.isnan(values)).sum(0)[:, None]
    place = np.clip((count + 1 / 3) * levels - 2 / 3, 0, count - 1)
    low, high = (np.take_along_axis(ordered, side(place).astype(int), 1) for side in (np.floor, np.ceil))
    return low + (high - low) * (place % 1)


def shaped(
    series: BacktestSeries,
    levels: np.ndarray,
    center: np.ndarray | float = 0.0,
    scale: np.ndarray | float = 1.0,
) -> Baseline:
    """center + scale * shape, the shape being the quantiles of (outcome - center) / scale in training."""
    centers, scales = (np.broadcast_to(part, series.outcome.shape) for part in (center, scale))
    shape = step_quantiles((series.training - centers[: series.start]) / scales[: series.start], levels)
    return lambda rows: centers[rows, :, None] + scales[rows, :, None] * shape
