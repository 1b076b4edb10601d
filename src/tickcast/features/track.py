"""One series on its way through the stages that need no network: clock, inputs and outcomes."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from tickcast.compiled.struct import F32, I64, Struct
from tickcast.data.frames import PRICES, stamps_of
from tickcast.data.options import MAX_TIME, format_interval
from tickcast.errors import DataError, RejectedBar
from tickcast.features.clock import admit, explain_fault, new_clock
from tickcast.features.featurizer import Featurizer
from tickcast.features.known import KnownInputs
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
        self.known: KnownInputs | None = None

    @property
    def states(self) -> dict[str, Struct]:
        """All that changes from bar to bar, but for the contract."""
        return {"clock": self.clock.state, "inputs": self.updater.state, "pending": self.pending.state}

    def expect(self, *frames: pl.DataFrame | None) -> None:
        """Take the known inputs from these frames, of which the first wins. Earlier rows are kept."""
        group, given = self.featurizer.columns.known, [frame for frame in frames if frame is not None]
        if group.names and given:
            known = KnownInputs.gather(group, self.schedule, given)
            self.known = known.since(self.known, self.clock.state.time) if self.known else known

    def lacks(self, times: I64, end: int = MAX_TIME) -> np.ndarray:
        """Which of `times` have no known inputs. A panel's steps after `end` each need a row of their own."""
        if not self.featurizer.columns.known.names or self.known is None:
            return np.full(times.shape, bool(self.featurizer.columns.known.names))
        exact = (times > end) & (not self.featurizer.market)
        return ~np.where(exact, self.known.has(times), self.known.spans(times))

    def rejection(self, rows: Rows, row: int) -> RejectedBar:
        """The error for the row that the clock just refused."""
        return RejectedBar(f"{self.name}: {explain_fault(self.clock, rows, row)}")

    def add_columns(self, rows: Rows, count: int, observed: F32, known: F32) -> None:
        """Write the user's inputs after the built-in ones. Both arrays are those of the rows' own times."""
        order = self.featurizer.columns.order
        rows.historical[:count, rows.width - len(order) :] = np.concatenate([observed, known], 1)[:, order]
        if self.known is not None:
            self.known.write(rows, count, known)

    def runs(self, frame: pl.DataFrame, rows: Rows, outcomes: Outcomes) -> Iterator[tuple[int, int]]:
        """Pass `frame` through the buffers. Yields the start and length of each run while they hold it."""
        self._check_size(frame)
        market, columns = self.featurizer.market, self.featurizer.columns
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
            self.add_columns(rows, count, columns.observed.encode(part), columns.known.encode(part))
            self.updater.update(self.updater.struct.address, rows.address, count)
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


def tracks(
    featurizer: Featurizer, frames: Mapping[str, pl.DataFrame]
) -> Iterator[tuple[Track, pl.DataFrame]]:
    """A new track beside each series' rows. The first row holds its static columns."""
    group = featurizer.columns.static
    statics = (
        group.encode(pl.concat(rows.head(1) for rows in frames.values())) if group.names and frames else None
    )
    for i, (name, rows) in enumerate(frames.items()):
        yield Track(featurizer, name, None if statics is None else statics[i]), rows
