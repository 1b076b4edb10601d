"""The stream that `model.stream` returns: bars, Databento's records and snapshots."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from tickcast.data.options import DAY, HOUR, MINUTE, SECOND, ReadOptions, parse_time
from tickcast.data.symbols import Instrument, Session
from tickcast.errors import ConfigError, ModelError, RejectedBar
from tickcast.files import PathLike, load_tensors, prefixed, save_tensors, under
from tickcast.live.lines import BarParser
from tickcast.live.messages import MISSED, NOT_READY, OK, Bar, Tally, Update
from tickcast.serving.pipeline import Pipeline
from tickcast.serving.stream import BarStream

if TYPE_CHECKING:
    from tickcast.data.bars.builder import BarBuilder
    from tickcast.live.feed import Feed

KIND = "snapshot"
_BAR_SCHEMAS = {"ohlcv-1h": HOUR, "ohlcv-1m": MINUTE, "ohlcv-1s": SECOND}


class Stream(BarStream):
    """A model's running state, warmed on `history` or restored from the snapshot at `state`.

    The snapshot wins. If it does not exist yet, `history` stands in for it. `future` holds the known
    inputs of a model that has some.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        checksum: str,
        read_options: ReadOptions,
        history: Any = None,
        state: PathLike | None = None,
        future: pl.DataFrame | None = None,
    ) -> None:
        super().__init__(pipeline)
        self.tally = Tally()
        self._checksum, self._options = checksum, read_options
        self._feed: Feed | None = None
        self.expect(future)
        if state is not None and (history is None or Path(state).exists()):
            self._resume(state)
        elif history is not None:
            from tickcast.data.read import load  # here, so that a restart does not wait for it

            loaded = load(history, read_options, pipeline.targets)
            self.warm(loaded.frame, loaded.report.unnamed)
            if loaded.builder and loaded.builder.interval == pipeline.interval:
                self._feed = self._new_feed(loaded.builder)
        # Until a series moves past these times, its bars are a replay rather than a fault.
        self._held = {series: self.last_time(series) or 0 for series in self._bound}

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
            if series in self._held and time <= self._held[series]:
                self.tally.replayed += 1
                continue
            try:
                if self._market:
                    quantiles = self.push(series, time, *values, contract, inputs=inputs)  # type: ignore[call-arg, arg-type]
                else:
                    quantiles = self.push_value(series, time, values[0], inputs)
            except RejectedBar as error:
                self.tally.reject(str(error))
                continue
            self._held.pop(series, None)
            self.tally.served += 1
            missed = self.missed(series)
            status = NOT_READY if quantiles is None else f"{MISSED}:{missed}" if missed else OK
            times, known_at = self.times(series), self.known_at(series)
            yield Update(series, contract, time, known_at, status, times, self.levels, quantiles)

    @property
    def feed(self) -> "Feed":
        """What turns Databento's records into this stream's bars."""
        if self._feed is None:
            self._feed = self._new_feed()
            for series in self._bound:
                if contract := self.contract(series):
                    front = Instrument(series, contract, Session.FUTURES)
                    self._feed.builder.start_from(front, self.last_time(series) or 0)
        return self._feed

    def parser(self) -> BarParser:
        """What turns JSON lines into this stream's bars."""
        only = self.pipeline.series[0] if len(self.pipeline.series) == 1 else None
        return BarParser(self._options, self.pipeline.interval, not self._market, only)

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

    def _new_feed(self, builder: "BarBuilder | None" = None) -> "Feed":
        from tickcast.data.bars.builder import BarBuilder
        from tickcast.live.feed import Feed

        if not self._market:
            raise ConfigError("this model was fitted on a panel: give it values or JSON lines, not DBN")
        return Feed(builder or BarBuilder(self.pipeline.interval), self.tally)

    def _resume(self, path: PathLike) -> None:
        meta, tensors = load_tensors(path, KIND)
        if meta.get("model") != self._checksum:
            raise ModelError(f"{path} is a snapshot of another model: remove it, or name another file")
        self.restore(under("series", tensors))
        if state := under("feed", tensors):
            self._feed = self._new_feed()
            self._feed.restore(state)
