"""A series' bar size, and the stamps that lie too far from its others to belong to it."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tickcast.compiled.struct import I64
from tickcast.data.months import fit_month_rule
from tickcast.data.options import DAY, HOUR, WEEK, format_interval
from tickcast.data.schedule import MAX_INTERVAL
from tickcast.errors import DataError

MONTH = 30 * DAY  # nominal
_MEAN_MONTH = 30.44 * DAY
_LONGEST_HOLIDAY = 2 * WEEK
_FEW_ROWS = 5
_LONGEST_INTRADAY = 8 * HOUR


def infer_interval(stamps: Mapping[str, I64]) -> tuple[int, int]:
    """The bar size that the series share: nanoseconds, and calendar months if it is those.

    Half-months and thirds of a month have a nominal size of 15 and 10 days.
    """
    found = {name: _interval(name, times) for name, times in stamps.items() if len(times) > 1}
    finest = min(found, key=found.__getitem__)
    for name, size in found.items():
        if size != found[finest]:
            raise DataError(
                f"{finest} has bars of {describe(*found[finest])} but {name} has bars of {describe(*size)}: "
                "fit them apart, or give one --interval"
            )
    return found[finest]


def describe(interval: int, months: int) -> str:
    """A bar size for a message."""
    return f"{months} month{'s' * (months > 1)}" if months else format_interval(interval)


def outages(gaps: I64) -> NDArray[np.intp]:
    """Which gaps between stamps are longer than any holiday, and than the series' own rhythm explains."""
    long = np.flatnonzero(gaps > _LONGEST_HOLIDAY)
    return long[gaps[long] // 3 > np.sort(gaps)[(len(gaps) - 1) * 9 // 10]] if len(long) else long


def main_span(stamps: I64) -> slice:
    """The rows of a series, less a few at either end that an outage parts from it, as a wrong year does."""
    edges = np.r_[0, outages(np.diff(stamps)) + 1, len(stamps)]
    sound = np.flatnonzero(np.diff(edges) > np.clip(len(stamps) // 50, 1, _FEW_ROWS))
    return slice(int(edges[sound[0]]), int(edges[sound[-1] + 1])) if len(sound) else slice(0, len(stamps))


def _interval(name: str, stamps: I64) -> tuple[int, int]:
    gaps = np.diff(stamps)
    typical = float(np.quantile(gaps, 0.25, method="lower"))
    months = round(typical / _MEAN_MONTH)
    four_weekly = (gaps % (4 * WEEK) == 0).mean() > 0.9
    if 1 <= months <= 12 and abs(typical - months * _MEAN_MONTH) < 4 * DAY and not four_weekly:
        return months * MONTH, months
    sizes, counts = np.unique(gaps, return_counts=True)
    if 8 * DAY <= typical <= 16 * DAY and (gaps % sizes[counts.argmax()] != 0).sum() > max(
        1, len(gaps) // 10
    ):
        parts = 2 if np.median(gaps) > 12 * DAY else 3
        if fit_month_rule(stamps // DAY, parts, stamps[:0])[1] > 0.8:
            return MONTH // parts, 0
    # In a thin market the commonest gap may span several bars.
    common = counts >= counts.max() / 4
    sizes, counts = sizes[common], counts[common]
    interval = next(
        int(size)
        for size, count in zip(sizes, counts, strict=True)
        if not (
            ((sizes > size) & (sizes <= _LONGEST_INTRADAY) & (counts > 0.75 * count)).any()
            and _is_cut_short(stamps, gaps == size)
        )
    )
    if (
        interval > MAX_INTERVAL
        or (gaps % min(interval, HOUR // 2) == 0).mean() < 0.5 > (gaps % interval == 0).mean()
    ):
        raise DataError(f"the stamps of {name} have no regular step of at most a year: give an --interval")
    return interval, 0


def _is_cut_short(stamps: I64, chosen: NDArray[np.bool_]) -> bool:
    """Whether the chosen bars are those that an open or a close cuts short, as from 09:30 to 10:00."""
    # At most two a day, which daylight saving may move.
    times = len(np.unique(stamps[:-1][chosen] % DAY))
    return times <= min(4, int(chosen.sum()) // 2) and not (chosen[1:] & chosen[:-1]).any()
