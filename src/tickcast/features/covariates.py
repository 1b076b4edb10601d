"""Users' observed and known inputs, joined as of each step."""

import math
from typing import NamedTuple

import numpy as np

from tickcast.compiled.jit import entry, kernel
from tickcast.compiled.struct import F32, I64, Struct, shifted
from tickcast.data.schedule import Timetable, count_until, period
from tickcast.features.rows import Row

# How the table of known inputs covers a time. It has a row there; or an earlier row holds until the next;
# or an earlier row only stands in; or the time lies beyond all the rows.
LISTED, HELD, UNLISTED, OUTSIDE = range(4)


class KnownInputs(NamedTuple):
    """Rising stamps, and the encoded inputs at each."""

    time: I64
    values: F32


class Covariates(Struct):
    """One series' table of known inputs."""

    table: Timetable
    first: int  # where the user's inputs start in a row's values
    observed: int  # how many inputs there are of each role
    known: int
    count: int
    periods: I64  # [count], rising
    holds: I64  # [count]: 1 if the row holds until the next
    values: F32  # [count, known]

    @classmethod
    def of(cls, table: Timetable | None, first: int, observed: int, known: int) -> Covariates:
        """With an empty table."""
        empty = {name: np.zeros(0, np.int64) for name in ("periods", "holds")}
        values = np.zeros((0, known), np.float32)
        return cls(table=table, first=first, observed=observed, known=known, count=0, values=values, **empty)

    def expect(
        self, future: KnownInputs | None, own: KnownInputs | None, now: int, *, complete: bool
    ) -> None:
        """Take a table of times to come, and the series' own rows. Rows before them stay, back to `now`.

        If the series' rows are `complete`, as a panel's are, a gap between two takes the earlier one's
        inputs. Bars are not: one is missing where nothing traded, and inputs that stood still would give
        that away. So for bars only `future` fills gaps, and within its span it alone counts.
        """
        if future and own and not complete:
            outside = (own.time < future.time[0]) | (own.time > future.time[-1])
            own = KnownInputs(own.time[outside], own.values[outside])
        if not (parts := [part for part in (future, own) if part]):
            return
        times, values = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        if complete:
            holds = times < own.time[-1] if own else np.zeros(len(times), bool)
        else:
            holds = np.arange(len(times)) < (len(future.time) - 1 if future else 0)
        periods = np.append(times, now)
        _to_periods(self.table.address, periods, len(periods))
        earliest = max(int(np.searchsorted(self.periods, periods[-1], "right")) - 1, 0)
        periods, first = np.unique(periods[:-1], return_index=True)
        kept = slice(earliest, np.searchsorted(self.periods, periods[0]))
        self.values = np.concatenate([self.values[kept], values[first]])
        self.holds = np.concatenate([self.holds[kept], holds[first]])
        self.periods = np.concatenate([self.periods[kept], periods])
        self.count = len(self.periods)


@entry
def _to_periods(table: Timetable, times: I64, count: int) -> None:
    for i in range(count):
        times[i] = period(table, times[i])


@kernel
def _look_up(covariates: Covariates, time: int, out: F32) -> int:
    """Copy the known inputs as of `time`, and tell how the table covers it."""
    if not covariates.count:
        return OUTSIDE
    wanted, periods = period(covariates.table, time), covariates.periods
    place = max(count_until(periods, covariates.count, wanted) - 1, 0)
    for k in range(covariates.known):
        out[k] = covariates.values[place * covariates.known + k]
    if periods[place] == wanted:
        return LISTED
    if not periods[0] < wanted < periods[covariates.count - 1]:
        return OUTSIDE
    return HELD if covariates.holds[place] else UNLISTED


@kernel
def join_covariates(covariates: Covariates, row: Row) -> int:
    """Write the user's inputs of the row and of its steps, and return the worst coverage.

    If the row's own known inputs are NaN, they come from the table too.
    """
    for k in range(covariates.observed + covariates.known):
        row.observed[k] = row.values[covariates.first + k]
    if not covariates.known:
        return LISTED
    worst = _look_up(covariates, row.time, row.known) if math.isnan(row.known[0]) else LISTED
    for step in range(row.horizon):
        ahead = shifted(row.ahead, (step + 1) * row.ahead_width - covariates.known)
        row.coverage[step] = _look_up(covariates, row.times[step], ahead)
        worst = max(worst, row.coverage[step])
    return worst
