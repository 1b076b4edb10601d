"""Tables of bars or ticks to front-month bars of one size.

Numba is imported only once there is something to build, since most tables need nothing.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from tickcast.data.bars.layout import VALUES, Fate, Records, blank_rows
from tickcast.data.bars.ticks import mark_undefined, set_book, set_prices
from tickcast.data.frames import BOOK, PRICES, STAMP, stamps_of
from tickcast.data.options import DAY, HOUR, MINUTE, format_interval
from tickcast.data.report import Report
from tickcast.data.symbols import Instrument, Session, identify, root_within, session_of
from tickcast.errors import DataError

if TYPE_CHECKING:
    from tickcast.data.bars.builder import BarBuilder

CHUNK_ROWS = 1 << 16
_NAMES = ("series", "contract")


class Built(NamedTuple):
    """A market frame, and the builder that made it, if one did: a live stream goes on from there."""

    frame: pl.DataFrame
    builder: BarBuilder | None


def to_bars(frame: pl.DataFrame, interval: int | None, report: Report, zone: str | None = None) -> Built:
    """Front-month bars of `interval` ns (default: as they are) from bars in any order.

    `frame` has one row per series, contract and time. Its `series` may hold raw symbols. A bar
    takes the last value of each column that is not a price, a volume or a book statistic.
    """
    if "contract" not in frame.columns:
        frame = frame.with_columns(contract=pl.lit(None, pl.String))
    instruments = _instruments(frame)
    as_named = all(i and i.follow and (i.series, i.contract) == key for key, i in instruments.items())
    span = _bar_size(frame) if interval or not as_named else None
    if frame.is_empty() or (as_named and span in (None, interval)):
        return Built(frame.sort("series", "time"), None)

    from tickcast.data.bars.assemble import Assembly
    from tickcast.data.bars.builder import BarBuilder, check_fit

    span = span or interval or MINUTE
    if interval:
        check_fit(span, interval, "the data")
    elif span >= DAY:  # as they are: dates that skip days, or stamps at some hour, must not be moved
        span = DAY if _all_dates(frame) else HOUR
    builder = BarBuilder(interval or span, zone)
    numbers = _numbers(builder, _with_trading_days(instruments, frame, {}))
    frame = frame.sort("time", maintain_order=True)
    book = [name for name in BOOK if name in frame.columns]
    assembly = Assembly(builder, "bars", (*book, "origin"), report)
    assembly.take(_bar_rows(frame, numbers, span))
    assembly.close()
    bars = assembly.finish(f"resampling to {format_interval(builder.interval)}")
    others = frame.drop(*_NAMES, "time", *VALUES, strict=False)
    if builder.interval != span:
        report.note(f"resampled {format_interval(span)} bars to {format_interval(builder.interval)}")
    return Built(bars.drop("origin").hstack(others[bars["origin"]] if others.width else []), builder)


def ticks_to_bars(
    chunks: Iterable[pl.DataFrame], interval: int | None, report: Report, zone: str | None = None
) -> Built:
    """Bars of `interval` ns (default: a minute) from frames of ticks, each later than the one before.

    They hold `series`, `time`, and `price` with `size`, or `bid` and `ask` with `bid_size` and
    `ask_size`; sizes are optional. With no `price`, the bars are of the mid price.
    """
    from tickcast.data.bars.assemble import Assembly
    from tickcast.data.bars.builder import BarBuilder

    frames = iter(chunks)
    first = next(frames, None)
    if first is None:
        raise DataError("the data holds no ticks")
    builder = BarBuilder(interval or MINUTE, zone)
    book = [name for name, given in (("spread", "bid"), ("imbalance", "bid_size")) if given in first.columns]
    assembly = Assembly(builder, "ticks", book, report)
    days: dict[str, Session] = {}
    assembly.take(_tick_rows(frame, builder, days) for frame in chain([first], frames))
    assembly.close()
    price = "trades" if "price" in first.columns else "the mid price"
    report.note(f"built {format_interval(builder.interval)} bars from {price}")
    return Built(assembly.finish("the tick data"), builder)


def _instruments(frame: pl.DataFrame) -> dict[tuple[str, str | None], Instrument | None]:
    """What each pair of series and contract is. Contracts that never share a stamp are already rolled."""
    pairs = frame.select(_NAMES).unique().sort(_NAMES)
    several = pairs.filter(pl.col("series").is_duplicated())["series"].unique()
    stamps = frame.select("series", "time").filter(pl.col("series").is_in(several.implode()))
    unrolled = set(stamps.filter(pl.col("time").is_duplicated().over("series"))["series"].unique())
    found: dict[tuple[str, str | None], Instrument | None] = {}
    for series, contract in pairs.iter_rows():
        named = identify(series, contract=contract)
        if named is None or contract is None or named.series != series:
            found[series, contract] = named
        elif identify(contract) is None:
            found[series, contract] = None
        else:
            session = Session.FUTURES if series in unrolled else session_of(series)
            found[series, contract] = replace(
                named, contract=contract, session=session, follow=series not in unrolled
            )
    return found


def _with_trading_days(
    instruments: dict[tuple[str, str | None], Instrument | None],
    frame: pl.DataFrame,
    days: dict[str, Session],
) -> dict[tuple[str, str | None], Instrument | None]:
    """Let its rows say whether a series with a root in its name is that future. `days` keeps the answers."""
    from tickcast.data.identity import trading_day

    found = dict(instruments)
    for (series, contract), named in instruments.items():
        if named and root_within(series):
            if series not in days:
                days[series] = trading_day(series, frame.filter(pl.col("series") == series))
            found[series, contract] = replace(named, session=days[series])
    return found


def _numbers(
    builder: BarBuilder, instruments: dict[tuple[str, str | None], Instrument | None]
) -> pl.DataFrame:
    rows = [(*key, builder.add(found) if found else -Fate.SPREAD.value) for key, found in instruments.items()]
    return pl.DataFrame(rows, {"series": pl.String, "contract": pl.String, "number": pl.Int64}, orient="row")


def _rows(frame: pl.DataFrame, numbers: pl.DataFrame) -> Records:
    rows = blank_rows(len(frame))
    joined = frame.select(_NAMES).join(numbers, _NAMES, "left", nulls_equal=True, maintain_order="left")
    rows["time"], rows["contract"] = stamps_of(frame), joined["number"]
    return rows


def _floats(frame: pl.DataFrame, name: str) -> np.ndarray:
    return frame[name].cast(pl.Float64).to_numpy() if name in frame.columns else np.zeros(len(frame))


def _bar_size(frame: pl.DataFrame) -> int | None:
    """The shortest gap between a series' stamps, if any has two."""
    stamps = frame.select("series", STAMP).sort("series", "time")
    gaps = stamps.select(pl.col("time").diff().filter(pl.col("series") == pl.col("series").shift()))["time"]
    shortest = gaps.filter(gaps > 0).to_frame().min().item()
    # Daily bars stamped at a local hour are 23 hours apart when the clocks go forward.
    return DAY if shortest and DAY * 23 // 24 <= shortest < 7 * DAY else shortest


def _all_dates(frame: pl.DataFrame) -> bool:
    return bool((stamps_of(frame) % DAY == 0).all())


def _bar_rows(frame: pl.DataFrame, numbers: pl.DataFrame, span: int) -> Iterator[Records]:
    for start in range(0, len(frame), CHUNK_ROWS):
        chunk = frame.slice(start, CHUNK_ROWS)
        rows = _rows(chunk, numbers)
        # Each row is its own origin, so that a bar points back to its last row.
        rows["span"], rows["origin"] = span, np.arange(start, start + len(chunk))
        for name in set(VALUES) & set(chunk.columns):
            rows[name] = _floats(chunk, name)
        rows["weight"] = np.nan_to_num(rows["volume"])
        mark_undefined(rows, ~np.isfinite(sum(rows[name] for name in PRICES)))
        yield rows


def _tick_rows(frame: pl.DataFrame, builder: BarBuilder, days: dict[str, Session]) -> Records:
    frame = frame.with_columns(contract=pl.lit(None, pl.String)).sort("time", maintain_order=True)
    rows = _rows(frame, _numbers(builder, _with_trading_days(_instruments(frame), frame, days)))
    price = _floats(frame, "price")
    if "bid" in frame.columns:
        mid = set_book(rows, *(_floats(frame, name) for name in ("bid", "ask", "bid_size", "ask_size")))
        price = price if "price" in frame.columns else mid
    set_prices(rows, np.where(np.isfinite(price), price, np.nan), np.nan_to_num(_floats(frame, "size")))
    mark_undefined(rows, np.isnan(rows["close"]) & np.isnan(rows["spread"]))
    return rows
