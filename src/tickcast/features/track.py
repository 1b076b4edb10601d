"""One series on its way through the stages that need no network: clock, inputs and outcomes."""

from collections.abc import Iterator

import numpy as np

from tickcast.compiled.struct import F32, I64, Struct
from tickcast.data.options import format_interval
from tickcast.errors import DataError, RejectedBar
from tickcast.features.clock import admit, explain_fault, new_clock
from tickcast.features.featurizer import Featurizer
from tickcast.features.inputs import Inputs, Known, write_inputs
from tickcast.features.outcomes import Outcomes, Pending, settle
from tickcast.features.rows import Rows
from tickcast.features.series import Series

_RUN_VALUES = 1 << 21  # numbers in the largest buffer of a run of rows
_RUN_ROWS = 8192
_ENOUGH_GAPS = 8  # to tell coarser bars from a thin market


def run_length(featurizer: Featurizer, longest: int, levels: int = 0) -> int:
    """How many rows to take at a time, from series of up to `longest` rows."""
    names = featurizer.names
    widest = max(len(names.historical), featurizer.horizon * max(len(names.known), levels, 1))
    return max(1, min(longest, _RUN_ROWS, _RUN_VALUES // widest))


class Track:
    """A series' running state. `own` are its static columns, encoded; by default at their means."""

    def __init__(self, featurizer: Featurizer, name: str, own: F32 | None = None) -> None:
        self.featurizer, self.name = featurizer, name
        code, source = featurizer.codes.get(name, 0), featurizer.source
        self.schedule = featurizer.schedules[code]
        self.tick = source.tick(code)
        self.clock = new_clock(self.schedule.timetable, featurizer.min_gap, featurizer.market)
        self.updater = source.start(code)
        self.pending = Pending.start(
            featurizer.target, featurizer.horizon, self.tick, self.schedule.timetable
        )
        own = np.zeros(len(featurizer.columns.static.names), np.float32) if own is None else own
        self.static = np.concatenate([source.static(code), own, [code]], dtype=np.float32)
        self.contract: str | None = None
        columns, table = featurizer.columns, self.schedule.timetable
        self.inputs = (
            Inputs.of(table, len(columns.observed.names), columns.order) if len(columns.order) else None
        )

    @property
    def states(self) -> dict[str, Struct]:
        """All that changes from bar to bar, but for the contract."""
        return {"clock": self.clock.state, "inputs": self.updater.state, "pending": self.pending.state}

    def expect(self, *parts: Known | None) -> None:
        """Take these known inputs, of which the first for a bar wins. Earlier ones are kept."""
        if self.inputs and self.inputs.known and (given := [part for part in parts if part is not None]):
            self.inputs.expect(given, self.clock.state.time)

    def rejection(self, rows: Rows, row: int) -> RejectedBar:
        """The error for the row that the clock just refused."""
        return RejectedBar(f"{self.name}: {explain_fault(self.clock, rows, row)}")

    def runs(self, series: Series, rows: Rows, outcomes: Outcomes) -> Iterator[tuple[int, int]]:
        """Pass `series` through the buffers. Yields the start and length of each run while they hold it."""
        self._check_size(series.time)
        for start in range(0, len(series), len(rows.time)):
            part, count = slice(start, start + len(rows.time)), min(len(rows.time), len(series) - start)
            rows.time[:count] = series.time[part]
            for name, values in series.values.items():
                getattr(rows, name)[:count] = values[part]
            if self.featurizer.market:
                np.nan_to_num(rows.volume[:count], copy=False, nan=0, posinf=np.inf)
                rows.rolled[:count] = series.rolled[part]
                rows.rolled[0] = self.clock.state.count > 0 and series.contract[start] != self.contract
                self.contract = series.contract[start + count - 1]
            if (passed := admit(self.clock.address, rows.address, count)) < count:
                raise self.rejection(rows, passed)
            if self.inputs:
                write_inputs(
                    self.inputs.address, rows.address, count, series.observed[part], series.known[part]
                )
            self.updater.update(self.updater.struct.address, rows.address, count)
            settle(self.pending.address, rows.address, count, outcomes.address)
            yield start, count

    def _check_size(self, stamps: I64) -> None:
        gaps = np.diff(stamps)
        if len(gaps) >= _ENOUGH_GAPS and gaps.min() > 1.5 * self.schedule.interval:
            raise DataError(
                f"{self.name} has bars of {format_interval(int(gaps.min()))}, but the model was fitted on "
                f"bars of {format_interval(self.schedule.interval)}"
            )


def track_of(featurizer: Featurizer, series: Series, plan: Known | None = None) -> Track:
    """A new track for `series`, which knows the inputs of `plan`, and at other times the series' own."""
    track = Track(featurizer, series.name, series.static)
    track.expect(plan, (series.time, series.known))
    return track
