"""Time and peak memory of whole jobs, each in a new process, on a small and a large input."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl

import tickcast as tc
from benchmarks.speed.process import Usage, measure, tickcast
from benchmarks.speed.results import Figure
from benchmarks.speed.sources import Sources, time_at

STEPS = 20  # of every fit here: these cases time what surrounds training
SMALL = 10_000  # bars of each series

# Each call is timed alone, once its inputs are at hand. Peak memory is that of the whole process.
_CALL = """
import sys, time, tickcast as tc
from tickcast.export.onnx import export_onnx
data, path, since, out = sys.argv[1:]
bars, model = tc.read(data), tc.load(path)
def run(): return {call}
started = time.perf_counter(); run(); print(time.perf_counter() - started, file=sys.stderr)
"""
CALLS = {
    "tc.read": "tc.read(data)",
    "tc.fit": f"tc.fit(bars, until=since, max_steps={STEPS}, progress=False)",
    "tc.load": "tc.load(path)",
    "model.save": "model.save(out)",
    "model.predict": "model.predict(bars, since=since)",
    "model.features": "model.features(bars, since=since)",
    "model.explain": "model.explain(bars, since=since)",
    "model.stream": "model.stream(history=bars)",
    "tc.backtest": "tc.backtest(bars, model=model, since=since)",
}


def cost_figures(work: str, seconds: float, usage: Usage) -> Iterator[Figure]:
    """A job's time and its peak memory."""
    yield Figure(work, seconds, "s")
    yield Figure(work, usage.megabytes, "MB")


def scale(sources: Sources) -> Iterator[Figure]:
    """A decade of minutes against a tenth of it: time and memory should grow no faster than the bars."""
    bars = tc.read(sources.years)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, out = folder / "model.safetensors", folder / "f.parquet"
        (tenth := bars.tail(len(bars) // 10)).write_parquet(folder / "tenth.parquet")

        def run(part: pl.DataFrame, *data: Path) -> dict[str, Usage]:
            every = "--since", time_at(part, 0)
            return {
                "`tickcast fit`": tickcast("fit", *data, "--max-steps", STEPS, "-o", model),
                "`tickcast predict`, every origin": tickcast("predict", model, *data, *every, "-o", out),
            }

        run(tenth, folder / "tenth.parquet")  # fills the cache of compiled code
        for part, data in ((tenth, [folder / "tenth.parquet"]), (bars, sources.years)):
            for work, usage in run(part, *data).items():
                yield from cost_figures(f"{work}: {len(part):,} bars", usage.seconds, usage)


def commands(sources: Sources) -> Iterator[Figure]:
    """Every command and public call. The last fifth of the bars is forecast."""
    large = tc.read(sources.bars)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (small := large.group_by("series").tail(SMALL)).write_parquet(folder / "small.parquet")
        for bars, data in ((small, folder / "small.parquet"), (large, sources.bars)):
            for work, seconds, usage in _jobs(bars, data, Path(tempfile.mkdtemp(dir=folder))):
                yield from cost_figures(f"`{work}`: {len(bars):,} bars", seconds, usage)


def _jobs(bars: pl.DataFrame, data: Path, folder: Path) -> Iterator[tuple[str, float, Usage]]:
    model, since = folder / "model.safetensors", time_at(bars, 0.8)
    feed = folder / "feed.jsonl"
    bars.sort("time").with_columns(pl.col("time").dt.epoch("ns")).write_ndjson(feed)
    fitting = "--until", since, "--max-steps", STEPS
    for work, *arguments in (
        ("--help",),
        ("bars", data, "-o", folder / "bars.parquet"),
        ("fit", data, *fitting, "-o", model),
        ("predict", model, data, "--since", since, "-o", folder / "f.parquet"),
        ("predict --precision fp32", model, data, "--since", since, "-o", folder / "f.parquet"),
        ("backtest", data, "--model", model, "--since", since, "-o", folder / "report.html"),
        ("stream", model),
        ("export --format onnx", model, "-o", folder / "model.onnx"),
        ("export --format int8", model, "-o", folder / "int8.safetensors"),
        ("tune --trials 2", data, *fitting, "-o", folder / "best.toml"),
        ("inspect", model),
        ("bench", model),
    ):
        usage = tickcast(*work.split(), *arguments, stdin=feed)
        yield f"tickcast {work}", usage.seconds, usage
    for work, call in CALLS.items():
        usage = measure(sys.executable, "-c", _CALL.format(call=call), data, model, since, folder / "saved")
        yield work, float(usage.stderr.split()[-1]), usage
