"""How a stream takes quotes: from records, lines and histories, with one update for each stamp."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from tickcast.compiled.struct import I64
from tickcast.data.bars.layout import LONG_AGO
from tickcast.data.options import MAX_TIME, format_time
from tickcast.data.ticks.events import FIELDS, Events
from tickcast.data.ticks.kernel import SLACK
from tickcast.errors import DataError, ModelError, RejectedBar
from tickcast.features.series import SeriesRows
from tickcast.files import Tensors, checked, prefixed, under
from tickcast.live.intake import Intake
from tickcast.live.messages import Bar, Tally, Update, log, status_of
from tickcast.live.notes import recent_rows
from tickcast.live.quotes import QuoteFeed
from tickcast.live.replays import ReplayFilter
from tickcast.serving.batch import Forecasts
from tickcast.serving.faults import Rejections, explain_fault

if TYPE_CHECKING:
    from tickcast.data.ticks.sequencer import Sequencer


@dataclass(eq=False)
class TickIntake(Intake):
    """`every` thins the updates to the first in each span of so many nanoseconds.

    A record is answered at once. Of a run of records or lines, the newest stamp waits for a later one or for
    a pause, since more of it may come. If more does come after its update, it gets another.
    """

    every: int | None = None
    _held: dict[str, Events] = field(default_factory=dict)
    _filters: dict[str, ReplayFilter] = field(default_factory=dict)
    _answered: dict[str, int] = field(default_factory=dict)  # the stamp of each series' last update
    _decoded: dict[str, int] = field(default_factory=dict)  # and of its last event that came as a record

    @cached_property
    def feed(self) -> QuoteFeed:
        feed = QuoteFeed(self.options.keeps, self.tally, self.fill_gap)
        self._start_feed(feed)
        return feed

    @property
    def waiting(self) -> bool:
        return bool(self._held)

    def start(self, state: Tensors) -> None:
        if state:
            self._restore(state)
        self._expect_replays()

    def state(self) -> Tensors:
        held = list(self._held.values())
        stamps = [(events.series, events.contract, int(events.time[0]), len(events)) for events in held]
        values = np.concatenate([np.zeros((0, len(FIELDS))), *(events.values for events in held)])
        text = orjson.dumps([stamps, self._answered, self._decoded])
        own: Tensors = {"stamps": np.frombuffer(text, np.uint8), "held": values.view(np.int64)}
        return own | prefixed("decoder", self.feed.decoder.state() if "feed" in vars(self) else {})

    def on_record(self, record: Any) -> list[Update]:
        updates = list(self.pause()) if self._held else []
        for events in self.feed.on_record(record):
            if len(events := self._sift(events, decoded=True)):
                updates += self._push(events)
        return updates

    def take(self, item: Any) -> Iterator[Update]:
        chunks = self.feed.take(item)
        for events in chunks:
            yield from self._hold(self._sift(events, decoded=True))
        if chunks:
            yield from self.advance(max(int(events.time[-1]) for events in chunks))

    def serve(self, rows: Iterable[Bar]) -> Iterator[Update]:
        by_series, time = dict[str, list[Bar]](), LONG_AGO
        for row in rows:
            if self.options.keeps(row.series):
                self.fill_gap(time := row.time)
                by_series.setdefault(row.series, []).append(row)
        for name, own in by_series.items():
            for contract, run in groupby(own, lambda row: row.contract):
                _, stamps, values, *_ = zip(*run, strict=True)
                events = self._sift(Events(name, contract, np.array(stamps), np.array(values)), decoded=False)
                yield from self._hold(self._in_order(events))
        yield from self.advance(time)

    def advance(self, time: int) -> Iterator[Update]:
        for name in [name for name, events in self._held.items() if events.time[0] < time]:
            yield from self._take(self._held.pop(name))

    def pause(self) -> Iterator[Update]:
        return self.advance(MAX_TIME)

    def finish(self, *, records: bool) -> Iterator[Update]:
        yield from self.pause()
        if records:
            self.feed.decoder.finish()

    def schema(self) -> str:
        return "mbp-1"

    def resume_time(self) -> int | None:
        own = [state.trusted_time for state in list(self.series.states.values())]
        return self.feed.decoder.resume_time() or min(own, default=None)

    def take_history(self) -> None:
        history, self.history = self.history, None
        chunks, sequencer = self._read(history)
        rejections, replayed = Rejections(self.series.pipeline.featurizer), self.tally.replayed
        for events in chunks:
            if len(events := self._sift(events, decoded=False)):
                for part in filter(None, (self._held.pop(events.series, None), events)):
                    self.series.warm_events(part, rejections)
        self.tally.replayed = replayed
        rejections.warn()
        if sequencer or "feed" in vars(self):
            self.feed.go_on_from(sequencer)
        if not sequencer and "feed" in vars(self):
            self._start_feed(self.feed)
        self._decoded.clear()
        self._expect_replays()

    def fill_gap(self, time: int) -> None:
        if self.history is None:
            return
        last = {name: own.time for name, own in self._filters.items()}
        if time > min(last.values(), default=time) and any(
            ((events.time > last.get(events.series, LONG_AGO)) & (events.time < time)).any()
            for events in self._read(self.history)[0]
        ):
            log.info("the history has events that came after the snapshot: taking it")
            self.take_history()
        self.history = None

    def _read(self, history: Any) -> tuple[Iterator[Events], Sequencer | None]:
        """A history's events, and what will hold its rolls and books if it names its own series."""
        from tickcast.data.ticks.read import read_events  # here, so that a restart does not wait for it

        reader = read_events(history, self.options)
        if reader.unnamed:
            return self.series.pipeline.read_events(history, self.options), None
        return reader, reader.sequencer

    def _start_feed(self, feed: QuoteFeed) -> None:
        for state in self.series.states.values():
            feed.decoder.start_from(state.name, state.contract, state.trusted_time)

    def _restore(self, state: Tensors) -> None:
        values = checked(state, "held", np.int64, (None, len(FIELDS))).view(np.float64)
        try:
            stamps, *times = orjson.loads(checked(state, "stamps", np.uint8, (None,)).tobytes())
            self._answered, self._decoded = ({name: int(own[name]) for name in own} for own in times)
            for name, contract, time, count in stamps:
                if not (
                    isinstance(name, str) and isinstance(contract, str | None) and 0 < count <= len(values)
                ):
                    raise ValueError(name)
                self._held[name] = Events(name, contract, np.full(count, time, np.int64), values[:count])
                values = values[count:]
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise ModelError(f"the snapshot's last events are damaged ({error})") from None
        if decoder := under("decoder", state):
            self.feed.go_on_from(None)
            self.feed.decoder.restore(decoder)

    def _expect_replays(self) -> None:
        self._filters = {}
        for own in recent_rows(self.series).series:
            state = self.series[own.name]
            time, guard = state.clock.time, state.guard.state
            trusted = guard.trusted if guard.chances and guard.time == time else time
            self._filters[own.name] = ReplayFilter(time, trusted, own.values[own.time == time])
        for name, events in self._held.items():
            time, before = int(events.time[0]), self._filters.get(name)
            if before and before.time == time:
                before.ties = np.concatenate([before.ties, events.values])
            else:
                self._filters[name] = ReplayFilter(time, before.time if before else time, events.values)

    def _sift(self, events: Events, *, decoded: bool) -> Events:
        """Without the events that a replay repeats."""
        name, own = events.series, self._filters.get(events.series)
        if own and decoded and self._decoded.get(name) == own.time:  # the decoder has counted that stamp's
            del self._filters[name]
        elif own:
            events = own.sift(events)
            self.tally.replayed, own.skipped = self.tally.replayed + own.skipped, 0
            if own.done:
                del self._filters[name]
        if decoded and len(events):
            self._decoded[name] = int(events.time[-1])
        return events

    def _in_order(self, events: Events) -> Events:
        """A line that is slightly out of order takes the stamp before it, as a table's row does."""
        held = self._held.get(events.series)
        before = int(held.time[0]) if held else self.series.last_time(events.series) or LONG_AGO
        if not len(events) or (np.diff(events.time, prepend=before) >= 0).all():
            return events
        time = events.time.tolist()
        for place, own in enumerate(time):
            before = time[place] = before if before - SLACK <= own < before else own
        return replace(events, time=np.array(time))

    def _hold(self, events: Events) -> Iterator[Update]:
        """Take all but the last stamp."""
        if not len(events):
            return
        if held := self._held.pop(events.series, None):
            if held.contract == events.contract:
                time, values = (
                    np.concatenate([getattr(x, key) for x in (held, events)]) for key in ("time", "values")
                )
                events = replace(events, time=time, values=values)
            else:
                yield from self._take(held)
        others = np.flatnonzero(events.time != events.time[-1])
        end = int(others[-1]) + 1 if len(others) else 0
        self._held[events.series] = events[end:]
        if end:
            yield from self._take(events[:end])

    def _take(self, events: Events) -> Iterator[Update]:
        """Take whole stamps in bulk. The first may be the rest of one that was begun."""
        name, series = events.series, self.series
        if events.time[0] == series.last_time(name):
            later = np.flatnonzero(events.time != events.time[0])
            end = int(later[0]) if len(later) else len(events)
            yield from self._push(events[:end])
            events = events[end:]
        if not len(events):
            return
        self._log_roll(events)
        began, rejections = perf_counter_ns(), _Tallied(series.pipeline.featurizer, tally=self.tally)
        try:
            runs = series.take_events(events, self.every, rejections=rejections)
        except DataError as error:
            self.tally.reject(str(error), len(events))
            return
        self.tally.served += len(events) - rejections.count
        if runs:
            series.stopwatch.add((perf_counter_ns() - began) // sum(len(run.origin) for run in runs))
            self._answered[name] = int(runs[-1].origin[-1])
        for run in runs:
            yield from self._updates(run, events.contract)

    def _updates(self, run: Forecasts, contract: str | None) -> Iterator[Update]:
        chances = np.ascontiguousarray(run.extras.transpose(2, 0, 1))
        rows = zip(run.origin.tolist(), run.times, run.quantiles, run.suspect.tolist(), *chances, strict=True)
        for origin, times, quantiles, suspect, *own in rows:
            status = status_of(True, suspect)
            yield self.update(run.series, contract, origin, origin, status, times, quantiles, suspect, *own)

    def _push(self, events: Events) -> list[Update]:
        """Take a few events one by one, and answer after the last of each stamp."""
        name, contract, series, updates = events.series, events.contract, self.series, list[Update]()
        self._log_roll(events)
        stamps = events.time.tolist()
        for place, (time, values) in enumerate(zip(stamps, events.values.tolist(), strict=True)):
            if not place or stamps[place - 1] != time:
                wanted = self._answered.get(name) == time or series.opens_span(name, time, self.every)
            push: Any = (
                series.push_tick if wanted and stamps[place + 1 : place + 2] != [time] else series.absorb_tick
            )
            try:
                quantiles = push(name, time, *values, contract)
            except RejectedBar as error:
                self.tally.reject(str(error))
                continue
            self.tally.served += 1
            if quantiles is not None and (chances := series.probabilities(name)) is not None:
                self._answered[name], suspect = time, series.suspect(name)
                head = name, contract, time, time, status_of(True, suspect), series.times(name)
                updates.append(self.update(*head, quantiles, suspect, *chances.T.copy()))
        return updates

    def _log_roll(self, events: Events) -> None:
        state = self.series.states.get(events.series)
        if state and state.contract not in (events.contract, None) and events.contract:
            time = format_time(int(events.time[0]))
            log.info("%s rolls from %s to %s at %s", state.name, state.contract, events.contract, time)


@dataclass
class _Tallied(Rejections):
    """A stream goes on however many of its events are bad."""

    tally: Tally = field(default_factory=Tally)

    def note(self, series: SeriesRows, part: slice, status: I64) -> None:
        for place in np.flatnonzero(status[: part.stop - part.start] < 0):
            at, self.count = part.start + place, self.count + 1
            values, last = [column[at] for column in series.values], int(series.time[: at + 1].max())
            cause = explain_fault(self.featurizer, int(status[place]), int(series.time[at]), last, values)
            self.tally.reject(f"{series.name}: {cause}")
