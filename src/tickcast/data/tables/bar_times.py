"""Stamps that are not a bar's start: those of its close, and that of a live last row."""

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickcast.data.frames import UTC, is_dated, spans, stamps_of
from tickcast.data.options import DAY, HOUR, MINUTE, WEEK
from tickcast.data.report import Report
from tickcast.errors import DataError

_RECENT = 10  # so many gaps must agree before a stamp counts as off their grid
_SHORTEST_MONTH = 25 * DAY  # from one first business day to the next


def stamped_at_open(frame: pl.DataFrame, size: int | None = None) -> pl.DataFrame:
    """A sorted frame, with stamps moved from each bar's close to its open. A date names its day either way.

    `size` is that of the bars, which by default each series shows.
    """
    from tickcast.data.intervals import infer_interval  # here, since it brings Numba

    stamps = stamps_of(frame).copy()
    if not is_dated(frame) or ((size or DAY) >= DAY and not (stamps % DAY).any()):
        return frame
    for name, rows in spans(frame).items():
        closes, position = np.unique(stamps[rows], return_inverse=True)
        if size is None and len(closes) < 2:
            raise DataError(f"{name} has one bar, so --stamps close cannot tell when it opened")
        length = size or infer_interval({name: closes})[0]
        if length <= WEEK:
            closes += -closes % math.gcd(length, MINUTE)  # 09:59:59.999 is the close at 10:00
            # A session's last bar may be short, and must not reach back into the one before it.
            stamps[rows] = np.maximum(closes - length, np.r_[closes[0] - length, closes[:-1]])[position]
    return frame.with_columns(time=pl.Series(stamps).cast(UTC))


def without_live_rows(frame: pl.DataFrame, report: Report) -> pl.DataFrame:
    """Sorted bars without a series' last, if it lies off a grid that all the others keep.

    Some vendors end a download with the latest quote, stamped with its own time.
    """
    stamps = stamps_of(frame)
    live = [rows.stop - 1 for rows in spans(frame).values() if _ends_off_grid(stamps[rows])]
    report.drop("live last rows, stamped inside a bar", len(live))
    return frame.filter(~pl.int_range(pl.len()).is_in(live)) if live else frame


def _ends_off_grid(stamps: NDArray[np.int64]) -> bool:
    earlier, last = stamps[:-1], int(stamps[-1])
    if len(earlier) < _RECENT // 2:
        return False
    if any(last % unit and not earlier[-1] % unit and not (earlier % unit).any() for unit in (DAY, MINUTE)):
        return True
    gap = last - int(earlier[-1])
    # Most series end here, with no pass over their rows.
    if len(earlier) <= _RECENT or gap >= np.diff(earlier[-_RECENT:]).max():
        return False
    if gap == earlier[-1] - earlier[-2] and gap < _SHORTEST_MONTH:
        return False
    gaps = np.diff(earlier)
    shortest = int(gaps.min())
    if shortest >= _SHORTEST_MONTH:
        before, month = stamps[-2:].astype("datetime64[ns]").astype("datetime64[M]")
        return bool(before == month) or gap < shortest - 5 * DAY
    clock_change = HOUR * (shortest > DAY // 2)
    return gap < shortest - clock_change and bool(np.median(gaps) <= 1.25 * shortest)
