"""The schemas that carry prices, and how their columns become the builder's rows."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import databento_dbn as dbn
import numpy as np
from databento_dbn import RType

from tickcast.data.bars.builder import LATEST
from tickcast.data.bars.layout import Fate, Records, blank_rows
from tickcast.data.bars.ticks import Column, mark_undefined, set_book, set_prices
from tickcast.data.databento.framing import RTYPE_NAMES, Run
from tickcast.data.databento.publishers import VENUES
from tickcast.data.frames import BOOK, PRICES
from tickcast.data.options import DAY, HOUR, MINUTE, SECOND
from tickcast.errors import DataError

_FIRST_TIME = 1  # Databento writes an unknown time as 0, or as the largest number
_END_OF_DAY = int(RType.OHLCV_EOD)


class Columns(Protocol):
    """Databento's fields by name: DBN records, or a table's columns."""

    def __getitem__(self, name: str, /) -> Any: ...


@dataclass(frozen=True)
class Schema:
    """A kind of record. `period` is the length of its bars or samples, and 0 for events."""

    rtype: int
    message: Any
    period: int = 0
    book: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return RTYPE_NAMES[self.rtype]

    @property
    def is_bars(self) -> bool:
        return self.message is dbn.OHLCVMsg

    @property
    def clock(self) -> str:
        """The field that Databento sorts, maps symbols and builds its own bars by."""
        return "ts_event" if self.is_bars else "ts_recv"

    @property
    def natural_interval(self) -> int:
        """The size of the bars that it gives unless another is asked for."""
        return self.period if self.is_bars else MINUTE


_QUOTES = ("spread", "imbalance")
SCHEMAS = {
    int(rtype): Schema(int(rtype), *rest)
    for rtype, *rest in list[Any](
        [
            (RType.OHLCV_1S, dbn.OHLCVMsg, SECOND),
            (RType.OHLCV_1M, dbn.OHLCVMsg, MINUTE),
            (RType.OHLCV_1H, dbn.OHLCVMsg, HOUR),
            (RType.OHLCV_1D, dbn.OHLCVMsg, DAY),
            (RType.OHLCV_EOD, dbn.OHLCVMsg, DAY),
            (RType.MBP_0, dbn.TradeMsg, 0, ("signed_volume",)),
            (RType.MBP_1, dbn.MBP1Msg, 0, BOOK),  # tbbo too
            (RType.MBP_10, dbn.MBP10Msg, 0, BOOK),
            (RType.CMBP_1, dbn.CMBP1Msg, 0, BOOK),
            (RType.TCBBO, dbn.CMBP1Msg, 0, BOOK),
            (RType.BBO_1S, dbn.BBOMsg, SECOND, _QUOTES),
            (RType.BBO_1M, dbn.BBOMsg, MINUTE, _QUOTES),
            (RType.CBBO_1S, dbn.CBBOMsg, SECOND, _QUOTES),
            (RType.CBBO_1M, dbn.CBBOMsg, MINUTE, _QUOTES),
        ]
    )
}


@cache
def _layout(message: Any) -> np.dtype[Any]:
    """The library's own layout of a record, with one-letter fields as numbers."""
    return np.dtype([(name, "u1" if kind == "S1" else kind) for name, kind in message._dtypes])


def view(run: Run) -> Records:
    """The records of `run`, not copied. They are longer than their layout when `ts_out` follows."""
    layout = _layout(SCHEMAS[run.rtype].message)
    if run.size < layout.itemsize:
        raise DataError(f"a {RTYPE_NAMES[run.rtype]} record is damaged: it has only {run.size} bytes")
    return np.ndarray(len(run.data) // run.size, layout, run.data, strides=run.size)


def _price(column: Column) -> Column:
    """Prices in their own units, NaN where undefined. Integers are fixed-point."""
    if column.dtype.kind == "f":
        return column
    prices = column / dbn.FIXED_PRICE_SCALE
    prices[column == dbn.UNDEF_PRICE] = np.nan
    return prices


def stamps(schema: Schema, columns: Columns) -> tuple[Column, Column]:
    """Each record's time, and where it is undefined. Those borrow the first sound time, to stay in range."""
    times = columns[schema.clock].astype(np.int64)
    undefined = (times < _FIRST_TIME) | (times > LATEST)
    if undefined.any():
        times[undefined] = _FIRST_TIME if undefined.all() else times[undefined.argmin()]
    return times, undefined


def to_rows(schema: Schema, columns: Columns, contracts: Column, origin: int) -> Records:
    """The builder's rows for records whose instruments have the numbers `contracts`."""
    times, undefined = stamps(schema, columns)
    rows = blank_rows(len(times))
    rows["time"], rows["contract"], rows["origin"] = times, contracts, origin
    if schema.is_bars:
        rows["span"], rows["volume"], rows["weight"] = schema.period, columns["volume"], columns["volume"]
        for name in PRICES:
            rows[name] = prices = _price(columns[name])
            undefined |= np.isnan(prices)
    elif schema.period:
        # A sample is stamped with the end of its period, and its last sale may be from long before.
        fresh = columns["ts_event"].astype(np.int64) >= times - schema.period
        set_prices(rows, _book(rows, columns), 0.0)
        rows["time"], rows["span"], rows["weight"] = times - 1, 1, columns["size"] * fresh
        undefined |= np.isnan(rows["close"])
    else:
        if "spread" in schema.book:
            _book(rows, columns)
        is_trade, side, size = columns["action"] == ord("T"), columns["side"], columns["size"]
        set_prices(rows, np.where(is_trade, _price(columns["price"]), np.nan), size)
        rows["signed_volume"] = ((side == ord("B")).astype(np.float64) - (side == ord("A"))) * size
        undefined |= is_trade & np.isnan(rows["close"])
    venues = VENUES.take(columns["publisher_id"], mode="clip")
    if np.count_nonzero(venues):
        mark_undefined(rows, venues < 0, Fate.OFF_MARKET)
        if schema.period and schema.message is not dbn.CBBOMsg:  # events add up, and a CBBO is of all venues
            rows["venue"] = np.maximum(venues, 0)
    mark_undefined(rows, undefined)
    if schema.is_bars and schema.rtype != _END_OF_DAY:
        # NumPy divides by a constant several times faster than it takes a remainder.
        mark_undefined(rows, times // schema.period * schema.period != times, Fate.OFF_GRID)
    return rows


def _book(rows: Records, columns: Columns) -> Column:
    bid, ask = _price(columns["bid_px_00"]), _price(columns["ask_px_00"])
    return set_book(rows, bid, ask, columns["bid_sz_00"], columns["ask_sz_00"])
