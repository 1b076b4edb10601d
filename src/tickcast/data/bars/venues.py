"""One bar from the bars that several venues publish for the same instrument and stamp."""

import numpy as np

from tickcast.data.bars.layout import Fate, Records
from tickcast.data.bars.ticks import Column
from tickcast.data.frames import PRICES


def merge_venues(rows: Records) -> Records:
    """`rows`, with each bar merged into the place of its first venue. They must hold all of a stamp's venues.

    Volumes add up, and the high and low are those of all venues. Bars do not say which venue traded first
    or last, so the open and close are the busiest one's. Of sampled quotes, the tightest stands for all.
    """
    index = np.flatnonzero((rows["venue"] > 0) & (rows["contract"] >= 0))
    if len(index) < 2:
        return rows
    rows = rows.copy()
    index = _without_repeats(rows, index)
    is_bars = rows["span"][index[0]] > 1
    rank = -rows["volume"][index] if is_bars else rows["spread"][index]
    index = index[np.lexsort((rank, rows["contract"][index], rows["time"][index]))]
    starts = np.flatnonzero(_begins(rows, index, "time", "contract"))
    merged = rows.take(index[starts])
    extremes = (("high", np.maximum), ("low", np.minimum)) if is_bars else ()
    for name, combine in (("volume", np.add), ("weight", np.add), *extremes):
        merged[name] = combine.reduceat(rows[name][index], starts)
    rows["contract"][index] = -Fate.MERGED
    rows[np.minimum.reduceat(index, starts)] = merged
    return rows


def _without_repeats(rows: Records, index: Column) -> Column:
    """Each venue's first row. Its copies are marked, and one that differs is left to be a conflict."""
    index = index[np.lexsort((rows["venue"][index], rows["contract"][index], rows["time"][index]))]
    first = _begins(rows, index, "time", "contract", "venue")
    original = index[first][np.cumsum(first) - 1]
    copy = ~first
    for name in (*PRICES, "volume"):
        copy &= rows[name][index] == rows[name][original]
    rows["contract"][index[copy]] = -Fate.REPLAYED
    return index[first]


def _begins(rows: Records, index: Column, *keys: str) -> Column:
    """Where the rows at `index` differ from the one before in any of `keys`."""
    return np.r_[True, np.any([np.diff(rows[key][index]) != 0 for key in keys], axis=0)]
