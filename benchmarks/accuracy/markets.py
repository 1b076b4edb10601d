"""The default model against the baselines on real markets, as a Markdown table.

    python -m benchmarks.accuracy.markets DATA OUT [--cases es-nq-price zn] [--seeds 0 1 2]

Models and the baselines' losses are kept in OUT and used again: empty it after changing the code.
Run benchmarks.accuracy.neural first to have neuralforecast's TFT among the baselines.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import tickcast as tc
from benchmarks.accuracy.cases import CASES, bars_file, parser, peer_file
from tickcast.data.options import parse_time
from tickcast.evaluation.coverage import Calibration, calibration
from tickcast.evaluation.fold import score_fold
from tickcast.evaluation.frames import backtest_series
from tickcast.evaluation.score_table import FP32, MODEL, ScoreTable
from tickcast.evaluation.scores import nearest, pinball
from tickcast.evaluation.significance import skill_interval, time_blocks
from tickcast.files import atomic

KEYS = ["series", "origin"]
BOOSTER_ROWS = 500_000  # more than a backtest's default: here LightGBM may take its time


def fitted(name: str, bars: pl.DataFrame, seed: int, options: argparse.Namespace) -> tc.Forecaster:
    """The case's default model for this seed and budget, fitted once."""
    budget = f"{options.max_steps}steps" if options.max_steps else f"{options.max_time:g}s"
    path = options.out / f"{name}.seed{seed}.{budget}.safetensors"
    if not path.exists():
        case, limits = CASES[name], {"max_time": options.max_time, "max_steps": options.max_steps}
        tc.fit(bars, target=case.target, until=case.until, seed=seed, **limits).save(path)
    return tc.load(path)


def scored(name: str, model: tc.Forecaster, bars: pl.DataFrame, out: Path) -> tuple[ScoreTable, pl.DataFrame]:
    """The model's table, and each baseline's loss per origin. Baselines do not depend on the seed."""
    path, since = out / f"{name}.baselines.parquet", parse_time(CASES[name].until)
    table = score_fold(model, bars, since, booster_rows=BOOSTER_ROWS, rivals=not path.exists()).table
    if not path.exists():
        with atomic(path) as partial:
            table.origins.select(KEYS).hstack(table.losses.drop(MODEL, FP32)).write_parquet(partial)
    baselines = pl.read_parquet(path)
    if not baselines.select(KEYS).equals(table.origins.select(KEYS)):
        raise SystemExit(f"{path} holds other origins: delete it")
    if peer_file(name, out).exists():
        peer = peer_losses(model, bars, since, pl.read_parquet(peer_file(name, out)))
        baselines = baselines.join(peer, KEYS, "left", maintain_order="left")
    return table, baselines.drop(KEYS)


def peer_losses(model: tc.Forecaster, bars: pl.DataFrame, since: int, peer: pl.DataFrame) -> pl.DataFrame:
    """neuralforecast's loss per origin. It counts steps in rows, so horizons with a gap are left out."""
    parts = []
    for series in backtest_series(model, bars, since):
        own = peer.filter(series=series.name)
        rows = series.origin.searchsorted(own["origin"].to_numpy())
        loss = (
            pinball(series.outcome[rows], own["quantiles"].to_numpy(), np.array(model.levels)).mean(2).sum(1)
        )
        unbroken = (
            series.origin[rows + model.horizon] - series.origin[rows] == model.horizon * series.interval
        )
        parts.append(own.select(KEYS).with_columns(neuralforecast=loss).filter(unbroken).drop_nans())
    return pl.concat(parts)


def ratios(ours: np.ndarray, baselines: pl.DataFrame, blocks: np.ndarray) -> str:
    """The model's loss over each baseline's, with a 95% interval, on the origins that both forecast."""
    cells = []
    for theirs in baselines:
        both = theirs.is_not_null().to_numpy()
        block = np.unique(blocks[both], return_inverse=True)[1]
        sums = [np.bincount(block, loss[both]) for loss in (ours, theirs.to_numpy())]
        low, high = skill_interval(*sums)
        cells.append(f"{theirs.name} {sums[0].sum() / sums[1].sum():.4f} ({1 - high:.4f} to {1 - low:.4f})")
    return ", ".join(cells)


def coverages(found: Calibration, levels: np.ndarray) -> str:
    """Coverage of the 90% and 98% bands, across closures, at stop levels, and the groups that fail."""
    below = found.below
    cells = [f"90% {found.groups[0].coverage:.4f}"]
    cells.append(f"98% {below[nearest(levels, 0.99)] - below[nearest(levels, 0.01)]:.4f}")
    cells += [f"closures {group.coverage:.3f}" for group in found.groups if group.name == "across closures"]
    cells += [f"{stop.promised:.0%} stop touched {stop.touched:.2%}" for stop in found.stops]
    cells += [f"fails for {group.name}" for group in found.groups if group.fails]
    return ", ".join(cells)


def outside_score(scorer: Path, model: tc.Forecaster, bars: Path, since: str) -> str:
    """What an independent script says of the forecasts."""
    with tempfile.TemporaryDirectory() as folder:
        forecasts = Path(folder) / "forecasts.parquet"
        model.predict(bars, since=since).write_parquet(forecasts)
        command = [sys.executable, scorer, bars, forecasts, since]
        return " ".join(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split())


def main() -> None:
    """Prints a row for each case and seed."""
    arguments = parser(__doc__)
    arguments.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    arguments.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments.add_argument("--scorer", type=Path, help="also run on price cases: SCORER BARS FORECASTS SINCE")
    options = arguments.parse_args()
    print(
        "| Case | Seed | Pinball | Loss over each baseline's | Coverage | Scorer |",
        "|---" * 6 + "|",
        sep="\n",
    )
    for name in options.cases:
        case = CASES[name]
        path = bars_file(case, options.data, options.out)
        bars = pl.read_parquet(path)
        for seed in options.seeds:
            model = fitted(name, bars, seed, options)
            table, baselines = scored(name, model, bars, options.out)
            ours, levels = table.losses[MODEL].to_numpy(), np.array(model.levels)
            blocks = time_blocks(table.origins["origin"].to_numpy(), model.horizon)
            found = calibration(table, levels, blocks, model.target)
            wanted = options.scorer and case.target == "price"
            outside = outside_score(options.scorer, model, path, case.until) if wanted else ""
            cells = f"{ours.sum() / table.scored.sum():.4f}", ratios(ours, baselines, blocks)
            print(
                f"| {name} | {seed}", *cells, coverages(found, levels), f"{outside} |", sep=" | ", flush=True
            )


if __name__ == "__main__":
    main()
