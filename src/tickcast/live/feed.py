"""Databento's records, as they arrive, to front-month bars: the batch reader's code, plus a live clock."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from databento_dbn import Metadata, RType, SystemCode

from tickcast.data.bars.builder import BarBuilder
from tickcast.data.bars.layout import LONG_AGO, NEVER, Fate, Records
from tickcast.data.bars.ticks import mark_undefined
from tickcast.data.databento.decoder import CONTROL_RTYPES, Decoder
from tickcast.data.databento.framing import USE_INSTEAD, Run
from tickcast.data.databento.schemas import SCHEMAS
from tickcast.data.frames import BOOK, PRICES
from tickcast.data.options import DAY, SECOND, format_time
from tickcast.errors import DataError, InputError
from tickcast.files import Tensors, checked
from tickcast.live.messages import Bar, Tally, log

# Databento sends a bar or a sample just after its period, so a heartbeat can overtake it.
PUBLISHING_DELAY = 5 * SECOND
MAX_DEFERRED = 4096
_BAR_VALUES = len(PRICES) + 1
_CAUSES = {
    Fate.UNDEFINED: "has an undefined time, or a price that is undefined or not positive",
    Fate.DUPLICATE: "is a duplicate",
    Fate.CONFLICT: "is a duplicate with other values",
    Fate.LATE: "is late",
}


class Feed:
    """Turns headers and records into the bars that they finish.

    `on_start` is told the time of the first row that is no replay.
    """

    def __init__(self, builder: BarBuilder, tally: Tally, on_start: Callable[[int], None]) -> None:
        self.builder, self._tally = builder, tally
        self._on_start: Callable[[int], None] | None = on_start
        self._decoder = Decoder(builder, "the feed")
        self._complete_until = LONG_AGO
        self._deferred: list[bytes] = []
        self._defer_before = LONG_AGO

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
            yield from self.advance(record.ts_index)

    def take(self, item: Metadata | Run) -> Iterator[Bar]:
        """Take a header or a run of records."""
        yield from self._flush()
        if not isinstance(item, Run):
            self._complete_until = max(self._complete_until, self._decoder.complete_until)
            self._decoder.begin(item)
            self._defer_before = LONG_AGO
        elif item.rtype in CONTROL_RTYPES:
            for message in self._decoder.messages(item):
                yield from self._control(message)
        else:
            yield from self._market(item)

    def advance(self, time: int) -> Iterator[Bar]:
        """Close the bars that end by `time`."""
        yield from self._flush()
        if self.builder.due <= time < NEVER:
            yield from self._bars(self.builder.advance(time))

    def finish(self) -> Iterator[Bar]:
        """Close the bars that the data completes, now that it has ended."""
        yield from self._flush()
        yield from self._bars(self.builder.finish(max(self._complete_until, self._decoder.complete_until)))
        if self._decoder.schema is None and self._decoder.ignored:
            schemas = ", ".join(self._decoder.ignored)
            raise DataError(f"the feed's {schemas} records give no bars of the model's size: {USE_INSTEAD}")

    def state(self) -> Tensors:
        """The open bars, contract volumes and symbol mappings."""
        list(self._flush())
        return self.builder.state() | {"mappings": self._decoder.symbology.state()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Fill a new feed from `state`, which is not trusted."""
        self.builder.restore(state)
        self._decoder = Decoder(self.builder, self._decoder.name)
        self._decoder.symbology.restore(checked(state, "mappings", np.int64, (None, 4)))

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
            bars, fates = self.builder.feed(rows)
            if fates.max() > Fate.SPREAD:
                self._account(rows, fates)
            yield from self._bars(bars)
        elif self._has_ticks:
            last = run._replace(data=run.data[-run.size :])
            for record in self._decoder.messages(last):
                yield from self.advance(record.ts_index)

    def _control(self, message: Any) -> Iterator[Bar]:
        """Mappings and acknowledgements bear the wall clock even in a replay, so they close no bar."""
        schema = self._decoder.schema
        if message.rtype == RType.SYMBOL_MAPPING:
            self._decoder.map_symbol(message)
        elif message.rtype == RType.ERROR:
            log.error("the gateway says: %s", message.err)
        elif message.is_heartbeat():
            yield from self.advance(message.ts_event - (0 if self._has_ticks else PUBLISHING_DELAY))
        elif (code := getattr(message, "code", None)) == SystemCode.END_OF_INTERVAL:
            if schema and schema.period and schema.name in message.msg.split():
                yield from self.advance(message.ts_event)
        elif code == SystemCode.SLOW_READER_WARNING:
            log.warning("the gateway says: %s", message.msg)

    def _account(self, rows: Records, fates: Any) -> None:
        self._tally.replayed += int((fates == Fate.REPLAYED).sum())
        for i in np.flatnonzero((fates > Fate.SPREAD) & (fates != Fate.REPLAYED)):
            if fates[i] == Fate.UNMAPPED:
                day = format_time(rows["time"][i] // DAY * DAY)
                self._tally.reject(f"records of an instrument that no symbol mapping names on {day}")
                continue
            contract, when = rows["contract"][i], format_time(rows["time"][i])
            instrument = self.builder.instruments[contract] if contract >= 0 else None
            name = f"of {instrument.contract or instrument.series} " if instrument else ""
            self._tally.reject(f"the record {name}at {when} {_CAUSES[Fate(fates[i])]}")

    def _bars(self, bars: Records) -> Iterator[Bar]:
        due = self.builder.due
        self._defer_before = due if self._has_ticks and due < NEVER else LONG_AGO
        if not len(bars):
            return
        # With no schema yet, the bars were opened before a restart: offer all that they may hold.
        book = self._decoder.schema.book if self._decoder.schema else BOOK
        for time, contract, *values in bars[["time", "contract", *PRICES, "volume", *book]].tolist():
            instrument = self.builder.instruments[contract]
            inputs = dict(zip(book, values[_BAR_VALUES:], strict=True)) if book else None
            yield Bar(instrument.series, time, tuple(values[:_BAR_VALUES]), instrument.contract, inputs)
