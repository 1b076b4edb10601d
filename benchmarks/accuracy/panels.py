"""General panels against a classical baseline, as a Markdown table.

    python -m benchmarks.accuracy.panels DATA [--cases epf-de oxford-man ...] [--seeds 0 1 2]

DATA holds panels/oxfordman_rv5_30_long.parquet (Heber, Lunde, Shephard and Sheppard 2009),
panels/ETTh1.csv (Zhou et al. 2021), and panels/epf_DE.parquet and epf_NP.parquet (Lago et al. 2021). The
short series are generated. The score is twice the mean pinball loss, on the same origins and outcomes for the
model and the baseline. It is divided by the mean of |y|, which gives the q-risk, or for electricity prices by
the history's mean absolute 24-hour change, as in fev-bench.
"""

import argparse
import resource
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import tickcast as tc

LEVELS = tuple(k / 10 for k in range(1, 10))
KEYS = ["series", "origin", "step"]


@dataclass(frozen=True)
class Case:
    """A panel, its test, and the baseline's point forecast for each row of `outcomes`."""

    panel: pl.DataFrame
    until: datetime
    horizon: int
    baseline: str
    point: Callable[[pl.DataFrame, Case], pl.DataFrame]
    origins: pl.Series | None = None  # default: every row from `until` on
    options: dict = field(default_factory=dict)
    unit: float | None = None  # of the loss. Default: the mean of |y|


def oxford_man(data: Path) -> Case:
    """Log realised variance. Training ends with 2015, and 2016 and 2017 are held out."""
    table = pl.read_parquet(data / "panels/oxfordman_rv5_30_long.parquet")
    panel = tc.read(table.with_columns(pl.col("rv5").log()), target="rv5")
    until = datetime(2018, 1, 1, tzinfo=UTC)
    share = (panel.filter(pl.col("time") < until)["time"].dt.year() >= 2016).mean()
    return Case(panel, until, 5, "HAR", har, options={"validation": share})


def etth1(data: Path) -> Case:
    """All seven columns, tested on the last 20 windows of 48 hours."""
    panel = tc.read(data / "panels/ETTh1.csv", target=["HUFL", "HULL", "MUFL", "MULL", "LUFL", "LULL", "OT"])
    times = panel["time"].unique().sort()
    return Case(panel, times[-960], 48, "seasonal naive", seasonal_naive(24), times[-961:-1].gather_every(48))


def short_series(_: Path) -> Case:
    """5,000 series of 120 days: sales with a level from 1 to 1,000, a drift and a weekly pattern."""
    rng, count, days = np.random.default_rng(0), 5000, 120
    week = rng.normal(0, 0.15, (count, 7)) + np.array([0, -0.1, -0.1, 0, 0.2, 0.5, 0.3])
    drift = rng.normal(0, 0.02, (count, days)).cumsum(1)
    sales = rng.poisson(np.exp(rng.uniform(0, 7, (count, 1)) + drift + week[:, np.arange(days) % 7]))
    dates = np.datetime64("2024-01-01") + np.arange(days)
    table = {"unique_id": np.repeat(np.arange(count), days), "ds": np.tile(dates, count), "y": sales.ravel()}
    panel = tc.read(pl.DataFrame(table))
    times = panel["time"].unique().sort()
    origins = times[-15:-1].gather_every(7)
    return Case(panel, times[-14], 7, "seasonal naive", seasonal_naive(7), origins, {"lookback": 28})


def electricity(market: str, data: Path) -> Case:
    """Day-ahead prices with load and wind forecasts, for 24 hours from each of the last 20 midnights."""
    known = ["load_forecast", "wind_forecast"]
    panel = tc.read(data / f"panels/epf_{market}.parquet", target="y", known=known)
    times, history = panel["time"], panel["value"].head(-480).to_numpy()
    origins, unit = times[-481:-1].gather_every(24), np.abs(history[24:] - history[:-24]).mean()
    return Case(panel, times[-480], 24, "seasonal naive", seasonal_naive(24), origins, {"known": known}, unit)


CASES = {
    "epf-de": partial(electricity, "DE"),
    "epf-np": partial(electricity, "NP"),
    "oxford-man": oxford_man,
    "etth1": etth1,
    "short-series": short_series,
}


def har(rows: pl.DataFrame, case: Case) -> pl.DataFrame:
    """Corsi's regression on the means of the last 1, 5 and 22 rows, pooled, for each step."""
    value = pl.col("value").fill_nan(None).forward_fill()
    means = {f"mean_{n}": value.rolling_mean(n, min_samples=1).over("series") for n in (1, 5, 22)}
    terms = case.panel.select("series", origin="time", **means)
    steps = []
    for step in rows.join(terms, ["series", "origin"]).drop_nulls().partition_by("step"):
        design = np.c_[np.ones(len(step)), step.select(list(means)).to_numpy()]
        past = (step["time"] < case.until).to_numpy()
        weights = np.linalg.lstsq(design[past], step["outcome"].to_numpy()[past])[0]
        steps.append(step.with_columns(point=design @ weights))
    return pl.concat(steps)


def seasonal_naive(period: int) -> Callable[[pl.DataFrame, Case], pl.DataFrame]:
    """The value at the same place in the last whole cycle."""

    def point(rows: pl.DataFrame, case: Case) -> pl.DataFrame:
        interval = case.panel["time"].diff()[1]
        back = ((pl.col("step") - 1) // period + 1) * period * interval
        earlier = case.panel.select("series", then=pl.col("time").dt.epoch("us"), point="value")
        return rows.with_columns(then=(pl.col("time") - back).dt.epoch("us")).join(
            earlier, ["series", "then"]
        )

    return point


def outcomes(model: tc.Forecaster, case: Case) -> pl.DataFrame:
    """A row for each origin and step that has an outcome."""
    stamp, parts = pl.Datetime("ns", "UTC"), []
    for name, table in model.outcomes(case.panel).items():
        origin, step = np.nonzero(np.isfinite(table.outcome))
        columns = {"origin": table.origin[origin], "step": step + 1, "time": table.times[origin, step]}
        parts.append(pl.DataFrame({"series": name, **columns, "outcome": table.outcome[origin, step]}))
    return pl.concat(parts).cast({"origin": stamp, "time": stamp, "step": pl.Int32})


def scores(outcome: np.ndarray, quantiles: np.ndarray, unit: float | None) -> str:
    """The table's cells for P50, P90 and the mean over all levels."""
    error, levels = outcome[:, None] - quantiles, np.array(LEVELS)
    risk = 2 * np.maximum(levels * error, (levels - 1) * error).mean(0) / (unit or np.abs(outcome).mean())
    return f"{risk[LEVELS.index(0.5)]:.4f} | {risk[LEVELS.index(0.9)]:.4f} | {risk.mean():.4f}"


def run(name: str, case: Case, seeds: list[int], limits: dict) -> None:
    """Print the baseline's row, and one for each seed."""
    test = None
    for seed in seeds:
        options = {"horizon": case.horizon, "levels": LEVELS, **limits, **case.options}
        started = time.perf_counter()
        model = tc.fit(case.panel, until=case.until, seed=seed, progress=False, **options)
        fitted = time.perf_counter()
        table = model.predict(case.panel, since=case.until if case.origins is None else case.origins[0])
        times = f"{fitted - started:.0f} s | {time.perf_counter() - fitted:.1f} s"
        if test is None:
            test = baseline_quantiles(case.point(outcomes(model, case), case), case)
            risk = scores(test["outcome"].to_numpy(), test.select(r"^b\d$").to_numpy(), case.unit)
            print(f"| {name} | {case.baseline} | {risk} | | | |")
        scored = test.join(table, KEYS)
        if len(scored) != len(test):
            raise SystemExit(f"{name}: {len(test) - len(scored)} outcomes have no forecast")
        risk = scores(scored["outcome"].to_numpy(), scored.select(r"^q0\.\d$").to_numpy(), case.unit)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"| {name} | tickcast, seed {seed} | {risk} | {times} | {peak:.1f} GB |", flush=True)


def baseline_quantiles(rows: pl.DataFrame, case: Case) -> pl.DataFrame:
    """The test rows, with the point forecast plus the quantiles of its past errors by series and step."""
    error = pl.col("outcome") - pl.col("point")
    past = rows.filter(pl.col("time") < case.until).group_by("series", "step")
    offsets = past.agg(error.quantile(level, "linear").alias(f"b{k}") for k, level in enumerate(LEVELS))
    origin = pl.col("origin")
    test = rows.filter(origin >= case.until if case.origins is None else origin.is_in(case.origins.implode()))
    floor = 0 if case.panel["value"].min() >= 0 else None  # the model has this one too
    quantiles = (pl.col(r"^b\d$") + pl.col("point")).clip(floor)
    return test.join(offsets, ["series", "step"]).with_columns(quantiles)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the data folder")
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--max-time", type=float, default=600, help="seconds for each fit")
    parser.add_argument("--max-steps", type=int, default=400, help="optimiser steps for each fit")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "some origins .* need known inputs")  # those after the last test origin
    limits = {"max_time": arguments.max_time, "max_steps": arguments.max_steps}
    print("| Panel | Model | P50 | P90 | Mean, 0.1 to 0.9 | Fit | Predict | Peak memory so far |")
    print("|---" * 8 + "|")
    for name in arguments.cases:
        run(name, CASES[name](arguments.data), arguments.seeds, limits)


if __name__ == "__main__":
    main()
