"""Bars or a panel to training data: rows before `until`, of long enough series, as the guard leaves them."""

import warnings
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import polars as pl

from tickcast.config import FitOptions
from tickcast.data.frames import before, parse_bound, spans, split_series, stamps_of
from tickcast.data.intervals import infer_interval, main_span
from tickcast.data.options import DAY, ReadOptions, format_time
from tickcast.data.read import load
from tickcast.errors import DataError, TickcastWarning, listed
from tickcast.features.columns import RARE, Columns, Group
from tickcast.features.kind import Kind, kind_of
from tickcast.features.rows import NOT_POSITIVE
from tickcast.features.series import each_series
from tickcast.forecaster.forecaster import Forecaster
from tickcast.serving.cleaning import clean
from tickcast.training.examples import check_room, make_examples
from tickcast.training.featurize import fit_featurizer
from tickcast.training.prepared import Prepared

MAX_SERIES = 100_000
_PACE = (250, 4000)  # bounds on online calibration's pace, in bars
_DIRECTION_PENALTY = 0.015  # drops a predicted move of under about a twentieth of the scale
_UNUSUAL = 3.0  # standard deviations of a known input
_MOST_BAD = 0.05  # of a series' rows


def prepare_rows(data: Any, fitting: FitOptions, read: ReadOptions, parent: Forecaster | None) -> Prepared:
    """Read, cut, clean and featurize."""
    if parent:
        frame, lag = parent.read(data, **asdict(read)), parent.pipeline.featurizer.schedules[0].lag
        parent.pipeline.check(frame)
    else:
        loaded = load(data, read, fitting.target)
        frame, lag, read = loaded.frame, loaded.day_lag, replace(read, tz=loaded.zone)
    kind, until = kind_of(frame), None if fitting.until is None else parse_bound(frame, fitting.until)
    frame = before(frame, until)
    check_room(len(frame), *kind.least_inputs, fitting.steps, 1)
    frames, size = _usable(kind, frame, until, fitting.lookback, lag, read.known)
    stamps = np.concatenate([stamps_of(bars) for bars in frames.values()])
    split = int(np.quantile(stamps, 1 - fitting.validation, method="higher"))
    featurizer = (
        parent.pipeline.featurizer
        if parent
        else fit_featurizer(kind, frames, size, split, fitting, read, lag)
    )
    examples = make_examples(featurizer, frames, split, fitting.lookback, fitting.seed)
    if fitting.direction_penalty is None and featurizer.drifts.any():
        fitting = replace(fitting, direction_penalty=_DIRECTION_PENALTY)
    # A later table may hold only labels that look like numbers, or like missing ones.
    read = replace(read, categorical=tuple(n for n in read.input_columns if frame.schema[n] == pl.String))
    pace = int(np.clip(np.median([len(bars) for bars in frames.values()]) // 10, *_PACE))
    span = int(stamps.min()), split, int(stamps.max())
    return Prepared(featurizer, examples, fitting, read, until, *span, len(stamps), pace)


def _usable(
    kind: type[Kind], frame: pl.DataFrame, until: int | None, lookback: int, lag: int, known: tuple[str, ...]
) -> tuple[dict[str, pl.DataFrame], tuple[int, int]]:
    """The rows complete by `until` of each series that is long enough, and their bar size."""
    frames = split_series(kind.history(frame))
    if len(frames) > MAX_SERIES:
        raise DataError(f"the data has {len(frames):,} series, and the limit is {MAX_SERIES:,}")
    needed, where = lookback + 1, "" if until is None else f" before {format_time(until)}"
    if not (long := {name: bars for name, bars in frames.items() if len(bars) >= needed}):
        raise DataError(
            f"too little history: a --lookback of {lookback} needs over {needed} rows{where}, and the "
            f"longest series has {max(map(len, frames.values()), default=0)}"
        )
    if short := [f"{name} ({len(bars)} rows)" for name, bars in frames.items() if name not in long]:
        text = f"left out of the fit, for having under {needed} rows{where}: {listed(short)}"
        warnings.warn(text, TickcastWarning, stacklevel=3)
    trusted = {name: bars[main_span(stamps_of(bars))] for name, bars in long.items()}
    bad = {name: len(long[name]) - len(bars) for name, bars in trusted.items()}
    size = infer_interval({name: stamps_of(bars) for name, bars in trusted.items()})
    if until is not None and kind.market:  # a bar that straddles `until` holds trades from after it
        last = until - size[0] - lag * (size[0] >= DAY)
        trusted = {
            n: bars.head(int(np.searchsorted(stamps_of(bars), last, "right"))) for n, bars in trusted.items()
        }
    _clean(kind, trusted, size[0], known, bad)
    if named := [f"{name} ({count:,})" for name, count in bad.items() if count]:
        text = f"rows with a wrong stamp or value were mended or left out of the fit: {listed(named)}"
        warnings.warn(text, TickcastWarning, stacklevel=3)
    return trusted, size


def _clean(
    kind: type[Kind],
    frames: dict[str, pl.DataFrame],
    interval: int,
    known: tuple[str, ...],
    bad: dict[str, int],
) -> None:
    """Mend `frames` in place, and add to the counts of `bad` rows."""
    whole, fields = pl.concat(frames.values(), rechunk=False), kind.layout.fields
    unusual = [
        pl.len().over(name) < RARE * pl.len()
        if whole.schema[name] == pl.String
        else ((real := pl.col(name).fill_nan(None)) - real.mean()).abs() > _UNUSUAL * real.std()
        for name in known
    ]
    any_unusual = pl.any_horizontal(pl.repeat(False, pl.len()), *unusual).fill_null(False)
    explained, rows = whole.select(any_unusual).to_series().to_numpy(), spans(whole)
    for series in each_series(whole, fields, Columns(Group(), Group(), Group())):
        mended, status = clean(kind, series, interval, explained[rows[name := series.name]])
        negative = (status == NOT_POSITIVE) & (np.min(series.values, 0) < 0) if status.any() else status
        if negative.any() or np.count_nonzero(status) > 1 + _MOST_BAD * len(series):
            time = format_time(series.time[np.flatnonzero(negative if negative.any() else status)[0]])
            raise DataError(
                f"{name}: the bar at {time} has a price of zero or less, so no log return, or other "
                "values that cannot be a bar's; fit with --target COLUMN, such as --target close"
            )
        if mended is not series:
            same = np.isclose(mended.values, series.values, 0, 0, equal_nan=True) | np.isnan(series.values)
            bad[name] += int((~same.all(0)).sum())
            frames[name] = frames[name].with_columns(map(pl.Series, fields, mended.values, strict=True))
        if status.any():
            bad[name] += int(np.count_nonzero(status))
            frames[name] = frames[name].filter(status == 0)
