"""The stream that `model.stream` returns: bars, Databento's records and snapshots."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from tickcast.data.bars.layout import LONG_AGO
from tickcast.data.frames import STAMP, stamps_of
from tickcast.data.options import DAY, HOUR, MINUTE, SECOND, ReadOptions, format_time, parse_time
from tickcast.data.symbols import Instrument, Session
from tickcast.errors import ConfigError, ModelError, RejectedBar, listed
from tickcast.files import PathLike, load_tensors, prefixed, save_tensors, under
from tickcast.live.lines import BarParser
from tickcast.live.messages import MISSED, NOT_READY, OK, Bar, Tally, Update, log
from tickcast.serving.pipeline import Pipeline
from tickcast.serving.stream import BarStream

if TYPE_CHECKING:
    from tickcast.data.bars.builder import BarBuilder
    from tickcast.data.read import Loaded
    from tickcast.live.feed import Feed

KIND = "snapshot"
_BAR_SCHEMAS = {"ohlcv-1h": HOUR, "ohlcv-1m": MINUTE, "ohlcv-1s": SECOND}


class Stream(BarStream):
    """A model's running state, warmed on `history` or restored from the snapshot at `state`.

    The snapshot wins. `history` stands in for one that does not exist yet, and fills any gap between the
    snapshot and the first bar that comes. `future` holds the known inputs of a model that has some.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        checksum: str,
        read_options: ReadOptions,
        history: Any = None,
        state: PathLike | None = None,
        future: Any = None,
    ) -> None:
        super().__init__(pipeline)
        self.tally = Tally()
        self._checksum, self._options, self._history = checksum, read_options, history
        self._feed: Feed | None = None
        # Until a series moves past these times, its bars are a replay rather than a fault.
        self._held: dict[str, int] = {}
        self.expect(future)
        if state is not None and (history is None or Path(state).exists()):
            self._resume(state)
        if history is not None and not self._bound:
            self._take_history(self._read_history())

    def expect(self, future: Any) -> None:
        """Use this table of known inputs, a file or a frame. It must reach each origin's last step."""
        super().expect(self.pipeline.read_future(future, self._options))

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
        tensors = prefixed("series", self.state()) | prefixed(
            "feed", self._feed.state() if self._feed else {}
        )
        save_tensors(path, KIND, {"model": self._checksum}, tensors)

    def serve(self, bars: Iterable[Bar]) -> Iterator[Update]:
        """Push `bars`, passing over replayed and rejected ones."""
        for series, time, values, contract, inputs in bars:
            if not self._options.keeps(series):
                continue
            if self._history is not None and not self._is_replay(series, time):
                self._fill_gap(time)
            if self._is_replay(series, time):
                self.tally.replayed += 1
                continue
            before = self.contract(series) if series in self._bound else None
            try:
                if self._market:
                    quantiles = self.push(series, time, *values, contract, inputs=inputs)  # type: ignore[call-arg, arg-type]
                else:
                    quantiles = self.push_value(series, time, values[0], inputs)
            except RejectedBar as error:
                self.tally.reject(str(error))
                continue
            if before not in (contract, None):
                log.info("%s rolls from %s to %s at %s", series, before, contract, format_time(time))
            self._held.pop(series, None)
            self.tally.served += 1
            missed = self.missed(series)
            status = NOT_READY if quantiles is None else f"{MISSED}:{missed}" if missed else OK
            times, known_at = self.times(series), self.known_at(series)
            yield Update(series, contract, time, known_at, status, times, self.levels, quantiles)

    @property
    def feed(self) -> Feed:
        """What turns Databento's records into this stream's bars."""
        if self._feed is None:
            self._feed = self._new_feed()
            self._start_feed(self._feed, self._bound)
        return self._feed

    def describe(self) -> str:
        """Where each series stands, for a log."""
        places = (
            f"{self.contract(series) or series} at {format_time(self.last_time(series) or 0)}"
            for series in self._bound
        )
        return listed(places) or "no bars"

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

        if not self._market:
            raise ConfigError("this model was fitted on a panel: give it values or JSON lines, not DBN")
        return Feed(builder or BarBuilder(self.pipeline.interval), self.tally, self._fill_gap)

    def _start_feed(self, feed: Feed, names: Iterable[str]) -> None:
        for series in names:
            if contract := self.contract(series):
                feed.builder.start_from(
                    Instrument(series, contract, Session.FUTURES), self.last_time(series) or 0
                )

    def _is_replay(self, series: str, time: int) -> bool:
        held = series in self._held and time <= self._held[series]
        return held and not self._leaps.over(self._lane(series), time)

    def _read_history(self) -> Loaded:
        """The history, which is read once."""
        from tickcast.data.read import load  # here, so that a restart does not wait for it

        history, self._history = self._history, None
        loaded = load(history, self._options, self.pipeline.targets)
        return loaded._replace(frame=self.pipeline.named(loaded.frame, loaded.report.unnamed))

    def _take_history(self, loaded: Loaded) -> None:
        self.warm(loaded.frame)
        names = [name for name in loaded.frame["series"].unique() if name in self._bound]
        self._held |= {series: self.last_time(series) or 0 for series in names}
        builder = loaded.builder if loaded.builder and loaded.builder.interval == self._interval else None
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
        lanes = {series: bound.lane for series, bound in self._bound.items()}
        leaps = [leap for lane in lanes.values() if (leap := self._leaps.over(lane, time))]
        lanes |= {leap.before.track.name: leap.before for leap in leaps}
        if all(time <= lane.times[0] for lane in lanes.values()):
            self._history = None
            return
        loaded = self._read_history()
        last = {series: lane.track.clock.state.time for series, lane in lanes.items()}
        held = pl.col("series").replace_strict(last, default=LONG_AGO, return_dtype=pl.Int64)
        rest = loaded.frame.filter(held < STAMP)
        if not (missing := int((stamps_of(rest) < time).sum())):
            return
        log.info("the history has %s bars that came after the snapshot: taking it", f"{missing:,}")
        for series, first in loaded.frame.group_by("series").agg(STAMP.min()).iter_rows():
            if series in lanes and lanes[series].times[0] < first:
                span = f"from {format_time(lanes[series].times[0])} until {format_time(first)}"
                log.warning("%s: neither the snapshot nor the history has the bars %s", series, span)
        for leap in leaps:
            self._undo(leap)
            self._held.pop(leap.before.track.name, None)
        self._take_history(loaded._replace(frame=rest))

    def _resume(self, path: PathLike) -> None:
        meta, tensors = load_tensors(path, KIND)
        if meta.get("model") != self._checksum:
            raise ModelError(f"{path} is a snapshot of another model: name a new file, and give the history")
        self.restore(under("series", tensors))
        self._held = {series: self.last_time(series) or 0 for series in self._bound}
        if state := under("feed", tensors):
            self._feed = self._new_feed()
            self._feed.restore(state)
