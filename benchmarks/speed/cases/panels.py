"""Many short series with inputs of every kind, where the cost of each series shows."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import tickcast as tc
from benchmarks.speed.cases.jobs import STEPS, cost_figures
from benchmarks.speed.process import tickcast
from benchmarks.speed.race import summarize
from benchmarks.speed.results import Figure
from benchmarks.speed.sources import Sources
from tickcast.data.frames import STAMP
from tickcast.forecaster.bench import time_calls

DAYS, HORIZON = 150, 7
DATES = np.datetime64("2024-01-01") + np.arange(DAYS)
ROLES = "--target y --series id --static kind --observed heat --known promo price event"


def sales(count: int) -> pl.DataFrame:
    """Daily counts, which a promotion lifts."""
    rng, shape = np.random.default_rng(0), (count, DAYS)
    promo, ids = rng.random(shape) < 0.2, np.repeat(np.arange(count), DAYS)
    columns = {
        "y": rng.poisson(np.exp(rng.uniform(0, 5, (count, 1)) + 0.5 * promo)),
        "promo": promo,
        "price": np.exp(rng.normal(0, 1, (count, 1)) + rng.normal(0, 0.05, shape)),
        "event": rng.choice(["none", "fair", "match"], shape),
        "heat": rng.normal(size=shape),
    }
    keys = {"id": ids, "date": np.tile(DATES, count), "kind": np.array(["a", "b", "c"])[ids % 3]}
    return pl.DataFrame(keys | {name: values.ravel() for name, values in columns.items()})


def panels(_: Sources) -> Iterator[Figure]:
    """Fit, forecast each series' last origin, and push its last day."""
    list(_jobs(20))  # fills the cache of compiled code
    for count in (1000, 10_000):
        yield from _jobs(count)


def _jobs(count: int) -> Iterator[Figure]:
    table = sales(count)
    past = table.filter(pl.col("date") < DATES[-HORIZON])
    with tempfile.TemporaryDirectory() as name:
        data, plan, model, out = (
            Path(name) / file for file in ("a.parquet", "b.parquet", "model", "f.parquet")
        )
        past.write_parquet(data)
        table.drop("y").write_parquet(plan)
        sizes = "--horizon", HORIZON, "--lookback", 28, "--max-steps", STEPS
        for work, *arguments in (
            ("fit", data, *ROLES.split(), *sizes, "-o", model),
            ("predict", model, data, "--future", plan, "-o", out),
        ):
            usage = tickcast(work, *arguments)
            yield from cost_figures(f"`tickcast {work}`: {count:,} series", usage.seconds, usage)
        fitted = tc.load(model)
    rows = fitted.read(past)
    is_last = pl.col("time") == pl.col("time").max()
    stream = fitted.stream(rows.filter(~is_last), future=table)
    pushes = [
        (row["series"], row["time"], row["value"], row)
        for row in rows.filter(is_last).with_columns(STAMP).to_dicts()
    ]
    yield Figure(
        f"`stream.push_value`, p50: {count:,} series",
        summarize(time_calls(stream.push_value, pushes, 60)).p50,
        "µs",
    )
