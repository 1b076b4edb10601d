"""The default model from bars to prices. No peer does all of this work, so these are figures."""

import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

import tickcast as tc
from benchmarks.speed.process import tickcast
from benchmarks.speed.race import summarize
from benchmarks.speed.results import Figure
from benchmarks.speed.sources import Sources, fitted, time_at
from tickcast.forecaster.bench import time_calls

PUSHED = 100_000
BAR = "series", pl.col("time").dt.epoch("ns"), "open", "high", "low", "close", "volume", "contract"


@contextmanager
def _model(bars: pl.DataFrame) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield fitted(bars, Path(folder) / "model.safetensors")


def push(sources: Sources) -> Iterator[Figure]:
    """One bar at a time, with features and both calibrations."""
    tc.set_num_threads(1)
    bars = tc.read(sources.bars).sort("time", maintain_order=True)
    split = max(len(bars) - PUSHED, len(bars) // 2)
    history, live = bars[:split], bars[split:]
    with _model(bars) as model:
        stream = tc.load(model).stream(history=history)
    timing = summarize(time_calls(stream.push, live.select(BAR).rows(), seconds=60))
    yield Figure("`stream.push`, raw bar to prices: p50", timing.p50, "µs")
    yield Figure("`stream.push`, raw bar to prices: p99", timing.p99, "µs")


def predict(sources: Sources) -> Iterator[Figure]:
    """Every origin, from the files to a Parquet file, in a new process."""
    bars = tc.read(sources.bars)
    with _model(bars) as model:
        command = (
            "predict",
            model,
            sources.bars,
            "--since",
            time_at(bars, 0),
            "-o",
            model.with_name("f.parquet"),
        )
        runs = [tickcast(*command) for _ in range(3)]
    kind = "real" if sources.given_bars else "generated"
    work = f"`tickcast predict`, every origin of {len(bars):,} {kind} bars"
    yield Figure(work, statistics.median(run.seconds for run in runs), "s")
    yield Figure(f"{work}: peak memory", max(run.megabytes for run in runs), "MB")


def start(sources: Sources) -> Iterator[Figure]:
    """A new process to its first forecast, with an empty cache of compiled code and then a full one."""
    bars = tc.read(sources.bars)
    with _model(bars) as model:
        bars.group_by("series").tail(5000).write_parquet(recent := model.with_name("recent.parquet"))
        cache = {"NUMBA_CACHE_DIR": str(model.with_name("cache"))}
        cold, *warm = (tickcast("predict", model, recent, env=cache).seconds for _ in range(6))
    yield Figure("`tickcast predict`, start to first forecast", statistics.median(warm), "s")
    yield Figure("The same, with the one-time compile", cold, "s")
