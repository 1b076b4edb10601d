"""The stream that `model.stream` returns: rows, Databento's records, histories and snapshots."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from tickcast.data.bars.layout import LONG_AGO
from tickcast.data.frames import STAMP, stamps_of
from tickcast.data.options import DAY, HOUR, MINUTE, SECOND, ReadOptions, format_time, parse_time
from tickcast.data.symbols import Instrument, Session
from tickcast.errors import ConfigError, ModelError, RejectedBar, listed
from tickcast.files import PathLike, Tensors, load_tensors, prefixed, save_tensors, under
from tickcast.live.lines import BarParser
from tickcast.live.messages import MISSED, NOT_READY, OK, SUSPECT, Bar, Tally, Update, log
from tickcast.serving.pipeline import Pipeline
from tickcast.serving.stream import SeriesSet

if TYPE_CHECKING:
    from tickcast.data.bars.builder import BarBuilder
    from tickcast.data.read import Loaded
    from tickcast.live.feed import Feed

KIND = "snapshot"
_BAR_SCHEMAS = {"ohlcv-1h": HOUR, "ohlcv-1m": MINUTE, "ohlcv-1s": SECOND}
_PUSHES = ("push", "push_value")
_QUERIES = ("times", "last_time", "known_at", "contract", "missed", "suspect", "state", "restore", "warm")


class Stream:
    """A model's running state, warmed on `history` or restored from the snapshot at `state`.

    The snapshot wins. `history` stands in for one that does not exist yet, and fills any gap between the
    snapshot and the first row that comes. `future` holds the known inputs of a model that has some.
    The pushes and the queries about a series are those of `SeriesSet`, with no call in between.
    """

    push: Callable[..., Any]
    push_value: Callable[..., Any]

    def __init__(
        self,
        pipeline: Pipeline,
        checksums: Collection[str | None],
        read_options: ReadOptions,
        history: Any = None,
        state: PathLike | None = None,
        future: Any = None,
    ) -> None:
        self.pipeline, self.series, self.tally = pipeline, SeriesSet(pipeline), Tally()
        self.levels = pipeline.network.config.levels
        self._checksums, self._options, self._history = list(checksums), read_options, history
        self._feed: Feed | None = None
        # Until a series moves past these times, its rows are a replay rather than a fault.
        self._held: dict[str, int] = {}
        vars(self).update({name: getattr(self.series, name) for name in _QUERIES})
        vars(self).update({name: partial(self._push_after_gap, name) for name in _PUSHES})
        self.expect(future)
        if state is not None and (history is None or Path(state).exists()):
            self._resume(state)
        if history is None:
            self._drop_history()
        elif not self.series.states:
            self._take_history(self._read_history())

    def __repr__(self) -> str:
        return f"<Stream of {', '.join(self.pipeline.featurizer.targets)}: {self.describe()}>"

    def expect(self, future: Any) -> None:
        """Use this table of known inputs, a file or a frame. It must reach each origin's last step."""
        self.series.expect(self.pipeline.read_future(future, self._options))

    def on_record(self, record: Any) -> list[Update]:
        """Take a record or the metadata of Databento's client, and forecast each bar that it finishes.

        A bad record is logged and counted in `tally`, and changes nothing.
        """
        return list(self.serve(self.feed.on_record(record)))

    def advance(self, time_ns: int) -> list[Update]:
        """Declare that every record before `time_ns` has come, and forecast the bars that end by then."""
        return list(self.serve(self._feed.advance(parse_time(time_ns)))) if self._feed else []

    def save(self, path: PathLike) -> None:
        """Write a snapshot atomically. `model.stream(state=path)` goes on from it with the same bits."""
        feed = self._feed.state() if self._feed else {}
        tensors = prefixed("series", self.series.state()) | prefixed("feed", feed)
        save_tensors(path, KIND, {"model": self._checksums[0]}, tensors)

    def serve(self, bars: Iterable[Bar]) -> Iterator[Update]:
        """Push `bars`, passing over replayed and rejected ones."""
        series = self.series
        for name, time, values, contract, inputs in bars:
            if not self._options.keeps(name):
                continue
            if not self._is_replay(name, time):
                self._fill_gap(time)
            if self._is_replay(name, time):
                self.tally.replayed += 1
                continue
            before = series.contract(name) if name in series.states else None
            try:
                quantiles = series.push_values(name, time, values, contract, inputs)
            except RejectedBar as error:
                self.tally.reject(str(error))
                continue
            if before not in (contract, None):
                log.info("%s rolls from %s to %s at %s", name, before, contract, format_time(time))
            self._held.pop(name, None)
            self.tally.served += 1
            missed, suspect = series.missed(name), series.suspect(name)
            status = (
                NOT_READY
                if quantiles is None
                else f"{MISSED}:{missed}"
                if missed
                else SUSPECT
                if suspect
                else OK
            )
            times, known_at = series.times(name), series.known_at(name)
            yield Update(name, contract, time, known_at, status, times, self.levels, quantiles, suspect)

    @property
    def feed(self) -> Feed:
        """What turns Databento's records into this stream's bars."""
        if self._feed is None:
            self._feed = self._new_feed()
            self._start_feed(self._feed, self.series.states)
        return self._feed

    def describe(self) -> str:
        """Where each series stands, for a log."""
        states = self.series.states.values()
        return (
            listed(f"{own.contract or own.name} at {format_time(own.clock.time)}" for own in states)
            or "no bars"
        )

    def parser(self) -> BarParser:
        """What turns JSON lines into this stream's bars."""
        return BarParser(self._options, self.pipeline)

    def live_schema(self) -> str:
        """The lightest of Databento's schemas that gives the bars that the model was fitted on."""
        interval, book = self.pipeline.interval, self.pipeline.book
        if "spread" in book:
            raise ConfigError(
                "this model uses the order book: name the schema that it was fitted on with --schema"
            )
        if book:
            return "trades"
        if interval == DAY and self._options.interval is None:
            return "ohlcv-1d"
        return next((name for name, period in _BAR_SCHEMAS.items() if interval % period == 0), "trades")

    def _new_feed(self, builder: BarBuilder | None = None) -> Feed:
        from tickcast.data.bars.builder import BarBuilder
        from tickcast.live.feed import Feed

        if not self.pipeline.featurizer.kind.market:
            raise ConfigError("this model was fitted on a panel: give it values or JSON lines, not DBN")
        return Feed(builder or BarBuilder(self.pipeline.interval), self.tally, self._fill_gap)

    def _start_feed(self, feed: Feed, names: Iterable[str]) -> None:
        for state in (self.series[name] for name in names):
            if state.contract:
                feed.builder.start_from(
                    Instrument(state.name, state.contract, Session.FUTURES), state.trusted_time
                )

    def _is_replay(self, name: str, time: int) -> bool:
        return (
            name in self._held and time <= self._held[name] and not self.series[name].guard.leapt_over(time)
        )

    def _push_after_gap(self, call: str, series: str, time_ns: int, *values: Any, **more: Any) -> Any:
        if hasattr(time_ns, "__index__") and time_ns > (self.series.last_time(series) or LONG_AGO):
            self._fill_gap(time_ns)
        return getattr(self.series, call)(series, time_ns, *values, **more)

    def _drop_history(self) -> None:
        self._history = None
        vars(self).update({name: getattr(self.series, name) for name in _PUSHES})

    def _read_history(self) -> Loaded:
        """The history, which is read once."""
        from tickcast.data.read import load  # here, so that a restart does not wait for it

        history = self._history
        self._drop_history()
        loaded = load(history, self._options, self.pipeline.targets)
        return loaded._replace(frame=self.pipeline.named(loaded, self._options))

    def _take_history(self, loaded: Loaded) -> None:
        self.series.warm(loaded.frame)
        names = [name for name in loaded.frame["series"].unique() if name in self.series.states]
        self._held |= {name: self.series[name].clock.time for name in names}
        builder = (
            loaded.builder if loaded.builder and loaded.builder.interval == self.pipeline.interval else None
        )
        if self._feed is None:
            self._feed = self._new_feed(builder) if builder else None
        elif builder:
            self._feed.builder.restore(builder.state())
        else:
            self._start_feed(self._feed, names)

    def _fill_gap(self, time: int) -> None:
        """After a restart, the first bar or record, at `time`, shows whether the history is needed."""
        if self._history is None:
            return
        last, due = {}, {}
        for name, state in self.series.states.items():
            guard = state.guard.state
            leapt = state.guard.leapt_over(time)
            last[name], due[name] = (
                (guard.trusted, guard.due) if leapt else (state.clock.time, state.clock.due)
            )
        if time <= min(due.values(), default=time):
            self._drop_history()
            return
        loaded = self._read_history()
        held = pl.col("series").replace_strict(last, default=LONG_AGO, return_dtype=pl.Int64)
        rest = loaded.frame.filter(held < STAMP)
        if not (missing := int((stamps_of(rest) < time).sum())):
            return
        log.info("the history has %s bars that came after the snapshot: taking it", f"{missing:,}")
        for name, first in loaded.frame.group_by("series").agg(STAMP.min()).iter_rows():
            if due.get(name, first) < first:
                span = f"from {format_time(due[name])} until {format_time(first)}"
                log.warning("%s: neither the snapshot nor the history has the bars %s", name, span)
        self._take_history(loaded._replace(frame=rest))

    def _resume(self, path: PathLike) -> None:
        meta, tensors = load_tensors(path, KIND, {1: self._from_version_1})
        if not isinstance(meta.get("model"), str) or meta["model"] not in self._checksums:
            raise ModelError(f"{path} is a snapshot of another model: name a new file, and give the history")
        self.series.restore(under("series", tensors))
        self._held = {name: state.clock.time for name, state in self.series.states.items()}
        if state := under("feed", tensors):
            self._feed = self._new_feed()
            self._feed.restore(state)

    def _from_version_1(self, meta: dict[str, Any], tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
        from tickcast.live.migrations import upgrade_feed_state
        from tickcast.serving.migrations import upgrade_series

        series = upgrade_series(under("series", tensors), self.pipeline.featurizer.width)
        return meta, prefixed("series", series) | prefixed("feed", upgrade_feed_state(under("feed", tensors)))
