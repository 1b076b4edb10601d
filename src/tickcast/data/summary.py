"""A loaded frame in a few lines."""

from collections.abc import Iterator

import polars as pl

from tickcast.data.frames import STAMP, is_dated
from tickcast.data.options import DAY, format_interval, format_time

_LISTED_SERIES = 10
_MONTH = 30.44 * DAY


def summary(frame: pl.DataFrame) -> Iterator[str]:
    """A line on each of the first series of a loaded frame: its rows, their spacing and their span."""
    spans = frame.group_by("series", maintain_order=True).agg(
        rows=pl.len(), first=STAMP.first(), last=STAMP.last(), gap=STAMP.diff().quantile(0.5, "lower")
    )
    zone = " UTC" if is_dated(frame) else ""
    for name, rows, first, last, gap in spans.head(_LISTED_SERIES).iter_rows():
        spacing = f", {_spacing(int(gap))} apart," if gap else ""
        yield f"{name}: {rows:,} rows{spacing} from {format_time(first)} to {format_time(last)}{zone}"
    if spans.height > _LISTED_SERIES:
        yield f"and {spans.height - _LISTED_SERIES:,} more series, {frame.height:,} rows in all"


def _spacing(gap: int) -> str:
    months = round(gap / _MONTH)
    if months and gap % (28 * DAY) and abs(gap - months * _MONTH) < 3 * DAY:
        return f"{months} month{'s' * (months > 1)}"
    return format_interval(gap)
