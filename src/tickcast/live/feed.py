"""Databento's records, as they arrive, to front-month bars: the batch reader's code, plus a live clock."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from databento_dbn import Metadata, RType, SystemCode

from tickcast.data.bars.builder import EARLIEST, LATEST, BarBuilder, saved_records
from tickcast.data.bars.layout import LONG_AGO, NEVER, ROW, Fate, Records, blank_rows, join_rows
from tickcast.data.bars.screen import REFUTED, StampScreen
from tickcast.data.bars.ticks import mark_undefined
from tickcast.data.databento.decoder import CONTROL_RTYPES, Decoder
from tickcast.data.databento.framing import USE_INSTEAD, Run
from tickcast.data.databento.schemas import SCHEMAS
from tickcast.data.frames import BOOK, PRICES
from tickcast.data.options import DAY, MINUTE, SECOND, format_time
from tickcast.errors import DataError, InputError, ModelError
from tickcast.files import Tensors, checked
from tickcast.live.messages import Bar, Tally, log_complaint

# Databento sends a bar or a sample just after its period, so a heartbeat can overtake it.
PUBLISHING_DELAY = 5 * SECOND
LONGEST_SILENCE = MINUTE  # heartbeats come after 30 s without a record, unless asked for sooner
MAX_DEFERRED = 4096
_BAR_VALUES = len(PRICES) + 1
_CAUSES = {
    Fate.UNDEFINED: "has an undefined time, or a price that is undefined or not positive",
    Fate.DUPLICATE: "is a duplicate",
    Fate.CONFLICT: "is a duplicate with other values",
    Fate.LATE: "is late",
    Fate.OFF_GRID: "is off the grid of its size",
}


class Feed:
    """Turns headers and records into the bars that they finish.

    Records that leap ahead are held out of the builder until the feed confirms them. If they are bars of the
    model's size, what they would finish is handed on at once, for the stream's guard to doubt.

    `on_start` is told the time of the first row that is no replay.
    """

    def __init__(self, builder: BarBuilder, tally: Tally, on_start: Callable[[int], None]) -> None:
        self.builder, self._tally = builder, tally
        self._on_start: Callable[[int], None] | None = on_start
        self._decoder = Decoder(builder, "the feed")
        self._complete_until = LONG_AGO
        self._deferred: list[bytes] = []
        self._defer_before = LONG_AGO
        self._screen = StampScreen(builder.interval)
        self._previewed: set[tuple[int, int]] = set()  # the time and contract of bars handed on early
        self._gathered = blank_rows(0)  # rows whose other venues may still come
        self._session_start: int | None = None
        self._caught_up = False

    def on_record(self, record: Any) -> Iterator[Bar]:
        """Take one of the library's records, or a header."""
        if isinstance(record, Metadata):
            yield from self.take(record)
            return
        if not hasattr(record, "ts_index"):
            raise InputError(f"on_record takes a Databento record, not a {type(record).__name__}")
        rtype, schema, data = int(record.rtype), self._decoder.schema, bytes(record)
        # A tick inside the open bar can finish nothing, and ticks are far cheaper in bulk.
        if (
            schema
            and rtype == schema.rtype
            and record.ts_index < self._defer_before
            and len(self._deferred) < MAX_DEFERRED
            and (not self._deferred or len(data) == len(self._deferred[0]))
        ):
            self._deferred.append(data)
            return
        yield from self._flush()
        if rtype in CONTROL_RTYPES:
            yield from self._control(record)
        elif rtype in SCHEMAS:
            yield from self._market(Run(rtype, len(data), data))
        elif self._has_ticks:
            yield from self._other_schema(record.ts_index)

    def take(self, item: Metadata | Run) -> Iterator[Bar]:
        """Take a header or a run of records."""
        yield from self._flush()
        if not isinstance(item, Run):
            self._complete_until = max(self._complete_until, self._decoder.complete_until)
            self._decoder.begin(item)
            self._defer_before, self._session_start, self._caught_up = LONG_AGO, None, False
        elif item.rtype in CONTROL_RTYPES:
            for message in self._decoder.messages(item):
                yield from self._control(message)
        else:
            yield from self._market(item)

    def advance(self, time: int) -> Iterator[Bar]:
        """Close the bars that end by `time`."""
        yield from self._flush()
        if time < NEVER:
            yield from self._build(self._screen.confirm(time), time)
            if self.builder.due <= time:
                yield from self._bars(self.builder.advance(time))

    def finish(self) -> Iterator[Bar]:
        """Close the bars that the data completes, now that it has ended."""
        yield from self._flush()
        complete_until = max(self._complete_until, self._decoder.complete_until)
        yield from self._build(self._screen.confirm(complete_until), NEVER)
        yield from self._bars(self.builder.finish(complete_until))
        yield from self._preview()  # a last leap stays in doubt, since a restart may yet refute it
        if self._decoder.schema is None and self._decoder.ignored:
            schemas = ", ".join(self._decoder.ignored)
            raise DataError(f"the feed's {schemas} records give no bars of the model's size: {USE_INSTEAD}")

    def state(self) -> Tensors:
        """The open bars, contract volumes, symbol mappings, and the records that wait for others."""
        list(self._flush())
        return self.builder.state() | {
            "mappings": self._decoder.symbology.state(),
            "clock": np.array([self._screen.clock], np.int64),
            "held": self._screen.held.view(np.int64).copy(),
            "gathered": self._gathered.view(np.int64).copy(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """Fill a new feed from `state`, which is not trusted."""
        self.builder.restore(state)
        self._decoder = Decoder(self.builder, self._decoder.name)
        self._decoder.symbology.restore(checked(state, "mappings", np.int64, (None, 4)))
        self._screen.clock = int(checked(state, "clock", np.int64, (1,))[0])
        self._screen.held, self._gathered = (self._saved_rows(state, name) for name in ("held", "gathered"))
        if self._holds_whole_bars:
            list(self._preview())  # they were handed on before the snapshot

    def _saved_rows(self, state: Mapping[str, Any], name: str) -> Records:
        rows = saved_records(state, name, ROW)
        known = (-max(Fate) <= rows["contract"]) & (rows["contract"] < len(self.builder.instruments))
        if not (known & (rows["time"] >= EARLIEST) & (rows["time"] <= LATEST)).all():
            raise ModelError(f"the snapshot's {name} records are damaged")
        return rows

    @property
    def _holds_whole_bars(self) -> bool:
        held = self._screen.held
        return len(held) > 0 and held["span"][0] == self.builder.interval and not held["venue"].any()

    @property
    def _has_ticks(self) -> bool:
        return self._decoder.schema is not None and not self._decoder.schema.period

    def _flush(self) -> Iterator[Bar]:
        if self._deferred and self._decoder.schema:
            run = Run(self._decoder.schema.rtype, len(self._deferred[0]), b"".join(self._deferred))
            self._deferred.clear()
            yield from self._market(run)

    def _market(self, run: Run) -> Iterator[Bar]:
        rows = self._decoder.rows(run)
        if rows is not None:
            # The model would refuse the bar, and by then the builder could not take a corrected one.
            mark_undefined(rows, rows["low"] <= 0)
            if (
                self._on_start
                and (new := (rows["contract"] >= 0) & (rows["time"] > self.builder.latest)).any()
            ):
                self._on_start(int(rows["time"][new.argmax()]))
                self._on_start = None
            passed, refuted = self._screen.sift(rows)
            for row in refuted:
                self._reject(row, f"is {REFUTED}")
                self._previewed.discard((int(row["time"]), int(row["contract"])))
            yield from self._build(passed, LONG_AGO)
            if len(self._screen.held):
                self._defer_before = LONG_AGO
            if self._holds_whole_bars:
                yield from self._preview()
        elif self._has_ticks:
            last = run._replace(data=run.data[-run.size :])
            for record in self._decoder.messages(last):
                yield from self._other_schema(record.ts_index)

    def _other_schema(self, time: int) -> Iterator[Bar]:
        """A record that gives no row still shows the time, unless it leaps."""
        if time - LONGEST_SILENCE <= self._screen.reach:
            yield from self.advance(time)

    def _build(self, rows: Records, clock: int) -> Iterator[Bar]:
        """Feed trusted rows to the builder. Every record before `clock` has come."""
        if len(self._gathered) or np.count_nonzero(rows["venue"]):
            rows = join_rows([self._gathered, rows])
            times = rows["time"]
            # The newest stamp may lack venues, and so may the one that a replay has reached.
            last = (times == times.max()) | (times == times[-1])
            waits = last & (rows["venue"] > 0) & (times + rows["span"] > clock)
            rows, self._gathered = rows[~waits], rows[waits]
        if len(rows):
            bars, fates = self.builder.feed(rows)
            if fates.max() > Fate.SPREAD:
                self._account(rows, fates)
            yield from self._bars(bars)
            if not len(self._screen.held):
                self._previewed.clear()

    def _preview(self) -> Iterator[Bar]:
        if len(self._screen.held):
            bars = self.builder.preview(self._screen.held)
            yield from self._bars(bars)
            self._previewed = set(bars[["time", "contract"]].tolist())

    def _control(self, message: Any) -> Iterator[Bar]:
        """Mappings and acknowledgements bear the wall clock even in a replay, so they close no bar."""
        schema = self._decoder.schema
        if message.rtype == RType.SYMBOL_MAPPING:
            self._decoder.map_symbol(message)
        elif message.rtype == RType.ERROR:
            log_complaint(message)
        elif message.is_heartbeat():
            time = message.ts_event - (0 if self._has_ticks else PUBLISHING_DELAY)
            self._caught_up = self._caught_up or self._looks_live(time)
            if self._caught_up:
                yield from self.advance(time)
        elif (code := getattr(message, "code", None)) == SystemCode.END_OF_INTERVAL:
            if schema and schema.period and schema.name in message.msg.split():
                # It bears its records' stamp: the start of a bar, and the end of a sample's period.
                yield from self.advance(message.ts_event + (schema.period if schema.is_bars else 0))
        elif code == SystemCode.SUBSCRIPTION_ACK and schema is None:
            self._session_start = message.ts_event
        elif code == SystemCode.REPLAY_COMPLETED:
            self._caught_up = True
        else:
            log_complaint(message)

    def _looks_live(self, heartbeat: int) -> bool:
        """Whether the records have reached the wall clock. A heartbeat bears that even during a replay."""
        period = self._decoder.schema.period if self._decoder.schema else 0
        reach = max(self._screen.reach, self.builder.latest) + period
        return reach >= (self._session_start or heartbeat - LONGEST_SILENCE)

    def _account(self, rows: Records, fates: Any) -> None:
        self._tally.replayed += int((fates == Fate.REPLAYED).sum())
        for i in np.flatnonzero(fates > Fate.SPREAD):
            if fates[i] == Fate.UNMAPPED:
                day = format_time(rows["time"][i] // DAY * DAY)
                self._tally.reject(f"records of an instrument that no symbol mapping names on {day}")
            elif fates[i] == Fate.OFF_MARKET:
                self._tally.reject("records of an off-market (XOFF) publisher")
            elif cause := _CAUSES.get(fates[i]):
                self._reject(rows[i], cause)

    def _reject(self, row: Any, cause: str) -> None:
        instrument = self.builder.instruments[row["contract"]] if row["contract"] >= 0 else None
        name = f"of {instrument.contract or instrument.series} " if instrument else ""
        self._tally.reject(f"the record {name}at {format_time(row['time'])} {cause}")

    def _bars(self, bars: Records) -> Iterator[Bar]:
        due = self.builder.due
        self._defer_before = due if self._has_ticks and due < NEVER else LONG_AGO
        if not len(bars):
            return
        # With no schema yet, the bars were opened before a restart: offer all that they may hold.
        book = self._decoder.schema.book if self._decoder.schema else BOOK
        for time, contract, *values in bars[["time", "contract", *PRICES, "volume", *book]].tolist():
            if (time, contract) in self._previewed:
                continue
            instrument = self.builder.instruments[contract]
            inputs = dict(zip(book, values[_BAR_VALUES:], strict=True)) if book else None
            yield Bar(instrument.series, time, tuple(values[:_BAR_VALUES]), instrument.contract, inputs)
