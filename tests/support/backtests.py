"""Series from processes whose true quantiles are known, with no fitted model."""

import numpy as np
from scipy.signal import lfilter
from scipy.stats import norm

from tickcast.data.options import DAY, MINUTE, parse_time
from tickcast.evaluation.series import BacktestSeries, to_price
from tickcast.evaluation.value_at_risk import backtest_risk
from tickcast.risk.forecasts import Figures
from tickcast.risk.measures import NAMES, RATES

START = parse_time("2025-01-06")


def steps_ahead(values, horizon):
    """[N, H] the values after each row, NaN past the end."""
    padded = np.r_[values, np.full(horizon, np.nan)]
    return padded[np.arange(len(values))[:, None] + np.arange(1, horizon + 1)]


def make_series(observed, target="price", interval=5 * MINUTE, horizon=4, share=0.6, **fields):
    """A series of returns in basis points, volumes or values, whose test starts at `share` of its bars."""
    origin = fields.pop("origin", START + interval * np.arange(len(observed)))
    ahead = steps_ahead(observed, horizon)
    outcome = {"price": ahead.cumsum(1), "volatility": np.sqrt((ahead**2).cumsum(1))}.get(target, ahead)
    times = np.r_[origin, origin[-1] + interval * np.arange(1, horizon + 1)]
    defaults = {
        "name": "A",
        "zone": "UTC",
        "tick": 0.0,
        "since": int(origin[int(share * len(origin))]),
        "last": to_price(np.cumsum(observed), 100.0) if target in ("price", "volatility") else observed,
        "times": times[np.arange(len(origin))[:, None] + np.arange(1, horizon + 1)],
    }
    known = {"origin": origin, "observed": observed, "outcome": outcome}
    return BacktestSeries(target=target, interval=interval, **known, **defaults | fields)


def seasonal_returns(days=60, seed=0):
    """5-minute returns with a busy afternoon, a spike at 13:30 and slow volatility, and their deviations."""
    rng = np.random.default_rng(seed)
    minute = np.arange(days * DAY // (5 * MINUTE)) * 5 % 1440
    season = np.where(minute == 810, 8.0, np.where(minute > 810, 2.0, 1.0))
    deviation = season * np.exp(lfilter([0.04], [1, -0.995], rng.standard_normal(len(minute))))
    return deviation * rng.standard_normal(len(minute)), deviation


def scored_rows(series):
    """The rows of the test span whose outcomes are all known."""
    return np.arange(series.start, len(series.origin) - series.outcome.shape[1])


def risk_test(width=1.0, crash=0.0, name="portfolio"):
    """Of VaR and shortfall that are `width` times the true ones, on minutes with a `crash` in bar 100."""
    moves = np.random.default_rng(3).standard_normal(30_002)
    moves[100] += crash
    origin, z = START + MINUTE * np.arange(30_000), norm.isf(RATES)
    values = width * np.sqrt([[1], [2]]) * np.column_stack([z, norm.pdf(z) / RATES]).ravel()
    head = name, origin, origin + MINUTE, np.zeros(30_000, bool), origin[:, None] + MINUTE * np.array([1, 2])
    figures = Figures(*head, NAMES, np.tile(values, (30_000, 1, 1)))
    return backtest_risk(figures, steps_ahead(moves, 2).cumsum(1)[:30_000], "USD")
