"""Forecasts for whole frames, a run of origins at a time, so that memory stays flat."""

import ctypes
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickcast.compiled.struct import F32, F64, I64
from tickcast.data.frames import spans, stamps_of
from tickcast.data.options import format_time
from tickcast.errors import DataError, TickcastWarning, listed
from tickcast.features.covariates import UNLISTED
from tickcast.features.series import SeriesRows, future_covariates
from tickcast.serving.faults import Rejections
from tickcast.serving.features import compact
from tickcast.serving.pipeline import Pipeline
from tickcast.serving.run import DOUBTED, FORECAST, Run
from tickcast.serving.series import SeriesState

_LAST_ROWS = 4
_HOOK = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)


@dataclass(frozen=True, eq=False)
class Forecasts:
    """The forecasts from some consecutive origins of one series. Times are nanoseconds."""

    series: str
    contract: pl.Series  # [origin]
    origin: I64
    known_at: I64
    last: F64  # [origin]: the close, or the panel's value
    times: I64  # [origin, step]
    quantiles: F64  # [origin, step, level], after an axis of targets if there are several
    suspect: NDArray[np.bool_]  # [origin]
    extras: F64  # [origin, step, extra]: a tick model's `mean`, `p_down` and `p_up`


def feed(
    state: SeriesState, series: SeriesRows, run: Run, wanted: Any, rejections: Rejections
) -> Iterator[slice]:
    """`state.feed`, with the network on Python's threads or in PyTorch, and bad rows accounted for."""
    failures: list[BaseException] = []

    def run_network(start: int, end: int) -> None:
        try:
            if start < end and not failures:
                (state.runner or _Int8(state.network)).run(run, slice(start, end))
        except BaseException as error:  # it cannot pass through compiled code
            failures.append(error)

    hook = _HOOK(run_network)
    run.network_hook = (
        (ctypes.cast(hook, ctypes.c_void_p).value or 0) if state.runner or state.schedule else 0
    )
    for part in state.feed(series, run, wanted):
        if failures:
            raise failures[0]
        rejections.note(series, part, run.status)
        yield part


@dataclass(frozen=True)
class _Int8:
    """The INT8 network, which shares a long run's decoding among threads."""

    stream: Any

    def run(self, run: Run, origins: slice) -> None:
        decoded = np.flatnonzero(run.flags[origins] & FORECAST)
        first = origins.start + decoded[0] if len(decoded) else origins.stop
        self.stream.run(
            run.historical[origins], run.future[first : origins.stop], run.raw[first : origins.stop]
        )


def forecasts_of(state: SeriesState, series: SeriesRows, run: Run, origins: I64) -> Forecasts:
    """A copy of the forecasts from these of a run's origins."""
    rows, own = run.source[origins], compact(origins)
    quantiles, contract = np.moveaxis(run.quantiles[own], 1, 0).copy(), series.contract[rows]
    names = pl.Series(series.contracts[contract[0] : contract[-1] + 1], dtype=pl.String)
    return Forecasts(
        *(
            series.name,
            names.gather(contract - contract[0]),
            series.time[rows],
            state.known_at(series.time[rows]),
        ),
        *(run.last[origins], run.origins.times[origins], quantiles if len(quantiles) > 1 else quantiles[0]),
        run.flags[origins] & DOUBTED > 0,
        run.extras[origins],
    )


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
    run, known = (
        pipeline.factory.run(max(lengths.values())),
        future_covariates(future, featurizer.columns.known),
    )
    rejections, uncovered, served = Rejections(featurizer), dict[str, int](), False
    warned = False
    for whole in featurizer.split(frame):
        name, series = whole.name, whole[: lengths.get(whole.name, 0)]
        # The last row may be rejected, so the last few are forecast.
        first = len(series) - _LAST_ROWS if since is None else int(np.searchsorted(series.time, since))
        if len(series) < lookback or first >= len(series):
            continue
        state, latest = SeriesState(pipeline.factory, name, series.static, runner=runner), list[Forecasts]()
        state.expect(known(name), whole.known_inputs)
        for _ in feed(state, series, run, np.arange(len(series)) >= first, rejections):
            origins = run.flagged(FORECAST)
            origins = origins[run.source[origins] >= first][-1 if since is None else None :]
            lacking = (run.coverage[origins] >= UNLISTED) & pipeline.needs_known
            if since is None and len(origins):
                latest = []
                uncovered.pop(name, None)
            if lacking.any():
                uncovered.setdefault(name, run.origins.times[origins][lacking][0])
            if len(origins := origins[~lacking.any(1)]):
                latest.append(forecasts_of(state, series, run, origins))
                warned = warned or pipeline.warn_of_calendar(name, latest[-1].times[-1].max())
            if since is not None and latest:
                served = True
                yield latest.pop()
        served = served or bool(latest)
        yield from latest
    if rejections.count and not (served or uncovered):
        raise DataError(rejections.first)
    rejections.warn()
    if uncovered:
        steps = listed((f"{name} (at {format_time(time)})" for name, time in uncovered.items()), 3)
        how = "give them with --future (future=)" if future is None else "--future needs a row for each step"
        need = f"some origins of {steps} need known inputs for a step that the data has no row for: {how}"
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
