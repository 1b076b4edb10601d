"""The user's own forecasts as a baseline."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from tickcast.data.frames import split_series, stamps_of
from tickcast.data.options import ReadOptions, format_time
from tickcast.data.read import load
from tickcast.errors import DataError
from tickcast.evaluation.baselines.shape import Baseline
from tickcast.evaluation.series import PRICE_TARGETS, BacktestSeries, to_score_units
from tickcast.serving.table import level_names

Given = dict[str, pl.DataFrame]  # by `series/step`: series, time, then a column for each level


def read_forecasts(source: Any, levels: Sequence[float]) -> Given:
    """A table with `series`, `origin`, `step` and each level's column, as `predict` writes it."""
    first, *others = level_names(levels)
    options = ReadOptions(time="origin", series="series,step", observed=tuple(others))
    return split_series(load(source, options, [first]).frame)


def given_baseline(forecasts: Given, series: BacktestSeries, levels: np.ndarray) -> Baseline:
    """The forecasts of one series. Every outcome that is scored must have one."""

    def baseline(rows: np.ndarray) -> np.ndarray:
        origin, outcome = series.origin[rows], series.outcome[rows]
        quantiles, given = np.full((*outcome.shape, len(levels)), np.nan), np.zeros(outcome.shape, bool)
        for step in range(outcome.shape[1]):
            if (own := forecasts.get(f"{series.name}/{step + 1}")) is not None:
                stamps = stamps_of(own)
                at = np.searchsorted(stamps, origin).clip(max=len(own) - 1)
                found = given[:, step] = stamps[at] == origin
                quantiles[found, step] = own[at[found], 2:].to_numpy()
        not_prices = (quantiles <= 0) & (series.target in PRICE_TARGETS)
        for faulty, cause in (
            (~given, "is absent: give every origin of the test, or narrow it with --since and --until"),
            (np.isnan(quantiles).any(2), "has a level with no value"),
            (not_prices.any(2), "has a value of zero or less: give prices, not returns"),
        ):
            if len(places := np.argwhere(faulty & ~np.isnan(outcome))):
                row, step = places[0]
                which = f"{series.name} for step {step + 1} from {format_time(origin[row])}"
                raise DataError(f"in --against, the forecast of {which} {cause}")
        quantiles[not_prices] = np.nan
        return to_score_units(series.target, quantiles, series.last[rows])

    return baseline
