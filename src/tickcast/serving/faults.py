"""Why a row was rejected, in words, and what a batch makes of rejected rows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tickcast.compiled.struct import I64
from tickcast.data.options import format_interval, format_time
from tickcast.errors import DataError, TickcastWarning
from tickcast.features import rows
from tickcast.features.featurizer import Featurizer
from tickcast.features.series import SeriesRows

_SPARED, _SHARE = 3, 0.01  # with more rows of another size than so many, and this share, all of them are
_MOST_BAD = 0.1  # of a series' rows
_ENOUGH_GAPS = 8  # to tell coarser bars from a thin market


def explain_fault(featurizer: Featurizer, fault: int, time: int, last: int, values: Sequence[float]) -> str:
    """Why the row at `time`, after one at `last`, was not taken."""
    interval, gap, layout = featurizer.interval, max(time - last, 1), featurizer.kind.layout
    size = f"the model was fitted on bars of {format_interval(interval or 1)}"
    coarsen = featurizer.kind.market and interval % gap == 0
    advice = f" (--interval {format_interval(interval or 1)} makes those from files)" * coarsen
    prices, sizes = (
        ", ".join(f"{name} {values[layout.fields.index(name)]}" for name in names)
        for names in (layout.prices, layout.sizes)
    )
    cause = {
        rows.DUPLICATE: "is a duplicate of the last one",
        rows.LATE: f"is late: the last one was at {format_time(last)}",
        rows.FINER: f"comes {format_interval(gap)} after the last one, but {size}{advice}",
        rows.COARSER: f"is one of a run of bars {format_interval(gap)} apart, but {size}",
        rows.OFF_GRID: f"is off the grid of the bars before it: {size}",
        rows.BAD_TIME: "is outside the years 1710 to 2199",
        rows.NOT_FINITE: f"is not finite ({prices})",
        rows.NOT_POSITIVE: f"has a price of zero or less, so no log return ({prices})",
        rows.INVERTED: f"has its high below its low ({prices})",
        rows.BAD_SIZE: f"has a size that is negative or not finite ({sizes})",
    }[fault]
    return f"the {'bar' if interval else 'event'} at {format_time(time)} {cause}"


def check_bar_size(featurizer: Featurizer, name: str, stamps: I64) -> None:
    """Refuse bars that are all coarser than the model's, or mostly finer."""
    gaps, interval = np.diff(stamps), featurizer.interval
    if 2 * len(finer := np.flatnonzero(gaps < featurizer.min_gap)) > max(len(gaps), _ENOUGH_GAPS):
        last, time = map(int, stamps[finer[0] : finer[0] + 2])
        values = [0.0] * featurizer.width
        raise DataError(f"{name}: {explain_fault(featurizer, rows.FINER, time, last, values)}")
    if len(gaps) >= _ENOUGH_GAPS and gaps.min() > 1.5 * interval:
        raise DataError(
            f"{name} has bars of {format_interval(int(gaps.min()))}, but the model was fitted on "
            f"bars of {format_interval(interval)}"
        )


@dataclass
class Rejections:
    """Counts the rows that a batch passes over, as a stream does. Many, or another bar size, is an error."""

    featurizer: Featurizer
    count: int = 0
    first: str = ""
    _own: int = 0  # of the series in hand, as the next
    _misfits: int = 0

    def note(self, series: SeriesRows, part: slice, status: I64) -> None:
        """Take the statuses of a part of `series`."""
        if not part.start:
            self._own = self._misfits = 0
        if not len(bad := np.flatnonzero(status[: part.stop - part.start] < 0)):
            return
        misfits = bad[(status[bad] <= rows.OFF_GRID) | (status[bad] == rows.BAD_TIME)]
        self.count, self._own = self.count + len(bad), self._own + len(bad)
        self._misfits += len(misfits)
        refused = self._misfits > _SPARED + _SHARE * part.stop or (status[bad] == rows.COARSER).any()
        at = part.start + (i := int((misfits if refused else bad)[0]))
        values, last = [column[at] for column in series.values], int(series.time[max(at - 1, 0)])
        cause = explain_fault(self.featurizer, int(status[i]), int(series.time[at]), last, values)
        text = f"{series.name}: {cause}"
        if refused or self._own > min(_SPARED + _MOST_BAD * len(series), len(series) - 1):
            raise DataError(text)
        self.first = self.first or text

    def warn(self) -> None:
        """Say what was passed over, if anything."""
        if self.count:
            text = f"passed over {self.count:,} bad row{'s' * (self.count > 1)}. {self.first}"
            warnings.warn(text, TickcastWarning, stacklevel=3)
