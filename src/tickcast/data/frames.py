"""What `read` gives: frames of bars or of a panel, sorted by series and time."""

import re
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import pairwise, starmap
from numbers import Integral

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickcast.data.options import DAY, MINUTE, format_time, parse_moment, parse_time
from tickcast.errors import ConfigError, DataError

PRICES = ("open", "high", "low", "close")
BOOK = ("spread", "imbalance", "signed_volume")  # what bars that are built from ticks may bring
BAR_COLUMNS = ("series", "time", *PRICES, "volume", "contract")
PANEL_COLUMNS = ("series", "time", "value")

UTC = pl.Datetime("ns", "UTC")
STAMP = pl.col("time").cast(pl.Int64)  # in nanoseconds
# A panel's rows up to each series' last value. Those after it stand for times to come.
IS_HISTORY = pl.col("value").is_not_nan().cum_max(reverse=True).over("series")
_BATCH_ROWS = 100_000


def starts_with(columns: Sequence[str], layout: Sequence[str]) -> bool:
    """Whether these are the columns of `layout`, perhaps followed by inputs."""
    return tuple(columns[: len(layout)]) == tuple(layout)


def is_market(frame: pl.DataFrame) -> bool:
    """Whether a frame holds bars rather than a panel."""
    return not starts_with(frame.columns, PANEL_COLUMNS)


def is_dated(frame: pl.DataFrame) -> bool:
    """Whether a frame's times are stamps, rather than a panel's step numbers."""
    return frame.schema["time"].is_temporal()


def stamps_of(frame: pl.DataFrame) -> NDArray[np.int64]:
    """A frame's times in nanoseconds."""
    return frame.get_column("time").to_numpy().view(np.int64)


def spans(frame: pl.DataFrame) -> dict[str, slice]:
    """Which rows each series has."""
    lengths, names = frame["series"].rle().struct.unnest().iter_columns()
    return dict(zip(names, starmap(slice, pairwise([0, *lengths.cum_sum()])), strict=True))


def split_series(frame: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """A frame's rows by series, without copying."""
    return {name: frame.slice(own.start, own.stop - own.start) for name, own in spans(frame).items()}


def batches(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The frame in runs of whole series: one long series, or many short ones."""
    start = 0
    for own in spans(frame).values():
        if own.start > start and own.stop - start > _BATCH_ROWS:
            yield frame[start : own.start]
            start = own.start
    yield frame[start:]


def parse_bound(frame: pl.DataFrame, value: str | date | int) -> int:
    """An `until` or a `since`, in the units of `stamps_of(frame)`."""
    if not is_dated(frame):
        if not re.fullmatch(r"-?\d{1,7}", str(value).strip()):
            raise ConfigError(f"{value!r} is not a step number, which this data has in place of dates")
        return int(str(value))
    time = parse_time(value)
    if abs(time) < 10 * DAY and time % MINUTE:
        raise ConfigError(f"{value!r} is not in nanoseconds: write a time like '2025-04-01'")
    if time % DAY and not isinstance(value, Integral) and not is_market(frame):
        # A panel's dates belong to no zone, so midnight in any zone means that date.
        local = parse_time(parse_moment(value).replace(tzinfo=None))
        return local if local % DAY == 0 and not (stamps_of(frame) % DAY).any() else time
    return time


def before(frame: pl.DataFrame, until: str | date | int | None) -> pl.DataFrame:
    """The rows stamped before `until`, if it is given. There must be some."""
    if until is None:
        return frame
    limit = parse_bound(frame, until)
    # Slices share the frame's memory, where a filter would copy it.
    heads = (rows.head(int(np.searchsorted(stamps_of(rows), limit))) for rows in split_series(frame).values())
    earlier = pl.concat(heads, rechunk=False) if is_market(frame) else frame.filter(limit > STAMP)
    if earlier.is_empty():
        first = format_time(int(stamps_of(frame).min()))
        raise DataError(
            f"too little history: there is no data before {format_time(limit)}; it starts at {first}"
        )
    return earlier
