"""How a stream takes bars or a panel's rows: from records, lines and histories, with replays skipped."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import polars as pl

from tickcast.data.bars.layout import LONG_AGO
from tickcast.data.frames import STAMP, stamps_of
from tickcast.data.options import DAY, HOUR, MINUTE, SECOND, format_time
from tickcast.data.symbols import Instrument, Session
from tickcast.errors import ConfigError, RejectedBar
from tickcast.files import Tensors
from tickcast.live.intake import Intake
from tickcast.live.messages import OK, SUSPECT, Bar, Update, log, status_of

if TYPE_CHECKING:
    from tickcast.data.bars.builder import BarBuilder
    from tickcast.data.read import Loaded
    from tickcast.live.feed import Feed
    from tickcast.risk.forecasts import Figures

_BAR_SCHEMAS = {"ohlcv-1h": HOUR, "ohlcv-1m": MINUTE, "ohlcv-1s": SECOND}


class BarIntake(Intake):
    """An update for each bar, and with positions one for the portfolio at each stamp."""

    _feed: Feed | None = None
    _held: dict[str, int]  # until a series moves past its time, its rows are a replay rather than a fault

    @property
    def feed(self) -> Feed:
        """What turns Databento's records into bars."""
        if self._feed is None:
            self._feed = self._new_feed()
            self._start_feed(self._feed, self.series.states)
        return self._feed

    def start(self, state: Tensors) -> None:
        self._held = {name: own.clock.time for name, own in self.series.states.items()}
        if state:
            self._feed = self._new_feed()
            self._feed.restore(state)

    def state(self) -> Tensors:
        return self._feed.state() if self._feed else {}

    def on_record(self, record: Any) -> Iterator[Update]:
        return self.serve(self.feed.on_record(record))

    def take(self, item: Any) -> Iterator[Update]:
        return self.serve(self.feed.take(item))

    def advance(self, time: int) -> Iterator[Update]:
        yield from self.serve(self._feed.advance(time) if self._feed else ())
        if self.desk:
            yield from map(self._portfolio, self.desk.advance(time))

    def finish(self, *, records: bool) -> Iterator[Update]:
        yield from self.serve(self.feed.finish() if records else ())
        if self.desk:
            yield from map(self._portfolio, self.desk.advance(None))

    def serve(self, rows: Iterable[Bar]) -> Iterator[Update]:
        series, tally = self.series, self.tally
        for name, time, values, contract, inputs in rows:
            if not self.options.keeps(name):
                continue
            if not self._is_replay(name, time):
                self.fill_gap(time)
            if self._is_replay(name, time):
                tally.replayed += 1
                continue
            before = series.contract(name) if name in series.states else None
            try:
                quantiles = series.push_values(name, time, values, contract, inputs)
            except RejectedBar as error:
                tally.reject(str(error))
                continue
            if before not in (contract, None):
                log.info("%s rolls from %s to %s at %s", name, before, contract, format_time(time))
            self._held.pop(name, None)
            tally.served += 1
            suspect = series.suspect(name)
            status = status_of(quantiles is not None, suspect, series.missed(name))
            update = self.update(
                name, contract, time, series.known_at(name), status, series.times(name), quantiles, suspect
            )
            if figures := self.desk and self.desk.follow(name):
                yield update._replace(risk=_by_name(figures[0]))
                yield from map(self._portfolio, figures[1:])
            else:
                yield update

    def schema(self) -> str:
        """The lightest of Databento's schemas that gives the bars that the model was fitted on."""
        interval, book = self.series.pipeline.interval, self.series.pipeline.book
        if "spread" in book:
            raise ConfigError(
                "this model uses the order book: name the schema that it was fitted on with --schema"
            )
        if book:
            return "trades"
        if interval == DAY and self.options.interval is None:
            return "ohlcv-1d"
        return next((name for name, period in _BAR_SCHEMAS.items() if interval % period == 0), "trades")

    def resume_time(self) -> int | None:
        return self.feed.builder.resume_time()

    def take_history(self) -> None:
        self._warm(self._read_history())

    def fill_gap(self, time: int) -> None:
        if self.history is None:
            return
        last, due = {}, {}
        for name, state in self.series.states.items():
            guard = state.guard.state
            leapt = state.guard.leapt_over(time)
            last[name], due[name] = (
                (guard.trusted, guard.due) if leapt else (state.clock.time, state.clock.due)
            )
        if time <= min(due.values(), default=time):
            self.history = None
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
        self._warm(loaded._replace(frame=rest))

    def _portfolio(self, row: Figures) -> Update:
        origin, known_at, suspect = int(row.origin[0]), int(row.known_at[0]), bool(row.suspect[0])
        status = SUSPECT if suspect else OK
        update = self.update(row.series, None, origin, known_at, status, row.times[0], None, suspect)
        return update._replace(risk=_by_name(row))

    def _new_feed(self, builder: BarBuilder | None = None) -> Feed:
        from tickcast.data.bars.builder import BarBuilder
        from tickcast.live.feed import Feed

        if not self.series.pipeline.featurizer.kind.market:
            raise ConfigError("this model was fitted on a panel: give it values or JSON lines, not DBN")
        return Feed(builder or BarBuilder(self.series.pipeline.interval), self.tally, self.fill_gap)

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

    def _read_history(self) -> Loaded:
        from tickcast.data.read import load  # here, so that a restart does not wait for it

        history, self.history, pipeline = self.history, None, self.series.pipeline
        loaded = load(history, self.options, pipeline.targets)
        return loaded._replace(frame=pipeline.named(loaded, self.options))

    def _warm(self, loaded: Loaded) -> None:
        if self.desk:
            self.desk.learn(self.series.take_frame(loaded.frame, self.desk.held))
        else:
            self.series.warm(loaded.frame)
        names = [name for name in loaded.frame["series"].unique() if name in self.series.states]
        self._held |= {name: self.series[name].clock.time for name in names}
        fits = loaded.builder and loaded.builder.interval == self.series.pipeline.interval
        builder = loaded.builder if fits else None
        if self._feed is None:
            self._feed = self._new_feed(builder) if builder else None
        elif builder:
            self._feed.builder.restore(builder.state())
        else:
            self._start_feed(self._feed, names)


def _by_name(row: Figures) -> dict[str, Any]:
    return dict(zip(row.names, row.values[0].T.copy(), strict=True))
