"""The rate of `tickcast stream`, whether it equals `predict`, a soak of ten million bars, and the alarm.

    python benchmarks/live.py MODEL FOLDER_OF_DBN_FILES [--bars 10000000]

MODEL is a price model of 1-minute bars, and the folder holds its instruments' zstd DBN files.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import orjson
import polars as pl

import tickcast as tc

STRETCHES = 10
COMMAND = [sys.executable, "-m", "tickcast", "stream"]


def piped(model_file: Path, folder: Path) -> None:
    """Time the whole process on every file in a row, then compare each number that it wrote."""
    data = b"".join(path.read_bytes() for path in sorted(folder.glob("*.dbn.zst")))
    model = tc.load(model_file)
    forecasts: dict[str, list[np.ndarray]] = {}
    for chunk in model.forecasts(folder, since="1970-01-02"):
        forecasts.setdefault(chunk.series, []).extend(chunk.quantiles)
    expected = {series: iter(quantiles) for series, quantiles in forecasts.items()}
    subprocess.run([*COMMAND, model_file], input=b"", check=True, stderr=subprocess.DEVNULL)  # any compile
    with tempfile.TemporaryFile() as out:
        start = time.perf_counter()
        subprocess.run([*COMMAND, model_file], input=data, stdout=out, check=True)
        seconds = time.perf_counter() - start
        out.seek(0)
        bars = same = 0
        for line in map(orjson.loads, out):
            bars += 1
            if line["quantiles"] is not None:
                same += line["quantiles"] == next(expected[line["series"]]).tolist()
    print(f"piped: {bars:,} bars in {seconds:.1f} s with start-up, {bars / seconds:,.0f} bars/s")
    print(f"equal to predict, bit for bit: {same:,} of {sum(map(len, forecasts.values())):,} forecasts")


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / (1 << 20)


def soak(model_file: Path, folder: Path, count: int) -> None:
    """Push one series' real bars over and over, each stamped with the time that the stream expects next.

    Every other pass is turned upside down, so that the price comes back instead of growing without end.
    """
    model = tc.load(model_file)
    bars = model.read(folder).filter(series=model.series[0])
    series, contract = bars["series"][-1], bars["contract"][-1]
    base = pl.when(pl.col("contract") == pl.col("contract").shift()).then(pl.col("close").shift())
    moves = bars.select(pl.col("open", "high", "low", "close") - base.otherwise("open"), "volume").to_numpy()
    cycle = np.concatenate([moves, moves[:, [0, 2, 1, 3, 4]] * [-1, -1, -1, -1, 1]]).tolist()
    stream, price = model.stream(bars), bars["close"][-1]
    low, high = stream.levels.index(0.05), stream.levels.index(0.95)
    out, latencies = np.full((model.horizon, len(stream.levels)), price), np.zeros(count // STRETCHES)
    print("bars | year | p50 µs | p99 µs | memory MiB | next close inside the 90% band")
    for stretch in range(STRETCHES):
        inside = 0
        for i in range(len(latencies)):
            o, h, l, c, volume = cycle[(stretch * len(latencies) + i) % len(cycle)]  # noqa: E741
            bar = (series, int(stream.times(series)[0]), price + o, price + h, price + l, price + c, volume)
            price += c
            inside += out[0, low] <= price <= out[0, high]
            start = time.perf_counter()
            stream.push(*bar, contract, out=out)
            latencies[i] = time.perf_counter() - start
        coverage = inside / len(latencies)
        p50, p99 = np.percentile(latencies, [50, 99]) * 1e6
        done, year = (stretch + 1) * len(latencies), np.datetime64(bar[1], "ns").astype("datetime64[Y]")
        print(f"{done:,} | {year} | {p50:.1f} | {p99:.1f} | {resident_mib():.0f} | {coverage:.4f}")


def alarms(model_file: Path, folder: Path) -> None:
    """Count the alarms out of sample. Then spoil the bands at many starts, and count the bars until one."""
    logging.disable()
    model = tc.load(model_file)
    bars = model.read(folder).filter(series=model.series[0])
    series, rows = model.series[0], bars.with_columns(pl.col("time").dt.epoch("ns")).rows()
    first = next(i for i, bar in enumerate(rows) if bar[1] >= model.until)
    stream = model.stream(bars[:first])
    for bar in rows[first:]:
        stream.push(*bar)
    print(f"as fitted: {stream.health()[series].alarms} alarms in {len(rows) - first:,} bars")
    for factor in (0.5, 2):
        own, waits = model.correction, []
        correction = replace(own, temperature=own.temperature * factor, shift=own.shift * factor)
        for start in range(first, len(rows) - 2000, 9000):
            pipeline = replace(model.pipeline, correction=correction, until=rows[start][1])
            stream = replace(model, pipeline=pipeline).stream(bars[start - 3000 : start])
            failing = stream.series[series].monitor.health.failing
            pushed = (stream.push(*bar) is not None and failing.any() for bar in rows[start:])
            waits.append(next((i for i, raised in enumerate(pushed) if raised), np.inf))
        print(
            f"{factor} times as wide: after {min(waits)} to {max(waits)} bars, median {np.median(waits):.0f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--bars", type=int, default=10_000_000, help="the soak's length")
    parser.add_argument("--only", choices=["piped", "soak", "alarms"])
    arguments = parser.parse_args()
    if arguments.only in (None, "soak"):
        soak(arguments.model, arguments.folder, arguments.bars)
    if arguments.only in (None, "piped"):
        piped(arguments.model, arguments.folder)
    if arguments.only in (None, "alarms"):
        alarms(arguments.model, arguments.folder)


if __name__ == "__main__":
    main()
