"""Forecasts bar by bar, through the same compiled stages as a batch."""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from tickcast.compiled.struct import F64, I64
from tickcast.data.frames import future_of
from tickcast.data.options import format_time
from tickcast.errors import DataError, InputError, RejectedBar
from tickcast.features.clock import admit, count_missed, put_bar
from tickcast.features.outcomes import settle
from tickcast.features.state import restore_state, state_of
from tickcast.features.track import Track
from tickcast.files import Tensors
from tickcast.serving import snapshot
from tickcast.serving.finish import finish
from tickcast.serving.lane import Lane
from tickcast.serving.pipeline import Pipeline


class _BoundLane:
    """A lane with its calls looked up ahead: at these speeds, Python's attribute access shows."""

    __slots__ = (
        "clock",
        "finisher",
        "inputs",
        "lane",
        "pending",
        "step",
        "times",
        "track",
        "update",
        "warming",
    )

    def __init__(self, lane: Lane, stream: "BarStream") -> None:
        track, rows = lane.track, stream._buffers.rows
        self.lane, self.track, self.times = lane, track, lane.times
        self.clock, self.pending = track.clock.address, track.pending.address
        self.update, self.inputs = track.updater.update.native, track.updater.struct.address
        self.step = lane.network.bind(rows.historical[0], rows.future[0], stream._buffers.raw[0])
        self.finisher = lane.finisher.address
        self.warming = max(lane.lookback - 1 - track.clock.state.count, 0)


class BarStream:
    """The running state of any number of series. Use each stream from one thread at a time."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.levels = pipeline.network.config.levels
        self._buffers = buffers = pipeline.buffers(1)
        self._bound: dict[str, _BoundLane] = {}
        self._future = future_of(None)
        self._times, self._quantiles = buffers.rows.times[0], buffers.quantiles[0]
        self._addresses = buffers.rows.address, buffers.outcomes.address, buffers.address
        self._stages = put_bar.native, admit.native, settle.native, finish.native
        columns = pipeline.featurizer.columns
        self._has_columns = bool(columns.observed.names or columns.known.names)
        self._market = pipeline.featurizer.market

    def push(
        self,
        series: str,
        time_ns: int,
        open: float,
        high: float,
        low: float,
        close: float,
        volume: float,
        contract: str | None = None,
        *,
        out: F64 | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> F64 | None:
        """Take a finished front-month bar, and return quantiles [step, level], or None during warm-up.

        `inputs` holds the model's extra columns. A bar that raises `RejectedBar` changes nothing.
        """
        bound = self._bound.get(series) or self._open(series, inputs)
        if contract is None and bound.track.contract is not None:
            raise RejectedBar(f"{series}: the bars so far had contracts, so this one needs contract= too")
        if out is not None:
            self._check_out(out)
        rows, outcomes, buffers = self._addresses
        put, admit_bar, settle_bar, finish_bar = self._stages
        rolled = contract != bound.track.contract and self._rolls(bound, contract)
        try:
            put(rows, time_ns, open, high, low, close, volume, rolled)
        except (TypeError, ValueError, OverflowError) as error:
            raise RejectedBar(f"{series}: a bar takes nanoseconds and five numbers ({error})") from None
        if self._has_columns:
            self._admit_with_columns(bound.track, inputs)
        elif not admit_bar(bound.clock, rows, 1):
            raise bound.track.rejection(self._buffers.rows, 0)

        self._bound[series] = bound
        bound.track.contract = contract
        bound.times[:] = self._times
        bound.update(bound.inputs, rows, 1)
        settle_bar(bound.pending, rows, 1, outcomes)
        bound.step()
        if bound.warming:
            bound.warming -= 1
            finish_bar(bound.finisher, buffers, 1, 1)
            return None
        finish_bar(bound.finisher, buffers, 1, 0)
        if out is None:
            return self._quantiles.copy()
        out[...] = self._quantiles
        return out

    def push_value(
        self, series: str, time_ns: int, value: float | None, inputs: Mapping[str, Any] | None = None
    ) -> F64 | None:
        """`push` for a panel model. A missing value is None or NaN."""
        if self._market:
            raise RejectedBar("this model was fitted on market bars: use push")
        return self.push(series, time_ns, 0, 0, 0, np.nan if value is None else value, 0, inputs=inputs)

    def warm(self, frame: pl.DataFrame, unnamed: Iterable[str] = ()) -> None:
        """Feed a loaded frame in bulk, with the same effect as pushing each of its bars."""
        frames = self.pipeline.split(self.pipeline.named(frame, unnamed))
        buffers = self.pipeline.buffers(max(map(len, frames.values()), default=1))
        for name, bars in frames.items():
            lane = self._lane(name) if name in self._bound else self._start(name, bars.head(1))
            lane.track.expect(bars, self._future(name))
            deque(lane.runs(bars, buffers, len(bars)), maxlen=0)
            self._check_covered(lane.track, lane.times)
            self._bound[name] = _BoundLane(lane, self)

    def expect(self, future: pl.DataFrame | None) -> None:
        """Use this loaded table of known inputs from now on. It must reach each origin's last step."""
        self._future = future_of(future)
        for name, bound in self._bound.items():
            bound.track.expect(self._future(name))

    def times(self, series: str) -> I64:
        """The stamp of each step of the series' last forecast, in nanoseconds."""
        return self._lane(series).times.copy()

    def last_time(self, series: str) -> int | None:
        """The stamp of the series' last bar, or None if it has had none."""
        return self._lane(series).track.clock.state.time if series in self._bound else None

    def known_at(self, series: str) -> int:
        """When the series' last bar ended."""
        track = self._lane(series).track
        return int(track.schedule.ends(np.array(track.clock.state.time)))

    def contract(self, series: str) -> str | None:
        """The contract of the series' last bar."""
        return self._lane(series).track.contract

    def missed(self, series: str) -> int:
        """How many scheduled bars did not come just before the series' last one."""
        return count_missed(self._lane(series).track.clock.address)

    def state(self) -> Tensors:
        """A copy of every series' state."""
        return snapshot.pack([self._lane(name) for name in self._bound])

    def restore(self, state: Tensors) -> None:
        """Replace every series' state with what `state()` gave, which is checked first."""
        restored = snapshot.unpack(self.pipeline, state)
        self._bound = {lane.track.name: _BoundLane(lane, self) for lane in restored}
        for lane in restored:
            lane.track.expect(self._future(lane.track.name))

    def _lane(self, series: str) -> Lane:
        if series not in self._bound:
            raise DataError(f"the stream has had no bar of {series}")
        return self._bound[series].lane

    def _start(self, series: str, first: pl.DataFrame | Mapping[str, Any]) -> Lane:
        return Lane(self.pipeline, Track(self.pipeline.featurizer, series, first))

    def _open(self, series: str, inputs: Mapping[str, Any] | None) -> _BoundLane:
        """A new series' lane, which the stream keeps only once a bar of it is admitted."""
        try:
            if not isinstance(series, str):
                raise DataError(f"a series is named by a string, not by {series!r}")
            self.pipeline.check_series([series])
            lane = self._start(series, inputs or {})
        except DataError as error:
            raise RejectedBar(str(error)) from None
        lane.track.expect(self._future(series))
        return _BoundLane(lane, self)

    def _rolls(self, bound: _BoundLane, contract: object) -> bool:
        if not isinstance(contract, str):
            raise RejectedBar(f"{bound.track.name}: a contract is a string, not {contract!r}")
        return bool(bound.track.clock.state.count)

    def _check_out(self, out: Any) -> None:
        shape = self._quantiles.shape
        if not (
            isinstance(out, np.ndarray)
            and out.dtype == np.float64
            and out.shape == shape
            and out.flags.writeable
        ):
            raise InputError(f"out must be a writable float64 array of shape {shape}")

    def _check_covered(self, track: Track, steps: I64) -> None:
        known = track.known
        if self.pipeline.featurizer.columns.known.names and (
            known is None or steps[0] < known.times[0] or steps[-1] > known.times[-1]
        ):
            raise RejectedBar(
                f"{track.name} needs known inputs from {format_time(steps[0])} through "
                f"{format_time(steps[-1])}: give them with --future (future=)"
            )

    def _admit_with_columns(self, track: Track, inputs: Mapping[str, Any] | None) -> None:
        rows, before = self._buffers.rows, state_of(track.clock.state)
        try:
            observed = track.featurizer.columns.observed.encode(inputs or {})
            if not admit(track.clock.address, rows.address, 1):
                raise track.rejection(rows, 0)
            self._check_covered(track, self._times)
        except DataError as error:
            restore_state(track.clock.state, before)
            raise RejectedBar(str(error)) from None
        track.add_columns(rows, 1, observed)
