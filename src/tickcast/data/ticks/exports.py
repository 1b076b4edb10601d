"""Databento's CSV and Parquet exports, and the frames of its Python client, as sources of rows.

Their columns are packed back into DBN records, so that one piece of code reads both.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from tickcast.data.bars.layout import Records
from tickcast.data.databento.framing import RTYPE_NAMES
from tickcast.data.databento.symbology import Symbology
from tickcast.data.databento.table import (
    _Columns,
    _has_symbols,
    _is_as_recorded,
    _request,
    _side_file,
    _symbology,
)
from tickcast.data.options import ReadOptions
from tickcast.data.report import Report
from tickcast.data.tables.market import databento_records
from tickcast.data.tables.sources import Source
from tickcast.data.ticks.dbn import FORMATS, MBO_RTYPE, TBBO, Converter, lookup
from tickcast.data.ticks.files import Preview
from tickcast.data.ticks.front import Contracts
from tickcast.data.ticks.layout import ROW, Status
from tickcast.data.ticks.orders import PRICE_SCALE
from tickcast.data.ticks.records import UNDEFINED_PRICE
from tickcast.data.ticks.tables import BLOCK_ROWS
from tickcast.errors import DataError

_LETTERS = ("action", "side", "is_trading")
_PRICES = ("price", "bid_px_00", "ask_px_00")
_OPTIONAL = ("flags", "action")  # samples have no action
_UNUSED = ("length", "depth", "ts_in_delta", "sequence", "channel_id", "reason", "trading_event")


def preview(source: Source, options: ReadOptions) -> Preview:
    """A glance at the start of a table."""
    frame = next(filter(len, databento_records(source, options, Report())()), None)
    if frame is None:
        return Preview(source.label, "no rows", None)
    columns = _Columns(frame, source.label)
    rtype = int(columns["rtype"][0])
    schema = RTYPE_NAMES.get(rtype, f"rtype {rtype}")
    if rtype not in FORMATS:
        return Preview(source.label, schema, None)
    return Preview(source.label, schema, rtype, int(columns["ts_recv"].min()))


def rows(
    source: Source, rtype: int, contracts: Contracts, options: ReadOptions, report: Report
) -> Iterator[Records]:
    """The table's rows."""
    origin, form, symbology, named = contracts.new_origin(), FORMATS[rtype], None, False
    for frame in filter(len, databento_records(source, options, report)()):
        columns = _Columns(frame, source.label)
        if (columns["rtype"] != rtype).any():
            raise DataError(f"{source.label} mixes {RTYPE_NAMES[rtype]} with other schemas: keep one rtype")
        records = _records(columns, form.layout)
        if symbology is None:
            request = _side_file(source.path, "metadata.json", _request)
            symbology = _symbology(source.path, frame, contracts, request)
            named = _has_symbols(frame, symbology)
            # tbbo has the record type of mbp-1, and nothing but trades.
            if RTYPE_NAMES[rtype] == "mbp-1" and (records["action"] == ord("T")).all():
                form = TBBO
        converter = _by_symbol(frame, records, symbology) if named else Converter(partial(lookup, symbology))
        records = _in_order(records, by_order=rtype == MBO_RTYPE)
        for start in range(0, len(records), BLOCK_ROWS):
            block = records[start : start + BLOCK_ROWS]
            yield converter.fill(np.empty(len(block), ROW), block, form, origin)


def _by_symbol(frame: pl.DataFrame, records: Records, symbology: Symbology) -> Converter:
    """A converter that goes by the `symbol` column. Each pair of symbol and id gets an id of its own."""
    pairs = pl.DataFrame({"symbol": frame["symbol"].cast(pl.String), "id": records["instrument_id"].copy()})
    distinct = pairs.unique(maintain_order=True).with_row_index()
    joined = pairs.join(distinct, ["symbol", "id"], "left", nulls_equal=True, maintain_order="left")
    records["instrument_id"] = joined["index"].to_numpy()
    numbers = [
        symbology.contract(symbol, number) if symbol else -Status.UNMAPPED.value
        for _, symbol, number in distinct.iter_rows()
    ]
    return Converter(lambda index, _: numbers[index])


def _in_order(records: Records, *, by_order: bool) -> Records:
    """The records by time. A feed's own order stays, and orders keep theirs unless sorted by symbol."""
    times, ids = records["ts_recv"].astype(np.int64), records["instrument_id"]
    if _is_as_recorded(times):
        return records
    by_symbol = np.count_nonzero(ids[1:] != ids[:-1]) == len(np.unique(ids)) - 1 > 0
    return records if by_order and not by_symbol else records.take(np.argsort(times, kind="stable"))


def _records(columns: _Columns, layout: np.dtype[np.void]) -> Records:
    frame = columns.frame
    records = np.zeros(len(frame), layout)
    for name in layout.names or ():
        if name in _UNUSED or (name in _OPTIONAL and name not in frame.columns):
            continue
        if name in _LETTERS and name in frame.columns:
            text = frame[name].cast(pl.String)
            codes = {word: _code(word) for word in text.unique().drop_nulls()}
            records[name] = text.replace_strict(codes, default=0, return_dtype=pl.UInt16).to_numpy()
        elif name == "order_id" and name in frame.columns:  # it may not fit 63 bits
            records[name] = frame[name].cast(pl.UInt64, strict=False).fill_null(0).to_numpy()
        elif name in _PRICES and (prices := columns[name]).dtype.kind == "f":
            fixed = np.rint(np.nan_to_num(prices) * PRICE_SCALE).astype(np.int64)
            records[name] = np.where(np.isnan(prices), UNDEFINED_PRICE, fixed)
        else:
            records[name] = columns[name]
    return records


def _code(word: str) -> int:
    """A letter's code. A status record's action is a number already."""
    return int(word) % 256 if word.isdecimal() else ord(word[:1] or "\0") % 256
