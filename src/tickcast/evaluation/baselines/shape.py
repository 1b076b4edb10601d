"""What all simple baselines share: a location and a scale per origin, and a shape from the past."""

from collections.abc import Callable

import numpy as np

from tickcast.evaluation.tape import Tape

# Rows of a tape -> their quantiles [n, H, Q] in score units.
Baseline = Callable[[np.ndarray], np.ndarray]


def step_quantiles(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """[H, Q] quantiles of each column of `values`, NaN aside."""
    return np.nanquantile(values, levels, axis=0, method="median_unbiased").T


def shaped(
    tape: Tape, levels: np.ndarray, center: np.ndarray | float = 0.0, scale: np.ndarray | float = 1.0
) -> Baseline:
    """center + scale * shape, the shape being the quantiles of (outcome - center) / scale in training."""
    centers, scales = (np.broadcast_to(part, tape.outcome.shape) for part in (center, scale))
    shape = step_quantiles((tape.training - centers[: tape.start]) / scales[: tape.start], levels)
    return lambda rows: centers[rows, :, None] + scales[rows, :, None] * shape
