"""DBN records to the sequencer's rows, in compiled code."""

from math import nan
from typing import Any

import databento_dbn as dbn
import numpy as np
from databento_dbn import StatusAction

from tickcast.compiled.jit import entry, inline
from tickcast.data.bars.builder import LATEST
from tickcast.data.databento.publishers import OFF_MARKET
from tickcast.data.options import DAY
from tickcast.data.ticks.hashmap import AMOUNT, VALUE, HashMap, find
from tickcast.data.ticks.layout import (
    ALL_VENUES,
    BAD_BOOK,
    BAD_TIME,
    BY_ORDER,
    IF_CHANGED,
    LAST,
    NO_TIME,
    ROW,
    SNAPSHOT,
    TOP_OF_BOOK,
    Kind,
    Status,
    array_of,
)
from tickcast.data.ticks.orders import PRICE_SCALE

DAY_BITS = 17  # a symbol's key is its instrument id, then its day in this many bits
UNDEFINED_PRICE = dbn.UNDEF_PRICE
_DBN_FLAGS = LAST | TOP_OF_BOOK | SNAPSHOT | BAD_TIME | BAD_BOOK
_ADD, _CANCEL, _MODIFY, _CLEAR, _TRADE = b"ACMRT"
_BID, _ASK, _YES, _NO = b"BAYN"
_TRADING = int(StatusAction.TRADING)
_HALT, _PAUSE, _SUSPEND = int(StatusAction.HALT), int(StatusAction.PAUSE), int(StatusAction.SUSPEND)

# How to read a schema's quotes.
BY_VENUE, CONSOLIDATED, ON_TRADE, DEEP = 0, 1, 2, 4


def _layout(message: Any, last: str) -> np.dtype[Any]:
    """The library's own layout of a record up to the field `last`, with letters as numbers."""
    fields = [(name, {"S1": "u1"}.get(kind, kind)) for name, kind in message._dtypes]
    return np.dtype(fields[: [name for name, _ in fields].index(last) + 1])


# Every schema of quotes starts as mbp-1 does, but for a sample's unused `action`.
QUOTE = _layout(dbn.MBP1Msg, "ask_sz_00")
ORDER = _layout(dbn.MBOMsg, "ts_recv")
STATUS = _layout(dbn.StatusMsg, "is_trading")

Rows: Any = array_of(ROW)
Quotes: Any = array_of(QUOTE, strided=True)
Orders: Any = array_of(ORDER, strided=True)
Statuses: Any = array_of(STATUS, strided=True)


@inline
def _begin(record: Any, symbols: HashMap, origin: int, row: Any) -> bool:
    """Fill in a row that does nothing yet. If `symbols` lacks its key, leave that in `order`, and say so."""
    time = np.int64(record.ts_recv)
    defined = 0 < time <= LATEST
    row.order = np.int64(record.instrument_id) << DAY_BITS | (time // DAY if defined else 0)
    at = find(symbols, row.order)
    if symbols.slots[at + AMOUNT] == 0:
        return False
    row.time, row.contract = time if defined else NO_TIME, symbols.slots[at + VALUE]
    row.origin, row.venue, row.kind = origin, record.publisher_id, Kind.QUOTE.value
    if record.publisher_id in OFF_MARKET:
        row.contract = -Status.OFF_MARKET.value
    row.order = row.limit = row.flags = 0
    row.bid = row.ask = row.bid_size = row.ask_size = row.price = row.weight = nan
    row.size = row.side = 0.0
    return True


@inline
def _sign(side: int) -> float:
    return 1.0 if side == _BID else -1.0 if side == _ASK else 0.0


@inline
def _set_trade(record: Any, row: Any) -> None:
    if record.price != UNDEFINED_PRICE and not record.flags & SNAPSHOT:
        row.price, row.side = record.price / PRICE_SCALE, _sign(record.side)
        row.size = row.weight = record.size


@inline
def _level(price: int, size: int) -> tuple[float, float]:
    return (nan, 0.0) if price == UNDEFINED_PRICE else (price / PRICE_SCALE, float(size))


@entry
def quote_rows(
    records: Quotes, rows: Rows, start: int, symbols: HashMap, origin: int, style: int, period: int
) -> int:
    """Fill `rows` from `start` on. Returns the index of the first whose symbol is unknown, or their count."""
    for i in range(start, len(records)):
        record, row = records[i], rows[i]
        if not _begin(record, symbols, origin, row):
            return i
        row.flags = record.flags & _DBN_FLAGS | (IF_CHANGED if style & DEEP else 0)
        if style & (CONSOLIDATED | ON_TRADE):  # a venue's quote at its last trade is too stale to combine
            row.venue = ALL_VENUES
        if not (style & ON_TRADE and record.bid_px_00 == record.ask_px_00 == UNDEFINED_PRICE):
            row.bid, row.bid_size = _level(record.bid_px_00, record.bid_sz_00)
            row.ask, row.ask_size = _level(record.ask_px_00, record.ask_sz_00)
        if period:
            row.weight = 0.0
        # A sample repeats the last sale, however old.
        if np.int64(record.ts_event) >= row.time - period if period else record.action == _TRADE:
            _set_trade(record, row)
    return len(records)


@entry
def order_rows(records: Orders, rows: Rows, start: int, symbols: HashMap, origin: int) -> int:
    """`quote_rows` for mbo. Fills change nothing: a cancel or a modify follows each."""
    for i in range(start, len(records)):
        record, row = records[i], rows[i]
        if not _begin(record, symbols, origin, row):
            return i
        row.flags = record.flags & _DBN_FLAGS | BY_ORDER | IF_CHANGED
        row.order, row.limit, row.side = np.int64(record.order_id), record.price, _sign(record.side)
        if record.flags & TOP_OF_BOOK:  # it stands for its whole side, and replaces the one before
            row.order = record.side
        if record.action == _TRADE:
            _set_trade(record, row)
        elif record.action == _CLEAR:
            row.kind = Kind.CLEAR.value
        elif record.action == _CANCEL:
            row.kind, row.size = Kind.CANCEL.value, record.size
        elif record.action in (_ADD, _MODIFY):
            row.kind, row.size = Kind.ORDER.value, record.size * (record.price != UNDEFINED_PRICE)
    return len(records)


@entry
def status_rows(records: Statuses, rows: Rows, start: int, symbols: HashMap, origin: int) -> int:
    """`quote_rows` for status records."""
    for i in range(start, len(records)):
        record, row = records[i], rows[i]
        if not _begin(record, symbols, origin, row):
            return i
        row.flags = IF_CHANGED
        if record.is_trading == _YES or (record.is_trading != _NO and record.action == _TRADING):
            row.kind = Kind.RESUME.value
        elif record.is_trading == _NO or record.action in (_HALT, _PAUSE, _SUSPEND):
            row.kind = Kind.HALT.value
        else:
            row.contract = -Status.UNCHANGED.value
    return len(records)
