"""neuralforecast's TFT on a price case. It needs the environment of benchmarks/requirements.txt.

    python -m benchmarks.accuracy.neural DATA OUT [--case es-nq-price]

It gets the default model's sizes, levels and fitting time, the same bars, and returns, ranges,
volume and the time of day as inputs. benchmarks.accuracy.markets scores what it leaves in OUT.
"""

import numpy as np
import polars as pl
from neuralforecast import NeuralForecast
from neuralforecast.losses.pytorch import MQLoss
from neuralforecast.models import TFT

from benchmarks.accuracy.cases import CASES, bars_file, parser, peer_file
from tickcast.config import FitOptions
from tickcast.data.options import DAY, parse_time
from tickcast.evaluation.series import BASIS_POINTS, observe, time_of_day
from tickcast.files import atomic

OURS = FitOptions()
PAST = ["move", "size", "range", "activity"]
KNOWN = ["day_sine", "day_cosine"]


def table(bars: pl.DataFrame) -> pl.DataFrame:
    """One series as neuralforecast takes it. `y` is the log price in basis points, chained across rolls."""
    moves, origin = observe("price", bars), bars["time"].dt.epoch("ns").to_numpy()
    angle = 2 * np.pi * time_of_day(origin, "America/Chicago") / DAY
    return bars.select(
        unique_id="series",
        ds=pl.int_range(pl.len()),
        range=BASIS_POINTS * (pl.col("high") / pl.col("low")).log(),
        activity=pl.col("volume").log1p(),
    ).with_columns(
        origin=origin,
        y=moves.cumsum(),
        move=moves,
        size=abs(moves),
        day_sine=np.sin(angle),
        day_cosine=np.cos(angle),
    )


def main() -> None:
    """Fits on the bars before the case's test, and forecasts from every origin of the test."""
    arguments = parser(__doc__)
    prices = [name for name, case in CASES.items() if case.target == "price"]
    arguments.add_argument("--case", choices=prices, default=prices[0])
    arguments.add_argument("--every", type=int, default=1, help="forecast from every so many origins")
    options = arguments.parse_args()
    case = CASES[options.case]
    bars = pl.read_parquet(bars_file(case, options.data, options.out))
    frame = pl.concat(table(series) for series in bars.partition_by("series"))
    tested = pl.col("origin") >= parse_time(case.until)
    test_size = frame.filter(tested)["unique_id"].value_counts()["count"].max()
    test_size += -(test_size - OURS.horizon) % options.every
    loss = MQLoss(quantiles=list(OURS.levels))
    network = TFT(
        h=OURS.horizon,
        input_size=OURS.lookback,
        hidden_size=OURS.hidden,
        n_head=OURS.heads,
        hist_exog_list=PAST,
        futr_exog_list=KNOWN,
        loss=loss,
        batch_size=1,  # series per step: with more, every step copies all their windows
        windows_batch_size=128,
        max_steps=options.max_steps or 1_000_000,
        max_time={"seconds": options.max_time},
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    forecasts = NeuralForecast([network], freq=1).cross_validation(
        frame.drop("origin"), n_windows=None, test_size=test_size, step_size=options.every
    )
    origins = frame.select("unique_id", "origin", cutoff="ds", last="y")
    forecasts = (
        forecasts.join(origins, ["unique_id", "cutoff"]).filter(tested).sort("unique_id", "cutoff", "ds")
    )
    # Sorting mends crossed quantiles, which can only lower the peer's loss.
    returns = forecasts.select(pl.col(f"TFT{name}") - pl.col("last") for name in loss.output_names).to_numpy()
    quantiles = np.sort(returns).reshape(-1, OURS.horizon, len(OURS.levels))
    keys = forecasts.gather_every(OURS.horizon).select("origin", series="unique_id")
    with atomic(peer_file(options.case, options.out)) as partial:
        keys.with_columns(pl.Series("quantiles", quantiles)).write_parquet(partial)
    print(f"{len(keys):,} forecasts are in {peer_file(options.case, options.out)}")


if __name__ == "__main__":
    main()
