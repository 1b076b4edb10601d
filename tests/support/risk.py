"""Prices with known distributions, and their true quantiles as `risk/` takes them."""

from dataclasses import replace

import numpy as np
from scipy.stats import norm

from tickcast.config import DEFAULT_LEVELS
from tickcast.data.options import MINUTE, parse_time
from tickcast.risk.forecasts import PriceForecasts
from tickcast.risk.realised import Closes

START = parse_time("2025-01-06")


def walks(count, correlation=0.9, series=2, seed=0):
    """[series, count] random walks whose moves have a deviation of 1."""
    common, *own = np.random.default_rng(seed).standard_normal((series + 1, count))
    return 5000 + (np.sqrt(correlation) * common + np.sqrt(1 - correlation) * np.array(own)).cumsum(1)


def true_forecasts(name, prices, steps=3, is_open=None, width=1.0):
    """Of a walk with a price each minute, and a bar in those where `is_open` holds."""
    minutes = np.arange(len(prices) + 5000)
    minutes = minutes if is_open is None else minutes[is_open(minutes)]
    seen = minutes[minutes < len(prices)]
    ahead = minutes[np.arange(len(seen))[:, None] + np.arange(1, steps + 1)]
    spread = width * np.sqrt(ahead - seen[:, None])[..., None] * norm.ppf(DEFAULT_LEVELS)
    origin, times = START + MINUTE * seen, START + MINUTE * ahead
    return PriceForecasts(
        series=name,
        levels=DEFAULT_LEVELS,
        tick=0.0,
        origin=origin,
        known_at=origin + MINUTE,
        last=prices[seen],
        contract=np.zeros(len(seen)),
        suspect=np.zeros(len(seen)),
        next_bar=times[:, 0],
        times=times,
        price=prices[seen, None, None] + spread,
    )


def part(run, rows):
    """Some of a run's origins."""
    return replace(run, **{k: v[rows] for k, v in vars(run).items() if isinstance(v, np.ndarray)})


def closes(runs):
    """The bars behind these runs."""
    return {run.series: Closes(run.origin, run.last, run.contract) for run in runs}
