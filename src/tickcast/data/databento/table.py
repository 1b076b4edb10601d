"""Databento's CSV and Parquet exports, and the frames of its Python client, to front-month bars."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path

import numpy as np
import orjson
import polars as pl
from databento_dbn import UNDEF_PRICE

from tickcast.data.bars.assemble import Assembly
from tickcast.data.bars.builder import BarBuilder
from tickcast.data.bars.layout import LONG_AGO, Fate, Records
from tickcast.data.bars.merge import Source, merged
from tickcast.data.bars.ticks import Column
from tickcast.data.databento.files import Preview, describe, plan
from tickcast.data.databento.framing import RTYPE_NAMES
from tickcast.data.databento.schemas import SCHEMAS, Schema, stamps, to_rows
from tickcast.data.databento.symbology import Symbology, trades_futures
from tickcast.data.frames import PRICES
from tickcast.data.report import Report
from tickcast.data.resample import CHUNK_ROWS, Built
from tickcast.errors import DataError

Chunks = Callable[[], Iterable[pl.DataFrame]]

GLOBEX_PUBLISHER = 1
_PRICE_COLUMNS = (*PRICES, "price", "bid_px_00", "ask_px_00")
# A billionth of this is no price, and no price is as large: whole numbers past it are fixed-point.
_FIXED_POINT_FROM = 1_000_000


def is_databento(columns: Collection[str]) -> bool:
    """Whether these are the columns of Databento's records."""
    return {"ts_event", "rtype", "instrument_id"} <= set(columns)


def read_tables(
    files: Sequence[tuple[Path | None, Chunks]], interval: int | None, report: Report, keep: str | None = None
) -> Built:
    """Like `read_dbn`, for tables: each is a path, if it has one, and a function that gives its chunks."""
    previews = [_preview(path or "the frame", chunks) for path, chunks in files]
    usable, schema, builder = plan(previews, interval, report)
    sources = [
        Source(preview.first, _rows(path, chunks, schema, builder))
        for preview, (path, chunks) in zip(previews, files, strict=True)
        if preview.schema
    ]
    assembly = Assembly(builder, "bars" if schema.is_bars else "records", schema.book, report, keep)
    assembly.take(merged(sources))
    assembly.close()
    return Built(assembly.finish(describe(usable)), builder)


class _Columns:
    """A table's columns in the types that DBN gives them."""

    def __init__(self, frame: pl.DataFrame, name: Path | str) -> None:
        self.frame, self.name = frame, name

    def __getitem__(self, name: str) -> Column:
        if name not in self.frame.columns:
            raise DataError(f"{self.name} has Databento's columns, but not {name}")
        try:
            return _typed(self.frame[name]).to_numpy()
        except pl.exceptions.PolarsError as error:
            cause = str(error).splitlines()[0]
            raise DataError(f"{self.name} has a value in {name} that cannot be read: {cause}") from error


def _typed(column: pl.Series) -> pl.Series:
    if column.name in ("action", "side"):
        codes = {letter: ord(letter) for letter in "TAB"}
        return column.cast(pl.String).replace_strict(codes, default=0, return_dtype=pl.UInt8)
    if column.dtype == pl.String:
        column = column.replace("", None)
        if column.name.startswith("ts_") and column.str.contains(":", literal=True).any():
            column = column.str.to_datetime(time_unit="ns", time_zone="UTC")
        elif column.name.startswith("ts_"):
            column = column.cast(pl.UInt64)
        else:
            column = column.cast(pl.Float64 if column.str.contains("[.eEnN]").any() else pl.Int64)
    if column.name.startswith("ts_"):
        times = column.dt.epoch("ns") if column.dtype.is_temporal() else column.cast(pl.Int64, strict=False)
        return times.fill_null(-1)
    if column.name not in _PRICE_COLUMNS:
        return column.cast(pl.Int64).fill_null(0)
    if column.dtype.is_integer() and (column.abs().replace(UNDEF_PRICE, 0) >= _FIXED_POINT_FROM).any():
        return column.cast(pl.Int64).fill_null(UNDEF_PRICE)
    prices = column.cast(pl.Float64)
    return prices.set(prices.abs() >= float(UNDEF_PRICE), None)


def _preview(name: Path | str, chunks: Chunks) -> Preview:
    frame = next(filter(len, chunks()), None)
    if frame is None:
        return Preview(name, "no rows", None, LONG_AGO)
    columns = _Columns(frame, name)
    rtype = int(columns["rtype"][0])
    if rtype not in SCHEMAS:
        return Preview(name, RTYPE_NAMES.get(rtype, f"rtype {rtype}"), None, LONG_AGO)
    schema = SCHEMAS[rtype]
    return Preview(name, schema.name, schema, int(stamps(schema, columns)[0].min()))


def _rows(path: Path | None, chunks: Chunks, schema: Schema, builder: BarBuilder) -> Iterator[Records]:
    origin, symbology = builder.new_origin(), None
    for whole in filter(len, chunks()):
        name = path or "the frame"
        symbology = _symbology(path, whole, builder) if symbology is None else symbology
        # A frame that is given whole may be in any order, such as by symbol.
        order = np.argsort(stamps(schema, _Columns(whole, name))[0], kind="stable")
        for start in range(0, len(whole), CHUNK_ROWS):
            columns = _Columns(whole[order[start : start + CHUNK_ROWS]], name)
            if (columns["rtype"] != schema.rtype).any():
                raise DataError(f"{name} mixes {schema.name} with other schemas: keep only one rtype")
            yield to_rows(schema, columns, _contracts(columns, schema, symbology), origin)


def _contracts(columns: _Columns, schema: Schema, symbology: Symbology) -> Column:
    ids = columns["instrument_id"]
    if "symbol" not in columns.frame.columns:
        return symbology.lookup(ids, stamps(schema, columns)[0])
    pairs = pl.DataFrame({"symbol": columns.frame["symbol"].cast(pl.String).fill_null(""), "id": ids})
    distinct = pairs.unique(maintain_order=True)
    numbers = [
        symbology.contract(*pair) if pair[0] else -Fate.UNMAPPED.value for pair in distinct.iter_rows()
    ]
    known = distinct.with_columns(number=pl.Series(numbers, dtype=pl.Int64))
    return pairs.join(known, ["symbol", "id"], "left", maintain_order="left")["number"].to_numpy()


def _symbology(path: Path | None, frame: pl.DataFrame, builder: BarBuilder) -> Symbology:
    """The symbols of a table, with what the JSON files of its download say about them."""
    globex = "publisher_id" in frame.columns and _Columns(frame, "")["publisher_id"][0] == GLOBEX_PUBLISHER
    symbology = Symbology(builder, True if globex else None)
    if path is None:
        return symbology
    request, symbols = path.with_name("metadata.json"), path.with_name("symbology.json")
    try:
        if request.is_file() and (query := orjson.loads(request.read_bytes()).get("query")):
            symbology.futures = globex or trades_futures(query["dataset"])
            symbology.parent = query.get("stype_in") == "parent"
        if "symbol" not in frame.columns and symbols.is_file():
            result = orjson.loads(symbols.read_bytes())["result"]
            symbology.add_dated({symbol: map(_interval, spans) for symbol, spans in result.items()})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"the JSON files of the download beside {path} cannot be read: {error}") from error
    return symbology


def _interval(span: dict[str, str]) -> dict[str, date | str]:
    start, end = date.fromisoformat(span["d0"]), date.fromisoformat(span["d1"])
    return {"start_date": start, "end_date": end, "symbol": str(span["s"])}
