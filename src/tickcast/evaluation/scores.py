"""Scores of quantile forecasts, on arrays. Quantiles have the levels on their last axis."""

from dataclasses import dataclass

import numpy as np


def pinball(outcome: np.ndarray, quantiles: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """max(τe, (τ-1)e) with e = outcome - quantile, for each quantile. NaN where the outcome is."""
    error = outcome[..., None] - quantiles
    return error * (levels - (error < 0))


def _cell_edges(levels: np.ndarray) -> np.ndarray:
    """Cuts the unit interval into the parts that lie nearest to each level."""
    return np.r_[0.0, (levels[:-1] + levels[1:]) / 2, 1.0]


def crps(loss: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The continuous ranked probability score: twice the integral of the pinball `loss` over levels.

    Each level stands for the part of (0, 1) nearest to it, so uneven levels do not tilt the score.
    """
    return 2 * loss @ np.diff(_cell_edges(levels))


@dataclass(frozen=True)
class Ranks:
    """Where outcomes fell among their sorted quantiles: all that coverage needs, in two bytes each.

    The two counts differ where an outcome equals a quantile, which is common on a tick grid.
    """

    under: np.ndarray  # how many quantiles lie strictly under the outcome
    upto: np.ndarray  # how many lie under it or on it

    def __getitem__(self, index: np.ndarray | slice | tuple) -> Ranks:
        return Ranks(self.under[index], self.upto[index])

    def beyond(self, index: int, level: float) -> np.ndarray:
        """Outcomes strictly past quantile `index`, on the side of its tail."""
        return self.upto <= index if level <= 0.5 else self.under > index

    def inside(self, low: int, high: int) -> np.ndarray:
        """1 for an outcome between two quantiles, and a half for one that equals either."""
        strict, loose = ((count > low) & (count <= high) for count in (self.under, self.upto))
        return np.add(strict, loose, dtype=np.float32) / 2

    def tied(self, index: int) -> np.ndarray:
        """Outcomes equal to quantile `index`."""
        return (self.under <= index) & (self.upto > index)


def rank(outcome: np.ndarray, quantiles: np.ndarray) -> Ranks:
    """Ranks outcomes among their quantiles. Values that differ by rounding alone count as equal."""
    slack = (1e-9 * np.abs(outcome) + 1e-6 * (quantiles[..., -1] - quantiles[..., 0]))[..., None]
    gap = outcome[..., None] - quantiles
    return Ranks((gap > slack).sum(-1, dtype=np.uint8), (gap >= -slack).sum(-1, dtype=np.uint8))


def rank_at_floor(
    outcome: np.ndarray, quantiles: np.ndarray, levels: np.ndarray, floor: np.ndarray, seed: int
) -> Ranks:
    """`rank` for a target with much of its mass on a `floor`, as sales have at zero.

    An outcome there ties with many quantiles, and takes a seeded random place among them.
    """
    ranks = rank(outcome, quantiles)
    tied = (outcome == floor) & (ranks.under < ranks.upto)
    share = _cell_edges(levels)[ranks.upto[tied]] * np.random.default_rng(seed).random(tied.sum())
    ranks.under[tied] = ranks.upto[tied] = np.searchsorted(levels, share)
    return ranks


def share_below(ranks: Ranks, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of `count` levels, the share of outcomes strictly below its quantile, and on or below."""
    strict, loose = (np.bincount(r.ravel(), minlength=count + 1) for r in (ranks.upto, ranks.under))
    return strict.cumsum()[:count] / ranks.upto.size, loose.cumsum()[:count] / ranks.upto.size


def pit_density(ranks: Ranks, levels: np.ndarray) -> np.ndarray:
    """Density of the probability integral transform between 0, the levels and 1. Calibrated is 1.

    An outcome that equals some quantiles is spread evenly over the probability they stand for.
    """
    bins = len(levels) + 1
    edges, cells = np.r_[0.0, levels, 1.0], _cell_edges(levels)
    pairs = np.bincount(ranks.under.ravel().astype(np.int32) * bins + ranks.upto.ravel())
    seen = np.flatnonzero(pairs)
    under, upto = np.divmod(seen, bins)
    start = np.where(under == upto, edges[under], cells[under])[:, None]
    stop = np.where(under == upto, edges[under + 1], cells[upto])[:, None]
    mass = pairs[seen] @ np.diff(np.clip((edges - start) / (stop - start), 0, 1))
    return mass / pairs.sum() / np.diff(edges)


def percent(share: float, _position: object = None) -> str:
    """A level or a share with no more digits than it needs. Also a Matplotlib tick formatter."""
    return f"{round(100 * share, 6) + 0:.4g}%"


def nearest(levels: np.ndarray, level: float) -> int:
    """Index of the level nearest to `level`."""
    return int(np.abs(levels - level).argmin())


def band(levels: np.ndarray) -> tuple[int, int]:
    """Indexes of the levels that bound the 90% band, or the nearest band that `levels` offer."""
    return nearest(levels, 0.05), nearest(levels, 0.95)
