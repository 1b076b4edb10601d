"""A model's answers for a risk desk, as tables in `predict`'s manner."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import polars as pl

from tickcast.data.frames import parse_bound, spans, stamps_of
from tickcast.data.options import format_time
from tickcast.errors import ConfigError, DataError, listed
from tickcast.risk import touch as barriers
from tickcast.risk.adapter import open_book, price_forecasts, require_prices
from tickcast.risk.forecasts import Figures, as_table
from tickcast.risk.positions import Positions, read_positions
from tickcast.serving.batch import forecast
from tickcast.serving.pipeline import Pipeline

if TYPE_CHECKING:
    from tickcast.forecaster.forecaster import Forecaster, Time

Distance = float | Mapping[str, float]


def risk(
    model: Forecaster, data: Any, positions: Any, since: Time = None, *, future: Any = None, **options: Any
) -> pl.DataFrame:
    """VaR and expected shortfall of each position and the portfolio, from `since` on, or else the latest.

    `positions` is a mapping such as `{"ES": 2}`, words such as `["ES=2"]`, a file or a frame.
    """
    require_prices(model.pipeline)
    frame = model.read(data, **options)
    reading = replace(model.read_options, **options)
    start = None if since is None else parse_bound(frame, since)
    known = model.pipeline.read_future(future, reading)
    parts = measure_book(model.pipeline, frame, read_positions(positions, reading.tz), known)
    if start is None:
        return as_table([part.since(part.origin[-1]) for part in {p.series: p for p in parts}.values()])
    if start > (end := max(part.origin[-1] for part in parts)):
        raise DataError(f"the positions' data ends at {format_time(end)}, before {format_time(start)}")
    return as_table([part.since(start) for part in parts if part.origin[-1] >= start])


def measure_book(
    pipeline: Pipeline, frame: pl.DataFrame, positions: Positions, future: pl.DataFrame | None = None
) -> list[Figures]:
    """The figures at every origin of a loaded frame: runs of each position in turn, then the portfolio's.

    Correlations and calibration are learnt on the way, so no part of the history can be skipped.
    """
    book = open_book(pipeline, positions)
    positions.require(spans(frame))
    held = frame.filter(pl.col("series").is_in(positions.series))
    runs = forecast(pipeline, held, int(stamps_of(held).min()), future)
    parts = [part for part in book.update(price_forecasts(pipeline, run) for run in runs) if len(part.origin)]
    positions.require(part.series for part in parts[:-1])  # a series may be too short to forecast
    return parts


def touch(
    model: Forecaster, data: Any, below: Distance, above: Distance, since: Time = None, **options: Any
) -> pl.DataFrame:
    """The chances of touching barriers this far from each origin's close, and of touching each first.

    A distance is a number, or a mapping with one for each series. Infinity means no barrier.
    """
    return pl.concat(touch_chunks(model, data, below, above, since, **options), rechunk=False)


def touch_chunks(
    model: Forecaster, data: Any, below: Distance, above: Distance, since: Time = None, **options: Any
) -> Iterator[pl.DataFrame]:
    """`touch`'s table a part at a time."""
    require_prices(model.pipeline)
    for run in model.forecasts(data, since, **options):
        distances = _distance("below", below, run.series), _distance("above", above, run.series)
        yield barriers.touch(price_forecasts(model.pipeline, run), *distances).table()


def _distance(name: str, given: Distance, series: str) -> float:
    if isinstance(given, Mapping) and series not in given:
        raise ConfigError(f"{name} has distances for {listed(given) or 'no series'}, but none for {series}")
    return given[series] if isinstance(given, Mapping) else given
