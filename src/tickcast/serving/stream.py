"""Forecasts bar by bar, through the same compiled stages as a batch."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import numpy as np
import polars as pl

from tickcast.compiled.struct import F32, F64, I64
from tickcast.data.options import format_time
from tickcast.data.symbols import identify, root
from tickcast.errors import DataError, InputError, RejectedBar, TickcastWarning
from tickcast.features.clock import LATE, admit, count_missed, put_bar
from tickcast.features.inputs import LISTED, OUTSIDE, Inputs, write_inputs
from tickcast.features.outcomes import settle
from tickcast.features.series import each_series, plan_of
from tickcast.features.track import Track
from tickcast.files import Tensors, prefixed, under
from tickcast.serving import snapshot
from tickcast.serving.finish import finish
from tickcast.serving.lane import Lane
from tickcast.serving.leaps import Leap, Leaps
from tickcast.serving.pipeline import Pipeline

_LEAPS = "leaps"


class _BoundLane:
    """A lane with its calls looked up ahead: at these speeds, Python's attribute access shows."""

    __slots__ = (
        "clock",
        "due",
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

    def __init__(self, lane: Lane, stream: BarStream) -> None:
        track, rows = lane.track, stream._buffers.rows
        self.lane, self.track, self.times = lane, track, lane.times
        self.clock, self.pending = track.clock.address, track.pending.address
        self.update, self.inputs = track.updater.update.native, track.updater.struct.address
        self.step = lane.network.bind(rows.historical[0], rows.future[0], stream._buffers.raw[0])
        self.finisher = lane.finisher.address
        self.due = track.clock.state.time + stream._interval  # a later stamp follows a gap
        self.warming = max(lane.lookback - 1 - track.clock.state.count, 0)


class BarStream:
    """The running state of any number of series. Use each stream from one thread at a time."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.levels = pipeline.network.config.levels
        self._buffers = buffers = pipeline.buffers(1)
        self._bound: dict[str, _BoundLane] = {}
        self._columns = pipeline.featurizer.columns
        self._plan = plan_of(None, self._columns.known)
        self._interval, self._leaps = pipeline.interval, Leaps(pipeline)
        self._times, self._quantiles = buffers.rows.times[0], buffers.quantiles[0]
        self._addresses = buffers.rows.address, buffers.outcomes.address, buffers.address
        self._stages = put_bar.native, admit.native, settle.native, finish.native
        self._has_columns = bool(len(self._columns.order))
        self._known_names = {column.name for column in self._columns.known.columns}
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
        if out is not None:
            self._check_out(out)
        try:
            gap = time_ns > bound.due
        except TypeError:
            raise RejectedBar(f"{series}: a bar's time is in nanoseconds, not {time_ns!r}") from None
        if gap:
            bound = self._before_gap(bound, time_ns)
        rows, outcomes, buffers = self._addresses
        put, admit_bar, settle_bar, finish_bar = self._stages
        rolled = contract != bound.track.contract and _rolls(bound.track, contract)
        try:
            put(rows, time_ns, open, high, low, close, volume, rolled)
        except (TypeError, ValueError, OverflowError) as error:
            raise RejectedBar(f"{series}: a bar takes nanoseconds and five numbers ({error})") from None
        if not (
            self._admit_with_columns(bound, inputs or {})
            if self._has_columns
            else admit_bar(bound.clock, rows, 1)
        ):
            values = {"open": open, "high": high, "low": low, "close": close, "volume": volume}
            bar = {"time_ns": time_ns, **values, "contract": contract, "inputs": inputs and dict(inputs)}
            return self._refuse(bound, bar, out)
        self._bound[series] = bound
        bound.track.contract, bound.due = contract, time_ns + self._interval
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

    def warm(self, frame: pl.DataFrame) -> None:
        """Feed a loaded frame in bulk, with the same effect as pushing each of its bars."""
        frame, lengths = self.pipeline.without_blanks(frame, self.pipeline.check(frame))
        buffers = self.pipeline.buffers(max(lengths.values(), default=1))
        for series in each_series(frame, self._columns):
            if not (length := lengths[name := series.name]):
                continue
            lane = self._lane(name) if name in self._bound else self._start(name, series.static)
            lane.track.expect(self._plan(name), (series.time, series.known))
            *_, (_, _, count) = lane.runs(series.head(length), buffers, length)
            # Calibration learns from the last forecasts, so they need their known inputs too.
            if buffers.rows.standing[count - 1].max() == OUTSIDE:
                raise _needs_known(name, lane.times[0], lane.times[-1])
            self._bind(lane)

    def expect(self, future: pl.DataFrame | None) -> None:
        """Use this loaded table of known inputs from now on. It must reach each origin's last step."""
        self._plan = plan_of(future, self._columns.known)
        for name, bound in self._bound.items():
            bound.track.expect(self._plan(name))

    def times(self, series: str) -> I64:
        """The stamp of each step of the series' last forecast, in nanoseconds."""
        return self._lane(series).times.copy()

    def last_time(self, series: str) -> int | None:
        """The stamp of the series' last bar, or None if it has had none."""
        return self._lane(series).track.clock.state.time if series in self._bound else None

    def known_at(self, series: str) -> int:
        """When the series' last bar ended."""
        track = self._lane(series).track
        return int(track.schedule.ends(track.clock.state.time))

    def contract(self, series: str) -> str | None:
        """The contract of the series' last bar."""
        return self._lane(series).track.contract

    def missed(self, series: str) -> int:
        """How many scheduled bars did not come just before the series' last one."""
        clock = self._lane(series).track.clock
        return count_missed.native(clock.address, clock.state.previous, clock.state.time)

    def state(self) -> Tensors:
        """A copy of every series' state."""
        lanes = [bound.lane for bound in self._bound.values()]
        return snapshot.pack(lanes) | prefixed(_LEAPS, self._leaps.state(lanes))

    def restore(self, state: Tensors) -> None:
        """Replace every series' state with what `state()` gave, which is checked first."""
        own = {name: array for name, array in state.items() if not name.startswith(f"{_LEAPS}/")}
        restored = snapshot.unpack(self.pipeline, own)
        self._leaps.restore(under(_LEAPS, state))
        self._bound = {lane.track.name: _BoundLane(lane, self) for lane in restored}
        for lane in restored:
            lane.track.expect(self._plan(lane.track.name))

    def _lane(self, series: str) -> Lane:
        if series not in self._bound:
            raise DataError(f"the stream has had no bar of {series}")
        return self._bound[series].lane

    def _open(self, series: str, inputs: Mapping[str, Any] | None) -> _BoundLane:
        """A new series' lane, which the stream keeps only once a bar of it is admitted."""
        try:
            if not isinstance(series, str):
                raise DataError(f"a series is named by a string, not by {series!r}")
            self.pipeline.check_series([series])
            lane = self._start(series, self._columns.static.encode(inputs or {})[0])
        except DataError as error:
            raise RejectedBar(str(error)) from None
        lane.track.expect(self._plan(series))
        return _BoundLane(lane, self)

    def _start(self, series: str, static: F32) -> Lane:
        return Lane(self.pipeline, Track(self.pipeline.featurizer, series, static))

    def _bind(self, lane: Lane) -> None:
        self._bound[lane.track.name] = _BoundLane(lane, self)

    def _fill_gap(self, time: int) -> None:
        """A chance to supply the bars that are missing before `time`. A plain stream has none."""

    def _before_gap(self, bound: _BoundLane, time: int) -> _BoundLane:
        self._fill_gap(time)
        bound = self._bound.get(bound.track.name, bound)
        self._leaps.watch(bound.lane, time)
        return bound

    def _refuse(self, bound: _BoundLane, bar: dict[str, Any], out: F64 | None) -> F64 | None:
        """Raise for a bar that the clock did not admit, unless it shows that an earlier one was wrong."""
        track, rejection = bound.track, bound.track.rejection(self._buffers.rows, 0)
        if not (disproved := track.clock.fault == LATE and self._leaps.disprove(bound.lane, bar)):
            raise rejection
        leap, first = disproved
        self._undo(leap)
        with suppress(RejectedBar):
            self.push(track.name, **first)
        return self.push(track.name, **bar, out=out)

    def _undo(self, leap: Leap) -> None:
        """Put a series back as it was before the leap."""
        track = leap.before.track
        text = f"earlier bars followed the one at {format_time(leap.time)}, so it had a wrong stamp"
        warnings.warn(
            f"{track.name}: {text}; the forecasts from it on are void", TickcastWarning, stacklevel=4
        )
        track.inputs = self._lane(track.name).track.inputs
        self._leaps.forget(leap)
        self._bind(leap.before)

    def _check_out(self, out: Any) -> None:
        shape = self._quantiles.shape
        if not (
            isinstance(out, np.ndarray)
            and out.dtype == np.float64
            and out.shape == shape
            and out.flags.writeable
        ):
            raise InputError(f"out must be a writable float64 array of shape {shape}")

    def _admit_with_columns(self, bound: _BoundLane, inputs: Mapping[str, Any]) -> bool:
        """A bar's own known inputs are those given with it, or else the table's."""
        track, rows = bound.track, self._addresses[0]
        try:
            observed = self._columns.observed.encode(inputs)
            own = self._columns.known.encode(inputs) if self._known_names.issubset(inputs) else None
        except DataError as error:
            raise RejectedBar(str(error)) from None
        before = track.clock.state.scalars()
        if not admit.native(bound.clock, rows, 1):
            return False
        table = cast(Inputs, track.inputs)
        if standing := write_inputs.native(table.address, rows, 1, observed, own):
            if standing == OUTSIDE:
                track.clock.state.reset(before)
                raise _needs_known(
                    track.name, self._buffers.rows.time[0] if own is None else self._times[0], self._times[-1]
                )
            if table.nearest != LISTED and self.pipeline.needs_known:
                text = (
                    "the table of known inputs has no row for any step of a forecast: earlier rows stand in"
                )
                warnings.warn(text, TickcastWarning, stacklevel=3)
        return True


def _rolls(track: Track, contract: object) -> bool:
    """Whether a bar of another contract than the last is a roll. Raises if it cannot be the front month."""
    if not isinstance(contract, str):
        need = "the bars so far had contracts, so this one needs its contract too"
        raise RejectedBar(
            f"{track.name}: {need if contract is None else f'a contract is text, not {contract!r}'}"
        )
    named, own = identify(contract), root(track.name)
    if named is None or (own and named.contract and named.series != own):
        raise RejectedBar(f"{track.name}: {contract} is {'of another product' if named else 'a spread'}")
    return bool(track.clock.state.count)


def _needs_known(series: str, first: int, last: int) -> RejectedBar:
    span = f"from {format_time(first)} through {format_time(last)}"
    return RejectedBar(f"{series} needs known inputs {span}: give them with --future (future=)")
