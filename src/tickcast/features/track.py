"""One series on its way through the stages that need no network: clock, inputs and outcomes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from tickcast.compiled.struct import Struct
from tickcast.data.frames import PRICES, stamps_of
from tickcast.data.options import format_interval
from tickcast.errors import DataError, RejectedBar
from tickcast.features.clock import admit, explain_fault, new_clock
from tickcast.features.columns import KnownInputs
from tickcast.features.featurizer import Featurizer
from tickcast.features.outcomes import Outcomes, Pending, settle
from tickcast.features.rows import Rows

_RUN_VALUES = 1 << 21  # numbers in the largest buffer of a run of rows
_RUN_ROWS = 8192
_ENOUGH_GAPS = 8  # to tell coarser bars from a thin market


def run_length(featurizer: Featurizer, longest: int, levels: int = 0) -> int:
    """How many rows to take at a time, from series of up to `longest` rows."""
    names = featurizer.names
    widest = max(len(names.historical), featurizer.horizon * max(len(names.known), levels, 1))
    return max(1, min(longest, _RUN_ROWS, _RUN_VALUES // widest))


class Track:
    """A series' running state. `first` is its first row, which holds its static columns."""

    def __init__(
        self, featurizer: Featurizer, name: str, first: pl.DataFrame | Mapping[str, Any] | None
    ) -> None:
        self.featurizer, self.name = featurizer, name
        code, source = featurizer.codes.get(name, 0), featurizer.source
        self.schedule = featurizer.schedules[code]
        self.tick = source.tick(code)
        self.clock = new_clock(self.schedule.timetable, featurizer.min_gap, featurizer.market)
        self.updater = source.start(code)
        self.pending = Pending.start(
            featurizer.target, featurizer.horizon, self.tick, self.schedule.timetable
        )
        group = featurizer.columns.static
        own = np.zeros(len(group.names)) if first is None else group.encode(first)[0]
        self.static = np.concatenate([source.static(code), own, [code]], dtype=np.float32)
        self.contract: str | None = None
        self.known: KnownInputs | None = None

    @property
    def states(self) -> dict[str, Struct]:
        """All that changes from bar to bar, but for the contract."""
        return {"clock": self.clock.state, "inputs": self.updater.state, "pending": self.pending.state}

    def expect(self, *frames: pl.DataFrame | None) -> None:
        """Take the known inputs from these frames."""
        group, given = self.featurizer.columns.known, [frame for frame in frames if frame is not None]
        if group.names and given:
            self.known = KnownInputs.gather(group, given)

    def covered(self, rows: Rows, count: int) -> int:
        """How many of the first `count` rows have known inputs for all their steps."""
        if not self.featurizer.columns.known.names:
            return count
        return 0 if self.known is None else int((rows.times[:count, -1] <= self.known.times[-1]).sum())

    def rejection(self, rows: Rows, row: int) -> RejectedBar:
        """The error for the row that the clock just refused."""
        return RejectedBar(f"{self.name}: {explain_fault(self.clock, rows, row)}")

    def add_columns(self, rows: Rows, count: int, observed: Any) -> None:
        """Write the user's inputs after the built-in ones."""
        rows.historical[:count, rows.width - observed.shape[1] :] = observed
        if self.known is not None:
            rows.future[:count, :, -self.known.values.shape[1] :] = self.known.at(rows.times[:count])

    def runs(self, frame: pl.DataFrame, rows: Rows, outcomes: Outcomes) -> Iterator[tuple[int, int]]:
        """Pass `frame` through the buffers. Yields the start and length of each run while they hold it."""
        self._check_size(frame)
        market, observed = self.featurizer.market, self.featurizer.columns.observed
        for start in range(0, len(frame), len(rows.time)):
            part = frame.slice(start, len(rows.time))
            count = len(part)
            rows.time[:count] = stamps_of(part)
            if market:
                self._load_bars(part, rows)
            else:
                rows.close[:count] = part["value"].to_numpy()
            if (passed := admit(self.clock.address, rows.address, count)) < count:
                raise self.rejection(rows, passed)
            self.updater.update(self.updater.struct.address, rows.address, count)
            self.add_columns(rows, count, observed.encode(part))
            settle(self.pending.address, rows.address, count, outcomes.address)
            yield start, count

    def _load_bars(self, part: pl.DataFrame, rows: Rows) -> None:
        count, contracts = len(part), part["contract"]
        for name in PRICES:
            getattr(rows, name)[:count] = part[name].to_numpy()
        rows.volume[:count] = np.nan_to_num(part["volume"].to_numpy(), nan=0, posinf=np.inf)
        rows.rolled[:count] = contracts.ne_missing(contracts.shift()).to_numpy()
        rows.rolled[0] = self.clock.state.count > 0 and contracts[0] != self.contract
        self.contract = contracts[-1]

    def _check_size(self, frame: pl.DataFrame) -> None:
        gaps = np.diff(stamps_of(frame))
        if len(gaps) >= _ENOUGH_GAPS and gaps.min() > 1.5 * self.schedule.interval:
            raise DataError(
                f"{self.name} has bars of {format_interval(int(gaps.min()))}, but the model was fitted on "
                f"bars of {format_interval(self.schedule.interval)}"
            )
