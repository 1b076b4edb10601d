"""Forecasts for whole frames, a run of origins at a time, so that memory stays flat."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from tickcast.compiled.struct import F32, F64, I64
from tickcast.data.frames import UTC, future_of, is_market, split_series, stamps_of, without_trailing_gaps
from tickcast.data.options import format_time
from tickcast.errors import DataError, TickcastWarning, listed
from tickcast.features.track import tracks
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
    lookback = pipeline.network.config.lookback
    whole = pipeline.split(frame, lookback)
    past = _without_blanks(frame, whole, pipeline.featurizer.horizon) if since is None else whole
    frames = _with_origins(past, since, lookback)
    buffers, future_rows = pipeline.buffers(max(map(len, frames.values()))), future_of(future)
    rows, uncovered, served = buffers.rows, dict[str, int](), False
    for track, bars in tracks(pipeline.featurizer, frames):
        name = track.name
        track.expect(future_rows(name), whole[name])
        lane, stamps = Lane(pipeline, track, runner), stamps_of(bars)
        wanted = len(bars) - 1 if since is None else int(np.searchsorted(stamps, since))
        contracts = (
            bars["contract"] if pipeline.featurizer.market else pl.Series(dtype=pl.String).clear(len(bars))
        )
        for start, first, count in lane.runs(bars, buffers, wanted):
            part = slice(max(first, wanted - start), count)
            if pipeline.needs_known and (lacking := track.lacks(rows.times[part], stamps[-1])).any():
                uncovered.setdefault(name, rows.times[part][lacking][0])
                part = slice(part.start, part.start + int(lacking.any(1).argmax()))
            if part.start < part.stop:
                served, origin = True, rows.time[part].copy()
                yield Forecasts(
                    name,
                    contracts.slice(start + part.start, len(origin)),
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


def _without_blanks(
    frame: pl.DataFrame, frames: dict[str, pl.DataFrame], horizon: int
) -> dict[str, pl.DataFrame]:
    """If every series of a panel ends in a horizon of empty rows, those are the steps to forecast."""
    if is_market(frame) or any(rows["value"].tail(horizon).is_not_nan().any() for rows in frames.values()):
        return frames
    return split_series(without_trailing_gaps(frame))


def _with_origins(
    frames: dict[str, pl.DataFrame], since: int | None, lookback: int
) -> dict[str, pl.DataFrame]:
    """The series that have an origin to forecast from. Those that are too short are named."""
    short = [f"{name} ({len(bars)} rows)" for name, bars in frames.items() if len(bars) < lookback]
    text = f"too little history: the model needs {lookback} rows, more than there are of {listed(short)}"
    if len(short) == len(frames):
        raise DataError(text if short else "the data has no rows")
    if short:
        warnings.warn(f"{text}; they get no forecast", TickcastWarning, stacklevel=2)
    ends = {name: int(stamps_of(bars)[-1]) for name, bars in frames.items() if len(bars) >= lookback}
    if since is not None and since > max(ends.values()):
        raise DataError(f"the data ends at {format_time(max(ends.values()))}, before {format_time(since)}")
    return {name: frames[name] for name, end in ends.items() if since is None or end >= since}


def level_names(levels: Sequence[float]) -> list[str]:
    """The column of each level, such as `q0.05`."""
    return [f"q{np.format_float_positional(level, 12, trim='-')}" for level in levels]


def as_frame(forecasts: Forecasts, pipeline: Pipeline, *, returns: bool) -> pl.DataFrame:
    """A row for each origin and step."""
    count, horizon = forecasts.times.shape
    quantiles = (
        np.log(forecasts.quantiles / forecasts.last[:, None, None]) if returns else forecasts.quantiles
    )
    columns = np.ascontiguousarray(quantiles.reshape(count * horizon, -1).T)
    origin = np.repeat(np.arange(count), horizon)

    def stamps(nanoseconds: I64) -> pl.Series:
        return pl.Series(nanoseconds).cast(UTC if pipeline.dated else pl.Int64)

    return pl.DataFrame(
        {
            "series": pl.repeat(forecasts.series, len(origin), dtype=pl.String, eager=True),
            "contract": forecasts.contract.gather(origin),
            "origin": stamps(forecasts.origin[origin]),
            "known_at": stamps(forecasts.known_at[origin]),
            "in_sample": (forecasts.origin < pipeline.until)[origin],
            "step": np.tile(np.arange(1, horizon + 1, dtype=np.int32), count),
            "time": stamps(forecasts.times.ravel()),
            **dict(zip(level_names(pipeline.network.config.levels), columns, strict=True)),
        }
    )
