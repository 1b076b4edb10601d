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
from tickcast.evaluation.tape import PRICE_TARGETS, Tape, to_score_units
from tickcast.serving.table import level_names

Given = dict[str, pl.DataFrame]  # by `series/step`: series, time, then a column for each level


def read_forecasts(source: Any, levels: Sequence[float]) -> Given:
    """A table with `series`, `origin`, `step` and each level's column, as `predict` writes it."""
    first, *others = level_names(levels)
    options = ReadOptions(time="origin", series="series,step", observed=tuple(others))
    return split_series(load(source, options, [first]).frame)


def given_baseline(forecasts: Given, tape: Tape, levels: np.ndarray) -> Baseline:
    """The forecasts of one series. Every outcome that is scored must have one."""

    def baseline(rows: np.ndarray) -> np.ndarray:
        origin, outcome = tape.origin[rows], tape.outcome[rows]
        quantiles = np.full((*outcome.shape, len(levels)), np.nan)
        for step in range(outcome.shape[1]):
            if (own := forecasts.get(f"{tape.series}/{step + 1}")) is not None:
                stamps = stamps_of(own)
                at = np.searchsorted(stamps, origin).clip(max=len(own) - 1)
                found = stamps[at] == origin
                quantiles[found, step] = own[at[found], 2:].to_numpy()
        if tape.target in PRICE_TARGETS:
            quantiles[quantiles <= 0] = np.nan
        if len(absent := np.argwhere(np.isnan(quantiles).any(2) & ~np.isnan(outcome))):
            row, step = absent[0]
            raise DataError(
                f"--against has no usable forecast of {tape.series} for step {step + 1} from "
                f"{format_time(origin[row])}: give every origin of the test, in the target's own units, "
                "or narrow the test with --since and --until"
            )
        return to_score_units(tape.target, quantiles, tape.last[rows])

    return baseline
