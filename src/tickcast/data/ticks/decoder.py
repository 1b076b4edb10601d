"""Databento's records, as they arrive, to events: the batch reader's code, without the files."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from databento_dbn import Metadata, RType
from numpy.typing import NDArray

from tickcast.data.databento.framing import Run
from tickcast.data.report import Report
from tickcast.data.symbols import identify
from tickcast.data.ticks.dbn import FORMATS, USE_INSTEAD, RecordReader
from tickcast.data.ticks.events import Events
from tickcast.data.ticks.layout import ROW, Status
from tickcast.data.ticks.sequencer import Sequencer
from tickcast.errors import DataError, InputError, ModelError
from tickcast.files import Tensors, checked

_NO_SCHEMA = -1


class EventDecoder:
    """Turns headers and records into events. `keeps` says which series are wanted.

    To go on from where `read_events` ended, with its rolls and books, pass that reader's `sequencer`.
    After another header, records that a replay repeats are dropped.
    """

    def __init__(
        self,
        keeps: Callable[[str], bool] = lambda _: True,
        name: str = "the feed",
        sequencer: Sequencer | None = None,
    ) -> None:
        self.sequencer = sequencer or Sequencer(keeps)
        self._name, self._reader = name, RecordReader(self.sequencer.contracts, name)
        # One record's bytes and row, so that `on_record` makes no arrays but its events'.
        self._bytes = memoryview(bytearray(max(form.layout.itemsize for form in FORMATS.values())))
        self._records = {rtype: np.ndarray(1, form.layout, self._bytes) for rtype, form in FORMATS.items()}
        self._row = np.zeros(1, ROW)

    def take(self, item: Metadata | Run, *, hold: bool = False) -> list[Events]:
        """The events of a header or a run of records.

        With `hold`, each series' last stamp waits for a later one or for `flush`, so that no chunk ends
        inside a stamp.
        """
        if (rows := self._reader.rows(item)) is None:
            return []
        return self.sequencer.feed(rows) + self.sequencer.release(hold=hold)

    def on_record(self, record: Any) -> list[Events]:
        """The event, if any, of one of the library's records or of a header."""
        if not hasattr(record, "ts_index"):
            if isinstance(record, Metadata):
                return self.take(record)
            raise InputError(f"on_record takes a Databento record, not a {type(record).__name__}")
        data, reader = bytes(record), self._reader
        rtype = data[1]
        if rtype == reader.rtype:
            records = self._records[rtype]
            self._bytes[: records.itemsize] = data[: records.itemsize]
            reader.converter.fill(self._row, records, reader.formats[rtype], reader.decoder.origin)
            return self.sequencer.feed(self._row) + self.sequencer.release()
        if rtype == RType.SYMBOL_MAPPING:  # the library has upgraded it, whatever the header's version
            reader.map_symbol(record)
            return []
        return self.take(Run(rtype, len(data), data))

    def flush(self) -> list[Events]:
        """The events that `hold` has kept back."""
        return self.sequencer.release()

    def finish(self) -> list[Events]:
        """`flush`, at the end of the feed. One that had records, and none with quotes, is an error."""
        if self._reader.rtype is None and self._reader.ignored:
            schemas = ", ".join(self._reader.ignored)
            raise DataError(f"the {schemas} records of {self._name} hold no quotes: {USE_INSTEAD}")
        return self.flush()

    def start_from(self, series: str, contract: str | None, time: int) -> None:
        """Take `contract` as the front month at `time`, until a whole trading day's volumes say otherwise."""
        instrument = identify(contract or "", futures=True)
        if instrument and instrument.series == series and not instrument.follow:
            self.sequencer.start_from(instrument, time)

    def resume_time(self) -> int | None:
        """The time from which a replay repeats every record that may be missing, or None with none yet."""
        return self.sequencer.latest

    def report(self) -> Report:
        """What has been dropped or moved so far."""
        report = Report()
        self.sequencer.account(report)
        self._reader.account(report)
        return report

    def state(self) -> Tensors:
        """The rolls, books, symbol mappings, and the events that `hold` has kept back."""
        rtype = _NO_SCHEMA if self._reader.rtype is None else self._reader.rtype
        own = {"mappings": self._reader.decoder.symbology.state(), "rtype": np.array([rtype], np.int64)}
        return self.sequencer.state() | own

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Fill a new decoder from `state`, which is not trusted."""
        self.sequencer.restore(state)
        mappings = checked(state, "mappings", np.int64, (None, 4))
        rtype, numbers = int(checked(state, "rtype", np.int64, (1,))[0]), mappings[:, -1]
        if ((numbers < -Status.UNMAPPED) | (numbers >= len(self.sequencer.contracts.instruments))).any():
            raise ModelError("the snapshot's symbol mappings name a contract that it does not hold")
        self._reader = RecordReader(self.sequencer.contracts, self._name)
        self._reader.decoder.symbology.restore(mappings)
        self._reader.rtype = rtype if rtype in FORMATS else None
