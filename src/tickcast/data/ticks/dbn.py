"""Headers and runs of one DBN source to the sequencer's rows, for files and live feeds alike."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from databento_dbn import Metadata, RType

from tickcast.compiled.jit import entry
from tickcast.data.bars.layout import Records
from tickcast.data.databento.decoder import CONTROL_RTYPES, Decoder
from tickcast.data.databento.framing import RTYPE_NAMES, Run
from tickcast.data.databento.symbology import Symbology
from tickcast.data.options import DAY, MINUTE, SECOND
from tickcast.data.report import Report
from tickcast.data.ticks.front import Contracts
from tickcast.data.ticks.hashmap import new_map, put_all
from tickcast.data.ticks.layout import ROW, Status
from tickcast.data.ticks.records import (
    BY_VENUE,
    CONSOLIDATED,
    DAY_BITS,
    DEEP,
    ON_TRADE,
    ORDER,
    QUOTE,
    STATUS,
    order_rows,
    quote_rows,
    status_rows,
)
from tickcast.errors import DataError

USE_INSTEAD = "a tick model needs quotes, so use mbp-1, cmbp-1, tbbo, tcbbo, bbo, cbbo, mbp-10 or mbo"
STATUS_RTYPE, MBO_RTYPE = int(RType.STATUS), int(RType.MBO)
_MOST_SYMBOLS = 1 << 18  # remembered at once, each for one day


class Format(NamedTuple):
    """A record's layout, the function that reads it, and that function's own arguments."""

    layout: np.dtype[Any]
    convert: entry
    settings: tuple[int, ...] = ()


TBBO = Format(QUOTE, quote_rows, (ON_TRADE, 0))  # its records have the type of mbp-1
FORMATS = {
    int(RType.MBP_1): Format(QUOTE, quote_rows, (BY_VENUE, 0)),
    int(RType.MBP_10): Format(QUOTE, quote_rows, (DEEP, 0)),
    int(RType.CMBP_1): Format(QUOTE, quote_rows, (CONSOLIDATED, 0)),
    int(RType.TCBBO): TBBO,
    int(RType.BBO_1S): Format(QUOTE, quote_rows, (BY_VENUE, SECOND)),
    int(RType.BBO_1M): Format(QUOTE, quote_rows, (BY_VENUE, MINUTE)),
    int(RType.CBBO_1S): Format(QUOTE, quote_rows, (CONSOLIDATED, SECOND)),
    int(RType.CBBO_1M): Format(QUOTE, quote_rows, (CONSOLIDATED, MINUTE)),
    MBO_RTYPE: Format(ORDER, order_rows),
    STATUS_RTYPE: Format(STATUS, status_rows),
}


def view(run: Run) -> Records:
    """The records of `run`, not copied."""
    layout = FORMATS[run.rtype].layout
    if run.size < layout.itemsize:
        raise DataError(f"a {RTYPE_NAMES[run.rtype]} record is damaged: it has only {run.size} bytes")
    return np.ndarray(len(run.data) // run.size, layout, run.data, 0, run.size)


def lookup(symbology: Symbology, instrument_id: int, time: int) -> int:
    """The number of the contract that has this id at `time`, or a negative `Status`."""
    return int(symbology.lookup(np.array([instrument_id]), np.array([time]))[0])


class Converter:
    """Makes rows of records. `contract_of` gives a contract's number from an instrument id and a time."""

    def __init__(self, contract_of: Callable[[int, int], int]) -> None:
        self._contract_of = contract_of
        self._symbols = new_map()

    def forget(self) -> None:
        """Ask `contract_of` afresh, since its answers have changed."""
        if self._symbols.count:
            self._symbols = new_map()

    def fill(self, rows: Records, records: Records, form: Format, origin: int) -> Records:
        """`rows`, which are as many as `records`, filled in."""
        done, count, convert = 0, len(records), form.convert.native
        while (done := convert(records, rows, done, self._symbols.address, origin, *form.settings)) < count:
            key = int(rows["order"][done])
            instrument_id, day = divmod(key, 1 << DAY_BITS)
            if self._symbols.count > _MOST_SYMBOLS:
                self.forget()
            put_all(self._symbols, np.array([[key, self._contract_of(instrument_id, day * DAY), 1]]))
        return rows


class RecordReader:
    """Follows one source: its symbols and its schema.

    A session may mix schemas that repeat the same quotes, so only the first that gives quotes is used.
    """

    def __init__(self, contracts: Contracts, name: str) -> None:
        self.decoder = Decoder(contracts, name)
        self.rtype: int | None = None
        self.formats = dict(FORMATS)
        self.ignored: Counter[str] = Counter()
        self.converter = Converter(self._contract_of)
        self._latest: dict[int, int] = {}

    def rows(self, item: Metadata | Run) -> Records | None:
        """The rows of a run of quotes, orders or status records. Anything else gives None."""
        if not isinstance(item, Run):
            self.decoder.begin(item)
            self.formats = FORMATS | ({int(RType.MBP_1): TBBO} if str(item.schema) == "tbbo" else {})
            self.converter.forget()
            self._latest.clear()
        elif item.rtype == RType.SYMBOL_MAPPING:
            for message in self.decoder.messages(item):
                self.map_symbol(message)
        elif self._uses(item.rtype):
            records = view(item)
            rows = np.empty(len(records), ROW)
            return self.converter.fill(rows, records, self.formats[item.rtype], self.decoder.origin)
        elif item.rtype not in CONTROL_RTYPES:
            self.ignored[RTYPE_NAMES.get(item.rtype, f"rtype {item.rtype}")] += len(item.data) // item.size
        return None

    def map_symbol(self, message: Any) -> None:
        """Take a `SymbolMappingMsg`."""
        self.decoder.map_symbol(message)
        self.converter.forget()

    def account(self, report: Report) -> None:
        """Add the records of other schemas to `report`."""
        for name, count in self.ignored.items():
            report.drop(f"{name} records, since only one schema is used", count)

    def _uses(self, rtype: int) -> bool:
        if self.rtype is None and rtype in FORMATS and rtype != STATUS_RTYPE:
            self.rtype = rtype
        return rtype in (self.rtype, STATUS_RTYPE)

    def _contract_of(self, instrument_id: int, time: int) -> int:
        number = lookup(self.decoder.symbology, instrument_id, time)
        if number != -Status.UNMAPPED:
            self._latest[instrument_id] = number
        elif self.rtype == MBO_RTYPE or time == 0:
            # A wrong stamp falls on a day with no mapping, and a lost order would stay in the book.
            return self._latest.get(instrument_id, number)
        return number
