"""The market data that cases run on: the user's own files, or generated bars."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

import tickcast as tc
from benchmarks.speed.results import CACHE

MONTHS = 265_000  # bars of one future in nine months
YEARS = 3_000_000


@dataclass(frozen=True)
class Sources:
    """What `--bars` and `--years` name, if anything."""

    given_bars: Path | None = None
    given_years: list[Path] | None = None

    @property
    def bars(self) -> Path:
        return self.given_bars or _generated(("ES", "NQ"), MONTHS)

    @property
    def years(self) -> list[Path]:
        return self.given_years or [_generated(("NQ",), YEARS)]


def fitted(bars: pl.DataFrame, path: Path) -> Path:
    """Save a model with default sizes at `path`. A few steps do: speed does not depend on the weights.

    It is fitted on the first tenth, so that online calibration is at work on the rest.
    """
    tc.fit(bars, until=time_at(bars, 0.1), max_steps=5, progress=False).save(path)
    return path


def time_at(bars: pl.DataFrame, share: float) -> str:
    """The stamp that has this share of the bars before it."""
    return bars["time"].sort()[int(share * len(bars))].isoformat()


def _generated(names: tuple[str, ...], count: int) -> Path:
    """Random walks on a quarter-point tick, in the hours that US index futures trade."""
    path = CACHE / f"generated-{'-'.join(names)}-{count}.parquet"
    if path.exists():
        return path
    minutes = pl.Series("time", np.datetime64("2012-01-02", "ms") + np.arange(2 * count) * 60_000)
    minutes = minutes.dt.replace_time_zone("UTC")
    session = minutes.dt.convert_time_zone("America/Chicago").dt.offset_by("7h")
    times = minutes.filter((session.dt.weekday() <= 5) & (session.dt.hour() < 23))[:count]
    rng, frames = np.random.default_rng(0), []
    for name in names:
        walk = np.round(4 * 5000 * np.exp(np.cumsum(2e-4 * rng.standard_t(5, count + 1)))) / 4
        first, last, wicks = walk[:-1], walk[1:], rng.integers(3, size=(2, count)) / 4
        prices = {"open": first, "high": np.maximum(first, last) + wicks[0]}
        prices |= {"low": np.minimum(first, last) - wicks[1], "close": last}
        frames.append(
            pl.DataFrame({"series": name, "time": times, **prices, "volume": rng.poisson(500, count)})
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.concat(frames).write_parquet(path)
    return path
