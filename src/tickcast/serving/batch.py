"""Forecasts for whole frames, a run of origins at a time, so that memory stays flat."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from tickcast.compiled.struct import F32, F64, I64
from tickcast.data.frames import spans, stamps_of
from tickcast.data.options import format_time
from tickcast.errors import DataError, TickcastWarning, listed
from tickcast.features.inputs import BETWEEN, LISTED
from tickcast.features.series import each_series, plan_of
from tickcast.features.track import track_of
from tickcast.serving.lane import Lane
from tickcast.serving.pipeline import Pipeline


@dataclass(frozen=True, eq=False)
class Forecasts:
    """The forecasts from some consecutive origins of one series. Times are nanoseconds."""

    series: str
    contract: pl.Series  # [origin]
    origin: I64
    known_at: I64
    last: F64  # [origin]: the close, or the panel's value
    times: I64  # [origin, step]
    quantiles: F64  # [origin, step, level]


def forecast(
    pipeline: Pipeline,
    frame: pl.DataFrame,
    since: int | None,
    future: pl.DataFrame | None = None,
    runner: Callable[[F32], Any] | None = None,
) -> Iterator[Forecasts]:
    """Forecast from every origin at or after `since`, or else from each series' last."""
    featurizer, lookback = pipeline.featurizer, pipeline.network.config.lookback
    lengths = pipeline.check(frame, lookback)
    if since is None:
        frame, lengths = pipeline.without_blanks(frame, lengths)
    _check_origins(frame, lengths, since, lookback)
    buffers, plan = pipeline.buffers(max(lengths.values())), plan_of(future, featurizer.columns.known)
    rows, uncovered, served = buffers.rows, dict[str, int](), False
    for whole in each_series(frame, featurizer.columns):
        name, length = whole.name, lengths.get(whole.name, 0)
        wanted = length - 1 if since is None else int(np.searchsorted(whole.time, since))
        if length < lookback or wanted >= length:
            continue
        track, series = (
            track_of(featurizer, whole, plan(name)),
            whole if length == len(whole) else whole.head(length),
        )
        for start, first, count in Lane(pipeline, track, runner).runs(series, buffers, wanted):
            part = slice(max(first, wanted - start), count)
            if track.inputs and pipeline.needs_known:
                # Within the data, a step with no row is one that never came. Beyond it, a panel needs each.
                beyond = (rows.times[part] > series.time[-1]) & (not featurizer.market)
                if (lacking := rows.standing[part] > np.where(beyond, LISTED, BETWEEN)).any():
                    uncovered[name] = rows.times[part][lacking][0]
                    part = slice(part.start, part.start + int(lacking.any(1).argmax()))
            if part.start < part.stop:
                served, origin = True, rows.time[part].copy()
                yield Forecasts(
                    name,
                    series.contract.slice(start + part.start, len(origin)),
                    origin,
                    track.schedule.ends(origin),
                    rows.close[part].copy(),
                    rows.times[part].copy(),
                    buffers.quantiles[part].copy(),
                )
            if name in uncovered:
                break
    if uncovered:
        steps = listed((f"{name} (at {format_time(time)})" for name, time in uncovered.items()), 3)
        how = "give them with --future (future=)" if future is None else "--future needs a row for each step"
        need = f"the last origins of {steps} need known inputs: {how}"
        if not served:
            raise DataError(need)
        warnings.warn(f"{need}. They are left out", TickcastWarning, stacklevel=2)


def _check_origins(frame: pl.DataFrame, lengths: dict[str, int], since: int | None, lookback: int) -> None:
    """Some series must have an origin to forecast from. Those that are too short are named."""
    short = [f"{name} ({length} rows)" for name, length in lengths.items() if length < lookback]
    text = f"too little history: the model needs {lookback} rows, more than there are of {listed(short)}"
    if len(short) == len(lengths):
        raise DataError(text if short else "the data has no rows")
    if short:
        warnings.warn(f"{text}; they get no forecast", TickcastWarning, stacklevel=2)
    if since is not None:
        stamps = stamps_of(frame)
        end = max(stamps[own.stop - 1] for name, own in spans(frame).items() if lengths[name] >= lookback)
        if since > end:
            raise DataError(f"the data ends at {format_time(end)}, before {format_time(since)}")
