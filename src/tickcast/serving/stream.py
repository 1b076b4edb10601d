"""Forecasts row by row, through the same compiled step as a batch."""

import logging
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from math import nan
from typing import Any

import numpy as np
import polars as pl

from tickcast.compiled.jit import call_at, entry
from tickcast.compiled.struct import F64, I64, Code, Struct, given, shifted
from tickcast.data.options import MAX_TIME, format_time
from tickcast.data.symbols import identify, root
from tickcast.data.ticks.events import Events
from tickcast.errors import DataError, InputError, RejectedBar, TickcastWarning
from tickcast.features.covariates import LISTED, OUTSIDE
from tickcast.features.rows import NOT_READY, OK, UNCOVERED
from tickcast.features.series import SeriesRows, future_covariates
from tickcast.files import Tensors
from tickcast.serving import snapshot
from tickcast.serving.batch import Forecasts, feed, forecasts_of
from tickcast.serving.faults import Rejections, explain_fault
from tickcast.serving.pipeline import Pipeline
from tickcast.serving.run import FORECAST, Run
from tickcast.serving.series import SeriesState
from tickcast.serving.step import Series, step
from tickcast.serving.stopwatch import Stopwatch, start_timing, stop_timing
from tickcast.serving.ticks import RUN_EVENTS, forecast_events, rows_of, wanted_origins

log = logging.getLogger("tickcast.live")
# Added to a push's status if its row refuted the one before, and if a monitor raised or lifted an alarm.
REFUTED, ALERTED = 4, 8
_LAST_ROWS = 4  # of a history are forecast, since the very last may be rejected
_step_at = call_at(step)


class Pusher(Struct):
    """What a push needs besides its series."""

    step: Code
    run: Run  # of one row
    fields: int
    stopwatch: Stopwatch  # or None


@entry
def push_row(
    pusher: Pusher, series: Series, time: int, contract: int,
    a: float, b: float, c: float, d: float, e: float, f: float, g: float, out: F64,
) -> int:  # fmt: skip
    """Step a series on the first few of `a` to `g`, and return the row's status. `out` may be None."""
    run, units, refuted = pusher.run, series.model.units, series.guard.state.refuted
    run.time[0], run.contract[0], run.wanted[0] = time, contract, given(out)
    for k, value in enumerate((a, b, c, d, e, f, g)):
        if k < pusher.fields:
            run.values[k] = value
    began = start_timing(pusher.stopwatch) if given(out) else 0
    _step_at(pusher.step, (series, run, 1))
    stop_timing(pusher.stopwatch, began)
    status, size = run.status[0], units.count * units.horizon * units.levels
    if given(out) and status >= 0 and status != NOT_READY:
        quantiles = shifted(run.quantiles, (run.count - 1) * size)
        for k in range(size):
            out[k] = quantiles[k]
    if status < 0:
        return status
    news = given(series.monitor) and series.monitor.news > 0
    return status + REFUTED * (series.guard.state.refuted > refuted) + ALERTED * news


@entry
def forecast_now(pusher: Pusher, series: Series) -> int:
    """Forecast a series of ticks from its state as it is, as the run's first origin. Returns its status."""
    began = start_timing(pusher.stopwatch)
    _step_at(pusher.step, (series, pusher.run, 0))
    stop_timing(pusher.stopwatch, began)
    return pusher.run.status[0]


class SeriesSet:
    """The running state of any number of series. Use it from one thread at a time."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.states = pipeline, dict[str, SeriesState]()
        featurizer, self._run = pipeline.featurizer, pipeline.factory.run(1)
        self._run.needs_known = 1
        self.future: pl.DataFrame | None = None
        self._pusher = Pusher.blank(step=step, run=self._run, fields=len(featurizer.kind.layout.fields))
        self._push, self._address = push_row.native, self._pusher.address
        self._columns, self._future = featurizer.columns, future_covariates(None, featurizer.columns.known)
        self._has_columns, self._kind = bool(len(self._columns.order)), featurizer.kind.name
        self._shape = self._run.quantiles.shape[2 if len(featurizer.targets) == 1 else 1 :]
        # The series that a push can take with no more ado: each one's address, contract and its number.
        self._bars: dict[str, tuple[int, str | None, int]] = {}
        self._ticks: dict[str, tuple[int, str | None, int]] = {}
        self._bulk: Run | None = None

    def push(
        self,
        series: str,
        time_ns: int,
        open: float,
        high: float,
        low: float,
        close: float,
        volume: float | None,
        contract: str | None = None,
        *,
        out: F64 | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> F64 | None:
        """Take a finished front-month bar, and return quantiles [step, level], or None during warm-up.

        `inputs` holds the model's extra columns. A bar that raises `RejectedBar` changes nothing.
        """
        result = np.empty(self._shape) if out is None else self._checked(out)
        bound, status = self._bars.get(series), None
        if bound and bound[1] == contract:
            try:  # noqa: SIM105  # `suppress` would cost more than the rest of this method
                status = self._push(
                    self._address,
                    bound[0],
                    time_ns,
                    bound[2],
                    open,
                    high,
                    low,
                    close,
                    volume,
                    0.0,
                    0.0,
                    result,
                )
            except TypeError, ValueError, OverflowError:
                pass
            if status == OK:
                return result
        values = open, high, low, close, nan if volume is None else volume
        return self._push_with_care("bars", series, time_ns, contract, values, inputs, result, status)

    def push_tick(
        self,
        series: str,
        time_ns: int,
        bid: float,
        ask: float,
        bid_size: float,
        ask_size: float,
        price: float = nan,
        size: float = 0.0,
        side: int = 0,
        contract: str | None = None,
        *,
        out: F64 | None = None,
    ) -> F64 | None:
        """Take an event with the quote in force, and return quantiles [step, level] of the mid.

        `price` and `size` are a trade's, and `side` is 1 if its aggressor bought, -1 if it sold, or else 0.
        Returns None during warm-up, and while this stamp has had no ask above the bid.
        """
        result = np.empty(self._shape) if out is None else self._checked(out)
        bound, status = self._ticks.get(series), None
        if bound and bound[1] == contract:
            try:  # noqa: SIM105
                status = self._push(
                    self._address,
                    bound[0],
                    time_ns,
                    bound[2],
                    bid,
                    ask,
                    bid_size,
                    ask_size,
                    price,
                    size,
                    side,
                    result,
                )
            except TypeError, ValueError, OverflowError:
                pass
            if status == OK:
                return result
            if status == NOT_READY:
                return None
        values = bid, ask, bid_size, ask_size, price, size, side
        return self._push_with_care("ticks", series, time_ns, contract, values, None, result, status)

    def absorb_tick(
        self,
        series: str,
        time_ns: int,
        bid: float,
        ask: float,
        bid_size: float,
        ask_size: float,
        price: float = nan,
        size: float = 0.0,
        side: int = 0,
        contract: str | None = None,
    ) -> None:
        """`push_tick` without a forecast, for bursts. Later forecasts are the same either way."""
        bound, status = self._ticks.get(series), None
        if bound and bound[1] == contract:
            try:  # noqa: SIM105
                status = self._push(
                    self._address,
                    bound[0],
                    time_ns,
                    bound[2],
                    bid,
                    ask,
                    bid_size,
                    ask_size,
                    price,
                    size,
                    side,
                    None,
                )
            except TypeError, ValueError, OverflowError:
                pass
            if status in (OK, NOT_READY):
                return
        values = bid, ask, bid_size, ask_size, price, size, side
        self._push_with_care("ticks", series, time_ns, contract, values, None, None, status)

    def forecast(self, series: str) -> F64 | None:
        """What `push_tick` returns, or would have, for the series' last event."""
        return self._run.quantiles[0, 0].copy() if self._forecast_now(series) else None

    def probabilities(self, series: str) -> F64 | None:
        """The rest of that forecast: [step, 3] holds the mean of the mid, `p_down` and `p_up`."""
        return self._run.extras[0].copy() if self._forecast_now(series) else None

    def take_events(
        self,
        events: Events,
        every: int | None = None,
        since: int | None = None,
        rejections: Rejections | None = None,
    ) -> list[Forecasts]:
        """Take a chunk of events in bulk, and forecast from its origins, as `predict` does.

        `every` and `since` are nanoseconds, and thin the origins. A chunk should end with a whole stamp.
        Bad events go to `rejections`, or else give a warning.
        """
        self._check_kind("ticks")
        state = self.states.get(events.series) or self._open(events.series, {})
        _contract_code(state, events.contract)
        own = rejections or Rejections(state.featurizer)
        origins = wanted_origins(state, events, every, -MAX_TIME if since is None else since)
        try:
            return list(forecast_events(state, events, self._bulk_run(), origins, own))
        finally:
            self._keep(state)
            self._tell(state)
            if own is not rejections:
                own.warn()

    def warm_events(self, events: Events, rejections: Rejections) -> None:
        """Take a chunk of a history."""
        state = self.states.get(events.series) or self._open(events.series, {})
        for _ in self._warm(state, rows_of(events), self._bulk_run(), False, rejections):
            pass

    def opens_span(self, series: str, time_ns: int, every: int | None) -> bool:
        """Whether `every` would keep a stamp that comes next."""
        return (
            not every
            or series not in self.states
            or time_ns // every != self[series].struct.inputs.state.mid_time // every
        )

    def push_value(
        self, series: str, time_ns: int, value: float | None, inputs: Mapping[str, Any] | None = None
    ) -> F64 | None:
        """`push` for a panel model. A missing value is None or NaN."""
        values, out = (nan if value is None else value,), np.empty(self._shape)
        return self._push_with_care("panel", series, time_ns, None, values, inputs, out)

    def push_values(
        self,
        series: str,
        time_ns: int,
        values: tuple[Any, ...],
        contract: str | None,
        inputs: Mapping[str, Any] | None,
    ) -> F64 | None:
        """A push for any kind of model, with the kind's fields in `values`."""
        return self._push_with_care(
            self._kind, series, time_ns, contract, values, inputs, np.empty(self._shape)
        )

    def warm(self, frame: pl.DataFrame) -> None:
        """Feed a loaded frame in bulk, with the same effect as pushing each of its rows."""
        for _ in self.take_frame(frame):
            pass

    def take_frame(self, frame: pl.DataFrame, watched: Collection[str] = ()) -> Iterator[Forecasts]:
        """`warm`, yielding the forecasts of the `watched` series."""
        pipeline, rejections = self.pipeline, Rejections(self.pipeline.featurizer)
        frame, lengths = pipeline.without_blanks(frame, pipeline.check(frame))
        yield from self.take_rows(pipeline.featurizer.split(frame), lengths, watched, rejections)
        rejections.warn()

    def take_rows(
        self,
        series: Iterable[SeriesRows],
        lengths: Mapping[str, int],
        watched: Collection[str] = (),
        rejections: Rejections | None = None,
    ) -> Iterator[Forecasts]:
        """Warm up on the first `lengths` of these rows. The rest only give their known inputs."""
        factory = self.pipeline.factory
        run = factory.run(max(lengths.values(), default=1))
        for rows in series:
            if length := lengths[name := rows.name]:
                state = self.states.get(name) or self._adopt(SeriesState(factory, name, rows.static))
                state.expect(self._future(name), rows.known_inputs)
                yield from self._warm(state, rows[:length], run, name in watched, rejections)

    def expect(self, future: pl.DataFrame | None) -> None:
        """Use this loaded table of known inputs from now on. It must reach each origin's last step."""
        self._future, self.future = future_covariates(future, self._columns.known), future
        for name, state in self.states.items():
            state.expect(self._future(name))

    def times(self, series: str) -> I64:
        """The stamp of each step of the series' last forecast, in nanoseconds."""
        return self[series].times(self._run.row)

    def last_time(self, series: str) -> int | None:
        """The stamp of the series' last row, or None if it has had none."""
        return self.states[series].clock.time if series in self.states else None

    def known_at(self, series: str) -> int:
        """When the series' last row was complete."""
        return int(self[series].known_at(self[series].clock.time))

    def contract(self, series: str) -> str | None:
        """The contract of the series' last row."""
        return self[series].contract

    def missed(self, series: str) -> int:
        """How many scheduled bars did not come just before the series' last one."""
        interval = self.pipeline.interval
        return interval and self[series].clock.skipped // interval

    def suspect(self, series: str) -> bool:
        """Whether the guard doubts the series' last row, and so the forecast from it."""
        return bool(self[series].guard.state.suspect)

    def state(self) -> Tensors:
        """A copy of every series' state."""
        return snapshot.pack(list(self.states.values()))

    def restore(self, state: Tensors) -> None:
        """Replace every series' state with what `state()` gave, which is checked first."""
        restored = snapshot.unpack(self.pipeline.factory, state)
        self.states.clear()
        self._bars.clear()
        self._ticks.clear()
        for own in restored:
            self._keep(self._adopt(own))

    def __getitem__(self, series: str) -> SeriesState:
        if series not in self.states:
            raise DataError(f"the stream has had no row of {series}")
        return self.states[series]

    def _keep(self, state: SeriesState) -> None:
        if state.clock.count:
            self.states[state.name] = state
            if self._kind != "panel" and not self._has_columns:
                quick = self._bars if self._kind == "bars" else self._ticks
                quick[state.name] = state.address, state.contract, state.clock.contract

    def _check_kind(self, kind: str) -> None:
        if kind != self._kind:
            raise RejectedBar(
                f"this model was fitted on {self.pipeline.featurizer.kind.noun}: use {_CALLS[self._kind]}"
            )

    def _forecast_now(self, series: str) -> bool:
        self._check_kind("ticks")
        return forecast_now.native(self._address, self[series].address) != NOT_READY

    def _checked(self, out: Any) -> F64:
        if not (
            isinstance(out, np.ndarray)
            and out.dtype == np.float64
            and out.shape == self._shape
            and out.flags.carray
        ):
            raise InputError(f"out must be a writable, contiguous float64 array of shape {self._shape}")
        return out

    def _push_with_care(
        self,
        kind: str,
        series: str,
        time: int,
        contract: str | None,
        values: tuple[Any, ...],
        inputs: Mapping[str, Any] | None,
        out: F64 | None,
        status: int | None = None,
    ) -> F64 | None:
        """A push with every check and message. If it has been made already, `status` is what came of it."""
        self._check_kind(kind)
        inputs = {} if inputs is None else inputs
        try:
            state = self.states.get(series) or self._open(series, inputs)
            contracts = len(state.contracts)
            if status is None:
                if self._has_columns:
                    self._write_columns(inputs)
                code, padded = _contract_code(state, contract), (*values, *[0.0] * (7 - len(values)))
                status = self._push(self._address, state.address, time, code, *padded, out)
        except DataError as error:
            raise RejectedBar(str(error)) from None
        except (TypeError, ValueError, OverflowError) as error:
            count = ("one number", "five numbers", "seven numbers")[len(values) // 3]
            raise RejectedBar(f"{series}: a row takes a time in nanoseconds and {count} ({error})") from None
        if status < 0:
            del state.contracts[contracts:]
        self._keep(state)
        row = self._run.row
        if status == UNCOVERED:
            raise _needs_known(series, row.times[0] if self._has_known(inputs) else time, row.times[-1])
        if status < 0:
            cause = explain_fault(self.pipeline.featurizer, status, time, state.clock.time, values)
            raise RejectedBar(f"{series}: {cause}")
        if status & ALERTED:
            self._tell(state)
        if status & REFUTED:
            text = f"the row at {format_time(time)} refutes the one before: its forecast is void"
            log.warning("%s: %s", series, text)
        if self._has_columns and row.coverage.min() != LISTED and self.pipeline.needs_known:
            text = "the table of known inputs has no row for any step of a forecast: earlier rows stand in"
            warnings.warn(text, TickcastWarning, stacklevel=3)
        return None if status % REFUTED == NOT_READY else out

    def _open(self, series: str, inputs: Mapping[str, Any]) -> SeriesState:
        """A new series' state, which is kept only once a row of it is taken."""
        if not isinstance(series, str):
            raise DataError(f"a series is named by a string, not by {series!r}")
        self.pipeline.check_series([series])
        return self._adopt(SeriesState(self.pipeline.factory, series, self._columns.static.encode(inputs)[0]))

    def _adopt(self, state: SeriesState) -> SeriesState:
        state.expect(self._future(state.name))
        return state

    def _tell(self, state: SeriesState) -> None:
        """Log the news of a series' monitor. These series have none."""

    def _bulk_run(self) -> Run:
        self._bulk = self._bulk or self.pipeline.factory.run(RUN_EVENTS)
        return self._bulk

    def _warm(
        self, state: SeriesState, rows: SeriesRows, run: Run, watched: bool, rejections: Rejections | None
    ) -> Iterator[Forecasts]:
        wanted = np.arange(len(rows)) >= (0 if watched else len(rows) - _LAST_ROWS * bool(state.schedule))
        for _ in feed(state, rows, run, wanted, rejections) if rejections else state.feed(rows, run, wanted):
            if watched and len(origins := run.flagged(FORECAST)):
                yield forecasts_of(state, rows, run, origins)
        # Calibration learns from the last forecasts, so they need their known inputs too.
        if run.row.coverage.max() == OUTSIDE:
            raise _needs_known(state.name, *run.row.times[[0, -1]])
        self._keep(state)

    def _has_known(self, inputs: Mapping[str, Any]) -> bool:
        return all(column.name in inputs for column in self._columns.known.columns)

    def _write_columns(self, inputs: Mapping[str, Any]) -> None:
        """A row's own known inputs are those given with it, or else the table's."""
        observed, values = (
            self._columns.observed.encode(inputs)[0],
            self._run.values[0, self._pusher.fields :],
        )
        values[: len(observed)] = observed
        values[len(observed) :] = self._columns.known.encode(inputs)[0] if self._has_known(inputs) else nan


_CALLS = {"bars": "push", "panel": "push_value", "ticks": "push_tick"}


def _contract_code(state: SeriesState, contract: object) -> int:
    """The clock's number for a row's contract. Raises if that cannot be the front month."""
    if contract == state.contract:
        return state.contract_code(state.contract)
    if not isinstance(contract, str):
        need = "the bars so far had contracts, so this one needs its contract too"
        raise DataError(
            f"{state.name}: {need if contract is None else f'a contract is text, not {contract!r}'}"
        )
    named, own = identify(contract), root(state.name)
    if named is None or (own and named.contract and named.series != own):
        raise DataError(f"{state.name}: {contract} is {'of another product' if named else 'a spread'}")
    return state.contract_code(contract)


def _needs_known(series: str, first: int, last: int) -> RejectedBar:
    span = f"from {format_time(first)} through {format_time(last)}"
    return RejectedBar(f"{series} needs known inputs {span}: give them with --future (future=)")
