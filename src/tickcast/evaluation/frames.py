"""From a loaded frame to `BacktestSeries`, a few series at a time, so that memory stays flat."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from tickcast.compiled.jit import entry
from tickcast.compiled.struct import I64
from tickcast.data.frames import STAMP, split_series, stamps_of
from tickcast.data.schedule import Timetable, next_stamp
from tickcast.evaluation.series import BacktestSeries, observe, to_score_units
from tickcast.features.panel.kind import Panel
from tickcast.features.steps import reach
from tickcast.forecaster.forecaster import Forecaster
from tickcast.serving.batch import Forecasts

_TRAINING_ROWS = 400_000  # per series: over a year of minutes
_STAMPS_AT_ONCE = 1 << 14


def for_scoring(model: Forecaster) -> Forecaster:
    """The model, also forecasting the last origins, whose steps run past the known inputs.

    No step's forecast depends on a later step's inputs, and those steps have no outcome.
    """
    return replace(model, pipeline=replace(model.pipeline, needs_known=False))


def quantiles_of(model: Forecaster, forecasts: Forecasts, target: str) -> np.ndarray:
    """One target's quantiles [origin, step, level]."""
    return forecasts.quantiles[model.targets.index(target)] if model.targets[1:] else forecasts.quantiles


def until_resolved(model: Forecaster, frame: pl.DataFrame, stop: int | None) -> pl.DataFrame:
    """The rows before `stop`, and those that their outcomes need."""
    needed = reach(model.pipeline.featurizer.offsets) + 1
    return frame if stop is None else frame.filter((stop <= STAMP).cum_sum().over("series") <= needed)


def training_start(batch: pl.DataFrame, since: int) -> int:
    """The earliest origin of a batch that baselines learn from."""
    earlier = batch.select(STAMP.filter(since > STAMP).tail(_TRAINING_ROWS).min()).item()
    return since if earlier is None else earlier


def backtest_series(
    model: Forecaster, batch: pl.DataFrame, since: int, target: str | None = None
) -> Iterator[BacktestSeries]:
    """Each series of a batch, less the rows that the model passes over. The test span starts at `since`."""
    bars, target, offsets = split_series(batch), target or model.target, model.pipeline.featurizer.offsets
    consecutive = offsets == tuple(range(1, len(offsets) + 1))
    for name, rows in model.outcomes(batch, training_start(batch, since), target).items():
        if not len(rows.origin):
            continue
        taken = bars[name][stamps_of(bars[name]).searchsorted(rows.origin)]
        outcome = to_score_units(target, rows.outcome, rows.last)
        outcome[rows.suspect] = np.nan
        yield BacktestSeries(
            name=name,
            target=target,
            interval=model.interval,
            zone=model.zone(name),
            tick=model.tick(name),
            since=since,
            origin=rows.origin,
            last=rows.last,
            observed=observe(target, taken, rows.suspect),
            times=rows.times,
            outcome=outcome,
            suspect=rows.suspect,
            least=rows.least if target == "column" and np.isfinite(rows.least).any() else None,
            cycle=_cycle(model),
            releases=model.crosses_release(name, rows.origin, rows.times),
            offsets=offsets,
            scheduled=None if consecutive else _scheduled(model, name, rows.origin[0], int(rows.times.max())),
        )


def _cycle(model: Forecaster) -> int:
    source = model.pipeline.featurizer.kind
    if model.pipeline.dated or not isinstance(source, Panel):
        return 0
    return model.interval * max((season.slots for season in source.seasons), default=1)


def _scheduled(model: Forecaster, series: str, first: int, last: int) -> np.ndarray:
    """The stamps that the schedule has after `first`, up to `last`."""
    featurizer = model.pipeline.featurizer
    table, parts = featurizer.schedules[featurizer.codes.get(series, 0)].timetable, []
    while first < last:
        stamps = np.empty(_STAMPS_AT_ONCE, np.int64)
        parts.append(stamps[: _walk(table.address, first, last, len(stamps), stamps)])
        first = parts[-1][-1]
    return np.concatenate(parts)


@entry
def _walk(table: Timetable, first: int, last: int, room: int, out: I64) -> int:
    time, count = first, 0
    while count < room and time < last:
        time = out[count] = next_stamp(table, first, time)[0]
        count += 1
    return count
