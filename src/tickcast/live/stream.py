"""The stream that `model.stream` returns: rows and records in, and forecasts, risk and health out."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from tickcast.data.options import ReadOptions, format_interval, format_time, parse_interval, parse_time
from tickcast.errors import ConfigError, DataError, ModelError, listed
from tickcast.files import PathLike, Tensors, load_tensors, prefixed, save_tensors, under
from tickcast.live import notes
from tickcast.live.health import StreamHealth, stream_health
from tickcast.live.intake import Intake
from tickcast.live.messages import Tally, Update, log, short
from tickcast.live.successor import Model, catch_up, warmed
from tickcast.serving.batch import Forecasts
from tickcast.serving.monitored import MonitoredSeries
from tickcast.serving.pipeline import Pipeline
from tickcast.serving.recent import Recent, target_names

if TYPE_CHECKING:
    from tickcast.live.desk import Desk
    from tickcast.risk.distribution import Distribution

KIND = "snapshot"
_PUSHES = ("push", "push_value", "push_tick", "absorb_tick")
_QUERIES = ("times", "last_time", "known_at", "contract", "missed", "suspect", "state", "restore", "warm")
_TICK_QUERIES = ("forecast", "probabilities", "take_events")


@dataclass(frozen=True)
class Handover:
    """A model's checksum, and its state after the first `rows` of each of the stream's series."""

    model: str
    series: MonitoredSeries
    rows: dict[str, int]


class Stream:
    """A model's running state, warmed on `history` or restored from the snapshot at `state`.

    The snapshot wins. `history` stands in for one that does not exist yet, and fills any gap between the
    snapshot and the first row that comes. `future` holds the known inputs of a model that has some.
    `positions` are those of `risk()`. `every`, such as "100ms", thins a tick model's updates.
    The pushes and the queries about a series are those of `SeriesSet`, with no call in between.
    """

    push: Callable[..., Any]
    push_value: Callable[..., Any]
    push_tick: Callable[..., Any]
    absorb_tick: Callable[..., Any]

    def __init__(
        self,
        pipeline: Pipeline,
        checksums: Collection[str | None],
        read_options: ReadOptions,
        history: Any = None,
        state: PathLike | None = None,
        future: Any = None,
        *,
        positions: Any = None,
        every: str | None = None,
    ) -> None:
        self.series, self.options = MonitoredSeries(pipeline), read_options
        self.tally = Tally(noun="bars" if pipeline.interval else "events")
        self._desk = None if positions is None else self._open_desk(positions)
        self.intake = self._open_intake(str(next(iter(checksums))), history, every)
        vars(self).update({name: getattr(self.series, name) for name in (*_QUERIES, *_TICK_QUERIES)})
        self.expect(future)
        resumes = state is not None and (history is None or Path(state).exists())
        self.intake.start(self._resume(state, checksums) if state is not None and resumes else {})
        if history is not None and not self.series.states:
            self.intake.take_history()
        self._bind_pushes()

    def __repr__(self) -> str:
        pipeline, states = self.pipeline, self.series.states.values()
        ok = not any(own.monitor.health.failing.any() for own in states)
        rows = f"{format_interval(pipeline.interval)} rows" if pipeline.interval else "ticks"
        what = f"{listed(target_names(pipeline))} on {rows}, model {short(self.model)}"
        return f"<Stream of {what}: {self.describe()}{'' if ok else '; CALIBRATION ALARM'}>"

    @property
    def pipeline(self) -> Pipeline:
        """The constants of the model that is serving."""
        return self.series.pipeline

    @property
    def model(self) -> str:
        """Its checksum."""
        return self.intake.model

    @property
    def levels(self) -> tuple[float, ...]:
        """Its quantile levels."""
        return self.series.levels

    @property
    def feed(self) -> Any:
        """What turns Databento's records into this stream's bars or events."""
        return self.intake.feed

    def describe(self) -> str:
        """Where each series stands, for a log."""
        states = self.series.states.values()
        places = (f"{own.contract or own.name} at {format_time(own.clock.time)}" for own in states)
        return listed(places) or f"no {self.tally.noun}"

    def expect(self, future: Any) -> None:
        """Use this table of known inputs, a file or a frame. It must reach each origin's last step."""
        self.series.expect(self.pipeline.read_future(future, self.options))

    def on_record(self, record: Any) -> list[Update]:
        """Take a record or the metadata of Databento's client, and forecast each bar or event that it gives.

        A bad record is logged and counted in `tally`, and changes nothing.
        """
        return list(self.intake.on_record(record))

    def advance(self, time_ns: int) -> list[Update]:
        """Declare that every record before `time_ns` has come, and forecast the bars that end by then."""
        return list(self.intake.advance(parse_time(time_ns)))

    def health(self) -> StreamHealth:
        """Recent coverage, breaches and loss beside what was promised, doubted and missed rows, latency."""
        return stream_health(self.series, self.model, self.tally)

    def distribution(self, series: str, target: str | None = None) -> Distribution:
        """The distribution at each step of the series' last forecast, of its first target by default."""
        from tickcast.risk.distribution import Distribution

        featurizer, quantiles = self.pipeline.featurizer, self._latest(series).quantiles
        if target not in (None, *featurizer.targets):
            raise ConfigError(f"the model forecasts {listed(featurizer.targets)}, not {target!r}")
        place = featurizer.targets.index(target) if target else 0
        tick = featurizer.kind.tick(featurizer.codes.get(series, 0)) * featurizer.target_table[place].on_grid
        return Distribution(quantiles.reshape(-1, *quantiles.shape[-2:])[place], self.levels, tick)

    def touch(self, series: str, below: float, above: float) -> pl.DataFrame:
        """The chances of touching barriers this far from the series' last close, as `model.touch` gives."""
        from tickcast.risk.adapter import price_forecasts, require_prices
        from tickcast.risk.touch import touch

        require_prices(self.pipeline)
        return touch(price_forecasts(self.pipeline, self._latest(series)), below, above).table()

    def risk(self) -> pl.DataFrame:
        """The latest VaR and expected shortfall of each position and the portfolio, as `model.risk` gives."""
        if self._desk is None:
            raise ConfigError('risk needs positions, as in model.stream(history, positions={"ES": 2})')
        return self._desk.table()

    def swap(self, model: Model) -> None:
        """Warm another model on the recent rows, and serve with it from the next row on.

        One that does not suit the stream raises `ModelError`, and changes nothing.
        """
        self.hand_over(self.prepare()(model))

    def prepare(self) -> Callable[[Model], Handover]:
        """The slow part of `swap`, as a function that another thread may call while this one serves."""
        recent, rows, future = (
            notes.recent_rows(self.series),
            notes.rows_seen(self.series),
            self.series.future,
        )
        return lambda model: Handover(model.checksum, warmed(model.pipeline, recent, future), rows)

    def hand_over(self, handover: Handover) -> None:
        """The rest of `swap`."""
        successor, before = handover.series, self.model
        if self._desk and successor.pipeline.featurizer.offsets != self.pipeline.featurizer.offsets:
            raise ModelError("it has other steps than those that the positions' risk is tracked for")
        if handover.model == before:  # at most its calendar is new, so the state stays, calibration and all
            successor.expect(self.series.future)
            successor.restore(self.series.state())
            notes.restore_notes(successor, notes.recent_rows(self.series), notes.health_state(self.series))
        elif notes.holds_all_since(self.series, handover.rows):
            if successor.future is not self.series.future:
                successor.expect(self.series.future)
            catch_up(successor, notes.recent_rows(self.series, handover.rows))
        else:
            successor = warmed(successor.pipeline, notes.recent_rows(self.series), self.series.future)
        self.series.become(successor)
        self.intake.model = handover.model
        log.info("model %s takes over from %s: %s", short(self.model), short(before), self.describe())

    def save(self, path: PathLike) -> None:
        """Write a snapshot atomically. `model.stream(state=path)` goes on from it with the same bits."""
        save_tensors(path, KIND, *self.snapshot())

    def snapshot(self) -> tuple[dict[str, Any], Tensors]:
        """A copy of what `save` writes."""
        parts = {
            "series": self.series.state(),
            "health": notes.health_state(self.series),
            "recent": notes.recent_rows(self.series).save(),
            "feed": self.intake.state(),
            "risk": self._desk.state() if self._desk else {},
        }
        return {"model": self.model}, {
            k: x for name, own in parts.items() for k, x in prefixed(name, own).items()
        }

    def _open_desk(self, positions: Any) -> Desk:
        from tickcast.live.desk import Desk

        return Desk(self.series, positions, self.options.tz)

    def _open_intake(self, model: str, history: Any, every: str | None) -> Intake:
        shared = self.series, model, self.options, self.tally, history, self._desk
        if self.pipeline.interval:
            from tickcast.live.bars import BarIntake

            if every is not None:
                raise ConfigError(
                    "every thins the forecasts of a tick model, and this one has one for each row"
                )
            return BarIntake(*shared)
        from tickcast.live.ticks import TickIntake

        return TickIntake(*shared, every=None if every is None else parse_interval(every))

    def _latest(self, series: str) -> Forecasts:
        if (forecast := self.series.latest(series)) is None:
            raise DataError(f"the stream has no forecast from the last row of {series}")
        return forecast

    def _bind_pushes(self) -> None:
        direct = self.intake.history is None and self._desk is None and not self.intake.waiting
        for name in _PUSHES:
            vars(self)[name] = getattr(self.series, name) if direct else partial(self._push_slowly, name)

    def _push_slowly(self, call: str, series: str, time_ns: int, *values: Any, **more: Any) -> Any:
        """A push that follows a restart, or that moves the positions' risk."""
        for _ in self.intake.pause():  # events that the command had kept back
            pass
        if self.intake.history is not None:
            last = self.series.last_time(series)
            if hasattr(time_ns, "__index__") and (last is None or time_ns > last):
                self.intake.fill_gap(time_ns)
        elif self._desk is None:
            self._bind_pushes()
        result = getattr(self.series, call)(series, time_ns, *values, **more)
        if self._desk:
            self._desk.follow(series)
        return result

    def _resume(self, path: PathLike, checksums: Collection[str | None]) -> Tensors:
        """Restore all but the intake, and return its part."""
        meta, tensors = load_tensors(path, KIND, {1: self._from_version_1})
        model, kept, health = meta.get("model"), under("recent", tensors), under("health", tensors)
        recent = Recent.load(kept) if kept else None
        if isinstance(model, str) and model in checksums:
            self.series.restore(under("series", tensors))
            if recent:
                notes.restore_notes(self.series, recent, health)
        else:
            self._succeed(path, recent, health)
            log.info("model %s takes over from the snapshot's: %s", short(self.model), self.describe())
        if self._desk:
            self._desk.resume(under("risk", tensors))
        return under("feed", tensors)

    def _succeed(self, path: PathLike, recent: Recent | None, health: Tensors) -> None:
        try:
            if recent is None:
                raise ModelError("the snapshot has no recent rows to warm it on")
            self.series.become(warmed(self.pipeline, recent, self.series.future))
            notes.restore_counts(self.series, recent, health)
        except ModelError as error:
            raise ModelError(
                f"{path} is a snapshot of another model, and this one cannot take over: {error}. "
                "Name a new file, and give the history"
            ) from None

    def _from_version_1(self, meta: dict[str, Any], tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
        from tickcast.live.migrations import upgrade_feed_state
        from tickcast.serving.migrations import upgrade_series

        series = upgrade_series(under("series", tensors), self.pipeline.featurizer.width)
        return meta, prefixed("series", series) | prefixed("feed", upgrade_feed_state(under("feed", tensors)))
