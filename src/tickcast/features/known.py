"""A series' known inputs, looked up by time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from tickcast.compiled.struct import F32, I64
from tickcast.data.frames import stamps_of
from tickcast.data.schedule import Schedule
from tickcast.features.columns import Group
from tickcast.features.rows import Rows


@dataclass(frozen=True)
class KnownInputs:
    """A time with no row of its own takes the row before.

    A flag instead would give away, ahead of time, that no bar is going to come.
    """

    schedule: Schedule
    periods: I64
    values: F32  # [period, input]

    @classmethod
    def gather(cls, group: Group, schedule: Schedule, frames: Sequence[pl.DataFrame]) -> "KnownInputs":
        """From frames with `time` and the known columns. Of rows for one bar, the first frame's wins."""
        periods = schedule.periods(np.concatenate([stamps_of(frame) for frame in frames]))
        periods, first = np.unique(periods, return_index=True)
        return cls(schedule, periods, np.concatenate([group.encode(frame) for frame in frames])[first])

    def since(self, earlier: "KnownInputs", time: int) -> "KnownInputs":
        """These, after the rows of `earlier` that are still needed from `time` on."""
        first = earlier._places(np.array(time))
        kept = slice(first, max(first, np.searchsorted(earlier.periods, self.periods[0])))
        periods, values = np.r_[earlier.periods[kept], self.periods], np.r_[earlier.values[kept], self.values]
        return KnownInputs(self.schedule, periods, values)

    def at(self, times: I64) -> F32:
        """The inputs at each of `times`."""
        return self.values[self._places(times)]

    def spans(self, times: I64) -> np.ndarray:
        """Whether each of `times` lies between the first row and the last."""
        periods = self.schedule.periods(times)
        return (self.periods[0] <= periods) & (periods <= self.periods[-1])

    def has(self, times: I64) -> np.ndarray:
        """Whether each of `times` has a row of its own."""
        return self.periods[self._places(times)] == self.schedule.periods(times)

    def write(self, rows: Rows, count: int, own: F32) -> None:
        """Put the inputs of each step after its built-in ones, and the rows' `own` beside them."""
        rows.future[:count, :, -own.shape[1] :] = self.at(rows.times[:count])
        rows.known[:count] = own

    def _places(self, times: I64) -> I64:
        return (np.searchsorted(self.periods, self.schedule.periods(times), side="right") - 1).clip(0)
