"""Databento's CSV and Parquet exports, and the frames of its Python client, to front-month bars."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
import polars as pl
from databento_dbn import UNDEF_PRICE

from tickcast.data.bars.assemble import Assembly
from tickcast.data.bars.builder import BarBuilder
from tickcast.data.bars.layout import LONG_AGO, Fate, Records
from tickcast.data.bars.merge import Source, merged
from tickcast.data.bars.ticks import Column
from tickcast.data.databento.files import Ending, Preview, close, describe, plan
from tickcast.data.databento.framing import RTYPE_NAMES
from tickcast.data.databento.publishers import DATASETS
from tickcast.data.databento.schemas import SCHEMAS, Schema, stamps, to_rows
from tickcast.data.databento.symbology import Symbology, trades_futures
from tickcast.data.frames import PRICES
from tickcast.data.options import parse_time
from tickcast.data.report import Report
from tickcast.data.resample import CHUNK_ROWS, Built
from tickcast.errors import DataError

Chunks = Callable[[], Iterable[pl.DataFrame]]

_PRICE_COLUMNS = (*PRICES, "price", "bid_px_00", "ask_px_00")
# A billionth of this is no price, and no price is as large: whole numbers past it are fixed-point.
_FIXED_POINT_FROM = 1_000_000


def is_databento(columns: Collection[str]) -> bool:
    """Whether these are the columns of Databento's records."""
    return {"ts_event", "rtype", "instrument_id"} <= set(columns)


def read_tables(
    files: Sequence[tuple[Path | None, Chunks]],
    interval: int | None,
    report: Report,
    keep: str | None = None,
    zone: str | None = None,
) -> Built:
    """Like `read_dbn`, for tables: each is a path, if it has one, and a function that gives its chunks."""
    previews = [_preview(path or "the frame", chunks) for path, chunks in files]
    usable, schema, builder = plan(previews, interval, report, zone)
    assembly = Assembly(builder, "bars" if schema.is_bars else "records", schema.book, report, keep)
    endings: list[Ending] = []
    sources = [
        Source(preview.first, assembly.screened(_rows(path, chunks, schema, builder, endings)))
        for preview, (path, chunks) in zip(previews, files, strict=True)
        if preview.schema
    ]
    assembly.take(merged(sources))
    close(assembly, endings, report)
    return Built(assembly.finish(describe(usable)), builder)


class _Columns:
    """A table's columns in the types that DBN gives them."""

    def __init__(self, frame: pl.DataFrame, name: Path | str) -> None:
        self.frame, self.name = frame, name

    def __getitem__(self, name: str) -> Column:
        if name not in self.frame.columns:
            if name == "publisher_id":
                return np.zeros(len(self.frame), np.int64)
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


def _rows(
    path: Path | None, chunks: Chunks, schema: Schema, builder: BarBuilder, endings: list[Ending]
) -> Iterator[Records | None]:
    origin, name, symbology, named, count = builder.new_origin(), path or "the frame", None, False, 0
    request = _side_file(path, "metadata.json", _request)
    for whole in filter(len, chunks()):
        if symbology is None:
            symbology = _symbology(path, whole, builder, request)
            named = _has_symbols(whole, symbology)
        count += len(whole)
        times = stamps(schema, _Columns(whole, name))[0]
        if not _is_as_recorded(times):
            whole = whole[np.argsort(times, kind="stable")]
            yield None
        for part in whole.iter_slices(CHUNK_ROWS):
            columns = _Columns(part, name)
            if (columns["rtype"] != schema.rtype).any():
                raise DataError(f"{name} mixes {schema.name} with other schemas: keep only one rtype")
            if named:
                contracts = _by_symbol(columns, symbology)
            else:
                contracts = symbology.lookup(columns["instrument_id"], stamps(schema, columns)[0])
            yield to_rows(schema, columns, contracts, origin)
    # A table alone does not say where its request ended, so it may be a sample.
    is_whole = request is not None and not 0 < request.limit <= count
    endings.append(Ending(request.end if request and is_whole else LONG_AGO, not is_whole))


def _is_as_recorded(times: Column) -> bool:
    """Whether only a few lone stamps are ahead of their place. A frame may be in any order, as by symbol."""
    ahead = np.r_[times[:-1] > times[1:], False]
    rest = times[~ahead]
    return 10 * len(rest) >= 9 * len(times) and bool((rest[:-1] <= rest[1:]).all())


def _by_symbol(columns: _Columns, symbology: Symbology) -> Column:
    symbols = columns.frame["symbol"].cast(pl.String).fill_null("")
    pairs = pl.DataFrame({"symbol": symbols, "id": columns["instrument_id"]})
    distinct = pairs.unique(maintain_order=True)
    numbers = [
        symbology.contract(*pair) if pair[0] else -Fate.UNMAPPED.value for pair in distinct.iter_rows()
    ]
    known = distinct.with_columns(number=pl.Series(numbers, dtype=pl.Int64))
    return pairs.join(known, ["symbol", "id"], "left", maintain_order="left")["number"].to_numpy()


def _has_symbols(frame: pl.DataFrame, symbology: Symbology) -> bool:
    """Whether a column names the instruments. An export with no names leaves it empty, or repeats the ids."""
    if "symbol" not in frame.columns:
        return False
    symbols = frame["symbol"].cast(pl.String).fill_null("")
    may_be_ids = symbology.futures is not None  # elsewhere, as in Tokyo, tickers are numbers
    return (symbols != "").any() and not (may_be_ids and symbols[0] == str(frame["instrument_id"][0]))


class _Request(NamedTuple):
    """What a download's `metadata.json` says was asked for. `limit` is 0 if there was none."""

    dataset: str
    stype_in: str | None
    end: int
    limit: int


def _request(document: Any) -> _Request | None:
    if not (query := document.get("query")):
        return None
    end = parse_time(query["end"]) if query.get("end") else LONG_AGO
    return _Request(query["dataset"], query.get("stype_in"), end, int(query.get("limit") or 0))


def _side_file[T](path: Path | None, name: str, parse: Callable[[Any], T]) -> T | None:
    """What `parse` makes of the JSON file `name` beside `path`, if there is one."""
    if path is None or not path.with_name(name).is_file():
        return None
    try:
        return parse(orjson.loads(path.with_name(name).read_bytes()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"the JSON files of the download beside {path} cannot be read: {error}") from error


def _symbology(
    path: Path | None, frame: pl.DataFrame, builder: BarBuilder, request: _Request | None
) -> Symbology:
    """The symbols of a table, with what its publisher and the JSON files of its download say about them."""
    publisher = int(_Columns(frame.head(1), path or "the frame")["publisher_id"][0])
    dataset = DATASETS.get(publisher, request.dataset if request else "")
    stype_in = request and request.stype_in
    symbology = Symbology(builder, trades_futures(dataset), stype_in == "parent")

    def add(document: Any) -> None:
        mappings = {symbol: map(_interval, spans) for symbol, spans in document["result"].items()}
        symbology.add_dated(mappings, document.get("stype_in", stype_in) == "instrument_id")

    if "symbol" not in frame.columns:
        _side_file(path, "symbology.json", add)
    return symbology


def _interval(span: dict[str, str]) -> dict[str, date | str]:
    start, end = date.fromisoformat(span["d0"]), date.fromisoformat(span["d1"])
    return {"start_date": start, "end_date": end, "symbol": str(span["s"])}
