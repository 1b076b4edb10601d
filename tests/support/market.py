"""Generated futures bars with what makes real ones hard: sessions, a daily rhythm, clusters and a tick."""

import numpy as np
import polars as pl
from scipy.signal import lfilter

MINUTE = 60 * 10**9
PRICES = {"ES": 5000.0, "NQ": 20000.0}


def session_minutes(start, end):
    """The minutes in which CME's equity futures trade, holidays aside."""
    first, last = (pl.lit(day).str.to_datetime(time_zone="UTC", time_unit="ns") for day in (start, end))
    times = pl.datetime_range(first, last, "1m", closed="left", time_unit="ns", eager=True)
    shifted = times.dt.convert_time_zone("America/Chicago").dt.replace_time_zone(None).dt.offset_by("7h")
    return times.filter((shifted.dt.weekday() <= 5) & (shifted.dt.hour() < 23))


def bars_from(name, times, close, *, tick=0.0, contract=None, seed=0):
    """Bars around the closes `close`."""
    rng = np.random.default_rng(seed)
    opens = np.r_[close[0], close[:-1]]
    move = np.abs(close - opens)
    wicks = (move + lfilter([0.1], [1, -0.9], move)) * rng.uniform(0, 0.4, (2, len(close)))
    prices = {"open": opens, "high": np.maximum(opens, close) + wicks[0]}
    prices |= {"low": np.minimum(opens, close) - wicks[1], "close": close}
    if tick:
        prices = {column: np.rint(values / tick) * tick for column, values in prices.items()}
    volume = np.ceil(200 * (0.3 + move / (move.mean() or 1)) * rng.lognormal(0, 0.3, len(close)))
    frame = pl.DataFrame({"series": name, "time": times, **prices, "volume": volume})
    return frame.with_columns(contract=pl.lit(contract, pl.String))


def generate(start="2025-01-06", end="2025-01-25", series=("ES", "NQ"), seed=0):
    """One-minute bars of each series, with one in a hundred missing."""
    times = session_minutes(start, end)
    rng, frames = np.random.default_rng(seed), []
    hour = times.dt.convert_time_zone("America/Chicago").dt.hour().to_numpy()
    for name in series:
        regime = lfilter([0.04], [1, -0.995], rng.standard_normal(len(times)))
        scale = 2e-4 * np.exp(regime) * np.where((hour >= 8) & (hour < 15), 2.0, 0.7)
        close = PRICES.get(name, 100.0) * np.exp(np.cumsum(scale * rng.standard_t(6, len(times))))
        kept = rng.random(len(times)) > 0.01
        frames.append(
            bars_from(name, times.filter(kept), close[kept], tick=0.25, contract=f"{name}H5", seed=seed)
        )
    return pl.concat(frames)
