"""A fixed correction of each step and level, fitted on validation forecasts.

Validation spans are short and their errors overlap, so most of an observed miscoverage is noise, or the
span's own drift. Each correction is therefore shrunk by how much it varies between parts of the span.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tickcast.compiled.struct import F64
from tickcast.errors import ModelError
from tickcast.files import Tensors, checked

_BLOCKS = 12
_SHRINK = 3.0  # a correction within the root of this many standard errors is dropped
_MIN_OUTCOMES = 4 * _BLOCKS
_TEMPERATURES = np.geomspace(0.5, 2, 9)


@dataclass(frozen=True, eq=False)
class Correction:
    """`sort(median + temperature * (z - median) + shift)`, in the network's units."""

    center: int  # the median's place among the levels
    temperature: F64  # [step]
    shift: F64  # [step, level]
    sparsity: F64  # [step, level]: how far a quantile moves per unit of level, which paces online tracking

    def apply(self, quantiles: F64) -> F64:
        """Correct `quantiles[..., step, level]`."""
        median = quantiles[..., self.center, None]
        return np.sort(median + self.temperature[:, None] * (quantiles - median) + self.shift, -1)

    def save(self) -> Tensors:
        """Tensors for a model file."""
        return {"temperature": self.temperature, "shift": self.shift, "sparsity": self.sparsity}

    @classmethod
    def load(cls, tensors: Tensors, center: int, horizon: int, levels: int) -> Correction:
        """The inverse of `save`, for untrusted input."""
        temperature = checked(tensors, "temperature", np.float64, (horizon,))
        shift, sparsity = (
            checked(tensors, name, np.float64, (horizon, levels)) for name in ("shift", "sparsity")
        )
        if (
            min(temperature.min(), sparsity.min()) <= 0
            or max(np.abs(a).max() for a in (temperature, shift, sparsity)) > 1e12
        ):
            raise ModelError("its calibration is out of range")
        return cls(center, temperature, shift, sparsity)


def fit_correction(
    quantiles: NDArray[np.floating],
    outcomes: NDArray[np.floating],
    levels: Sequence[float],
    center: int,
    *,
    drifts: ArrayLike = False,
) -> Correction:
    """Fit on `quantiles[origin, step, level]` and `outcomes[origin, step]`, in time order; NaN is masked.

    If the target `drifts`, as a price does, the span's own trend is taken out first: it will not last.
    With several targets, each target of each step counts as a step.
    """
    tau = np.array(levels)
    horizon = outcomes.shape[1]
    temperature, shift, sparsity = (
        np.ones(horizon),
        np.zeros((horizon, len(tau))),
        np.ones((horizon, len(tau))),
    )
    for step in range(horizon):
        known = np.isfinite(outcomes[:, step])
        forecast, outcome = quantiles[known, step].astype(np.float64), outcomes[known, step, None]
        if known.any():
            sparsity[step] = _sparsity(np.median(forecast, 0), tau)
        if known.sum() >= _MIN_OUTCOMES:
            spread, error = forecast - forecast[:, center, None], outcome - forecast[:, center, None]
            if np.broadcast_to(drifts, horizon)[step]:
                error = error - np.quantile(error, tau[center])
            temperature[step] = _temperature(spread, error, tau)
            shift[step] = _shift(error - temperature[step] * spread, tau)
    return Correction(center, temperature, shift, sparsity)


def _block_means(values: F64) -> F64:
    return np.array([block.mean(0) for block in np.array_split(values, _BLOCKS)])


def _trust(blocks: F64) -> F64:
    """How much of the mean over blocks to believe, from 0 to 1."""
    noise = blocks.var(0, ddof=1) / len(blocks)
    return (1 - _SHRINK * noise / np.maximum(blocks.mean(0) ** 2, 1e-300)).clip(0)


def _temperature(spread: F64, error: F64, tau: F64) -> float:
    """Where the pinball loss stops falling as the band widens."""

    def slope(temperature: float) -> F64:
        return (((error < temperature * spread) - tau) * spread).sum(1)

    slopes = np.array([slope(temperature).mean() for temperature in _TEMPERATURES])
    best = np.interp(0, slopes, np.log(_TEMPERATURES)) if slopes[-1] > slopes[0] else 0
    return float(np.exp(best * _trust(_block_means(slope(1)))))


def _shift(residuals: F64, tau: F64) -> F64:
    """The conformal shift of each level: the quantile of its own residuals."""
    shift = np.array([np.quantile(residuals[:, k], level) for k, level in enumerate(tau)])
    return shift * _trust(_block_means((residuals < 0) - tau))


def _sparsity(typical: F64, tau: F64) -> F64:
    """The slope of the quantile function, taken on the normal scale, where it is nearly straight."""
    normal = NormalDist()
    scores = np.array([normal.inv_cdf(level) for level in tau])
    slope = np.gradient(typical, scores) if len(tau) > 1 else np.ones(1)
    return np.maximum(slope, 0.05) / np.array([normal.pdf(score) for score in scores])
