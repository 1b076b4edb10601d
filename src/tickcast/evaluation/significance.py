"""Statistical tests and intervals for forecasts whose horizons overlap."""

from dataclasses import dataclass

import numpy as np
from arch.covariance.kernel import Bartlett
from scipy.special import chdtrc, ndtr, stdtr, stdtrit, xlogy

from tickcast.data.options import DAY, is_step

MIN_BLOCKS = 5  # with fewer, nothing is called significant
_WANTED_BLOCKS = 10
_BLOCK_HORIZONS = 8
_RESAMPLES = 2000


@dataclass(frozen=True)
class Test:
    """A test statistic and its p-value. Both are NaN where there is too little data."""

    statistic: float = np.nan
    p_value: float = np.nan


def time_blocks(origin: np.ndarray, horizon: int) -> np.ndarray:
    """Numbers each origin's block of time from 0. Blocks, not origins, are taken as independent.

    A block is a UTC day of all series together. Where a day holds under eight horizons, too many
    outcomes would straddle its ends, and a block is a run of that many stamps. A span too short
    for ten blocks gets shorter ones, down to two horizons.
    """
    stamps, stamp = np.unique(origin, return_inverse=True)
    days, day = np.unique(stamps // DAY, return_inverse=True)
    per_day = 1 if is_step(stamps[-1]) else len(stamps) // len(days)
    if per_day >= _BLOCK_HORIZONS * horizon and len(days) >= _WANTED_BLOCKS:
        return day[stamp]
    length = max(2 * horizon, min(max(per_day, _BLOCK_HORIZONS * horizon), len(stamps) // _WANTED_BLOCKS))
    return stamp * max(len(stamps) // length, 1) // len(stamps)


def skill_interval(loss: np.ndarray, reference: np.ndarray) -> tuple[float, float]:
    """A 95% bootstrap interval of 1 - sum(loss) / sum(reference), given both sums per block.

    The percentiles are widened as Student's t widens the normal, or few blocks would overclaim.
    """
    count = len(loss)
    if count < MIN_BLOCKS or not reference.any():
        return np.nan, np.nan
    rng = np.random.default_rng(0)
    draws = (rng.integers(count, size=count) for _ in range(_RESAMPLES))
    ours, theirs = np.array([(loss[draw].sum(), reference[draw].sum()) for draw in draws]).T
    tail = ndtr(stdtrit(count - 1, 0.025) * np.sqrt(count / (count - 1)))
    low, high = np.quantile(1 - ours[theirs > 0] / theirs[theirs > 0], [tail, 1 - tail])
    return float(low), float(high)


def diebold_mariano(difference: np.ndarray, horizon: int) -> Test:
    """Two-sided test that a series of loss differences has mean zero.

    The variance is Newey and West's, over at least `horizon - 1` lags, with the small-sample
    correction of Harvey, Leybourne and Newbold. The statistic has the sign of the mean.
    """
    count = len(difference)
    if count < max(MIN_BLOCKS, 2 * horizon) or not np.ptp(difference):
        return Test()
    lags = max(horizon - 1, int(np.ceil(count ** (1 / 3))))
    variance = np.asarray(Bartlett(difference, bandwidth=lags).cov.long_run).item() / count
    correction = (count + 1 - 2 * horizon + horizon * (horizon - 1) / count) / count
    statistic = float(difference.mean() * np.sqrt(correction / variance))
    return Test(statistic, float(2 * stdtr(count - 1, -abs(statistic))))


def _log_likelihood(hits: np.ndarray, rate: float | None = None) -> float:
    """Of independent hits at `rate`; by default at the rate that they show."""
    count = hits.sum()
    rate = count / max(len(hits), 1) if rate is None else rate
    return float(xlogy(count, rate) + xlogy(len(hits) - count, 1 - rate))


def _ratio_test(free: float, restricted: float) -> Test:
    statistic = max(2 * (free - restricted), 0.0)
    return Test(statistic, float(chdtrc(1, statistic)))


def kupiec(hits: np.ndarray, rate: float) -> Test:
    """Kupiec's test that independent boolean `hits` come at `rate`."""
    return _ratio_test(_log_likelihood(hits), _log_likelihood(hits, rate)) if len(hits) else Test()


def kupiec_p_values(hits: np.ndarray, trials: np.ndarray, rate: float) -> np.ndarray:
    """The p-values of `kupiec`, from counts."""
    seen = hits / np.maximum(trials, 1)
    return chdtrc(
        1, np.maximum(2 * (xlogy(hits, seen / rate) + xlogy(trials - hits, (1 - seen) / (1 - rate))), 0)
    )


def christoffersen(hits: np.ndarray) -> Test:
    """Christoffersen's test that a hit is as likely after a hit as after a miss."""
    before, after = hits[:-1], hits[1:]
    if not before.any() or before.all():
        return Test()
    free = _log_likelihood(after[before]) + _log_likelihood(after[~before])
    return _ratio_test(free, _log_likelihood(after))


def rate_interval(
    hits: np.ndarray, counts: np.ndarray, alpha: float, most: np.ndarray | float = np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """Wilson intervals, at confidence 1 - alpha, of each group's rate. Inputs are [group, block] sums.

    Hits come in bursts, so the sample counts for only as many independent trials as the spread
    between blocks shows, and never for over `most`. A group in too few blocks gets the interval from 0 to 1.
    """
    blocks, total = (counts > 0).sum(1), np.maximum(counts.sum(1), 1)
    rate, freedom = hits.sum(1) / total, np.maximum(blocks - 1, 1)
    variance = ((hits - rate[:, None] * counts) ** 2).sum(1) / total**2 * blocks / freedom
    # With no hit at all there is no spread to go by, and only the blocks are surely independent.
    trials = np.divide(rate * (1 - rate), variance, out=freedom + 1.0, where=variance > 0)
    pull = stdtrit(freedom, alpha / 2) ** 2 / np.minimum(np.minimum(trials, most), total)
    middle = (rate + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    enough = blocks >= MIN_BLOCKS
    return np.where(enough, middle - reach, 0.0), np.where(enough, middle + reach, 1.0)
