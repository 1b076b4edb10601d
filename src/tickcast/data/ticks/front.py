"""The front month, event by event: the rolls of 1-minute bars, on the bar builder's own records."""

from math import isnan
from typing import Any

from tickcast.compiled.jit import inline, kernel
from tickcast.data.bars.builder import BarBuilder
from tickcast.data.bars.kernel import _locate
from tickcast.data.bars.layout import LONG_AGO, blank_rows
from tickcast.data.bars.rolls import begin_day, count_trade, settle_front
from tickcast.data.options import DAY, MINUTE

_MARGIN_DAYS = 4  # that `_locate` may look either side of a stamp


class Contracts(BarBuilder):
    """Every series and contract, and the volumes that decide their rolls. It builds no bars."""

    def __init__(self) -> None:
        super().__init__(MINUTE)
        self._vote = blank_rows(1)

    @property
    def series(self) -> list[str]:
        """The name of each series, by its number."""
        return list(self._series_indexes)

    def arrays(self) -> tuple[Any, ...]:
        """The series, the contracts, the clock, the table of days and a spare row. Adding replaces them."""
        return self._series, self._contracts, self._clock, self._day_starts, self._vote

    def cover(self, time: int) -> None:
        """See that the table of trading days reaches `time`."""
        self._covered = range(0)
        self._cover(time, time)


@inline
def needs_days(time: int, series: Any, clock: Any, day_starts: Any) -> bool:
    """Whether `advance` would look outside the table of trading days."""
    if series.start <= time < series.end:
        return False
    return not _MARGIN_DAYS <= time // DAY - clock.first_day < day_starts.shape[1] - _MARGIN_DAYS


@kernel
def advance(time: int, series: Any, contracts: Any, clock: Any, day_starts: Any, vote: Any) -> None:
    """Close the minute that has ended, and open that of `time`."""
    if series.end != LONG_AGO and not series.emitted:
        settle_front(series, contracts)
    vote.time = time
    stamp, end, day = _locate(vote, series.session, clock, day_starts)
    if day != series.day:
        begin_day(series, contracts, time)
    series.stamp, series.start, series.end, series.day = stamp, stamp, end, day
    series.emitted, series.latest = False, -1


@inline
def is_front(row: Any, time: int, series: Any, contracts: Any, vote: Any) -> bool:
    """Count the row's volume, and say whether its contract is the front month."""
    if not isnan(row.weight):
        contract = contracts[row.contract]
        if contract.stamp != series.stamp:
            contract.stamp, contract.rows, contract.weight = series.stamp, 0, 0.0
        contract.rows += 1
        contract.weight += row.weight
        vote.time, vote.contract, vote.weight = time, row.contract, row.weight
        count_trade(series, contracts, vote)
    if series.size == 1 and not series.parent:
        series.front = row.contract
    return row.contract == series.front
