"""A file or a frame as a source of tables."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any

import polars as pl

from tickcast.data.frames import PRICES
from tickcast.data.report import Report
from tickcast.data.tables import text
from tickcast.data.tables.columns import find, lookup
from tickcast.data.tables.layout import sniff, unique_names
from tickcast.data.tables.paths import DEFAULT_NAME, as_text, series_name
from tickcast.data.tables.table import ROW, Table
from tickcast.data.tables.workbook import read_workbook
from tickcast.errors import DataError

CHUNK_ROWS = 1 << 20
# Parquet and Arrow files pack rows this tightly only if they repeat.
MAX_ROWS_A_BYTE = 20
_SCANNERS: dict[bytes, Callable[..., pl.LazyFrame]] = {b"PAR1": pl.scan_parquet, b"ARRO": pl.scan_ipc}
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


@dataclass(frozen=True)
class Source:
    """One file or frame. `tables` reads it afresh at each call, a chunk at a time."""

    label: str
    name: str
    columns: Sequence[str]
    tables: Callable[[], Iterator[Table]]
    path: Path | None = None
    has_header: bool = True

    def has(self, names: str | None) -> bool:
        """Whether it has each of the columns that `names` lists between commas."""
        return bool(names) and all(lookup(self.columns, name) for name in str(names).split(","))


def open_source(
    item: Any, wanted: Sequence[str], report: Report, encoding: str | None = None, name: str | None = None
) -> Source:
    """A file or frame as a source. `wanted` are columns that the user named: they mark the header."""
    if not isinstance(item, Path):
        return _frame(item)
    label, name = as_text(item), name or series_name(item)
    with item.open("rb") as file:
        magic = file.read(4)
    if magic in _SCANNERS:
        return _columnar(item, name, _SCANNERS[magic])
    if item.suffix.lower() == ".xlsx":
        return _workbook(item, name, wanted, report)
    if item.suffix.lower() in (".xls", ".ods", ".json", ".jsonl"):
        raise DataError(f"{item} is not a format that tickcast reads: save it as CSV, Parquet or .xlsx")
    if item.suffix.lower() == ".safetensors":
        raise DataError(f"{item} is a model, not data: backtest takes it as --model, and predict first")
    if item.suffix.lower() in (".parquet", ".pq"):
        raise DataError(f"{item} is empty, damaged or not a Parquet file")
    layout = sniff(item, wanted, encoding)
    header = "a header" if layout.has_header else "no header"
    report.note(f"text with {header}, separated by {_SEPARATORS[layout.separator]}")
    report.drop("title lines", layout.titles)

    def tables() -> Iterator[Table]:
        blank = Table(pl.DataFrame(), label, name, separator=layout.separator)
        for frame in text.chunks(item, layout):
            yield from _by_ticker(blank.having(frame), layout.names, layout.tickers)

    return Source(label, name, layout.columns, tables, item, layout.has_header)


def _workbook(path: Path, name: str, wanted: Sequence[str], report: Report) -> Source:
    frame, layout = read_workbook(path, wanted)
    report.drop("title lines", layout.titles)
    table = Table(frame, as_text(path), name)
    tables = partial(_by_ticker, table, layout.names, layout.tickers)
    return Source(table.label, name, layout.columns, tables, path, layout.has_header)


def _columnar(path: Path, name: str, scanner: Callable[..., pl.LazyFrame]) -> Source:
    def scanned(query: Callable[[pl.LazyFrame], pl.LazyFrame]) -> pl.DataFrame:
        try:
            # Polars takes only paths that are valid UTF-8, so it is given the open file.
            with path.open("rb") as file:
                return query(scanner(file)).collect()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise DataError(f"{path} is truncated or damaged: {str(error).splitlines()[0]}") from error

    rows = scanned(methodcaller("select", pl.len())).item()
    if rows > max(1 << 20, MAX_ROWS_A_BYTE * path.stat().st_size):
        raise DataError(
            f"{path} packs {rows:,} rows at over {MAX_ROWS_A_BYTE} a byte, which is the limit: "
            "if they are sound, read them with Polars and pass the frame"
        )

    def tables() -> Iterator[Table]:
        blank = Table(pl.DataFrame(), as_text(path), name)
        for start in range(0, max(rows, 1), CHUNK_ROWS):
            frame = scanned(methodcaller("slice", start, CHUNK_ROWS))
            yield blank.having(frame.with_row_index(ROW, start + 1))

    return Source(as_text(path), name, scanned(methodcaller("head", 0)).columns, tables, path)


def _frame(item: Any) -> Source:
    names: Sequence[str] = ()
    tickers: Sequence[str] = ()
    if isinstance(item, pl.DataFrame | pl.LazyFrame):
        frame = item.collect() if isinstance(item, pl.LazyFrame) else item
    elif any(kind.__module__.startswith("pandas") for kind in type(item).__mro__) and hasattr(item, "ndim"):
        frame, names, tickers = _from_pandas(item)
    else:
        raise DataError(
            f"data must be a path, a Polars or pandas frame, or a list of them, not {type(item).__name__}"
        )
    table = Table(frame.with_row_index(ROW), "the frame", DEFAULT_NAME)
    return Source(table.label, table.name, frame.columns, lambda: _by_ticker(table, names, tickers))


def _from_pandas(item: Any) -> tuple[pl.DataFrame, list[str], list[str]]:
    """The frame with its index as columns, and, for two levels of columns, their names and tickers."""
    import pandas as pd

    data = pd.DataFrame(item)
    levels = [[str(name) for name in data.columns.get_level_values(i)] for i in range(data.columns.nlevels)]
    names, tickers = [*levels, []][:2] if find(levels[0], *PRICES) or len(levels) == 1 else levels[1::-1]
    columns = [data.iloc[:, i] for i in range(data.shape[1])]
    for i, name in enumerate(data.index.names):
        level = data.index.get_level_values(i)
        if name not in names and (name is not None or not pd.api.types.is_numeric_dtype(level)):
            columns, names = [pd.Series(level), *columns], [str(name or f"index{i}"), *names]
            tickers = ["", *tickers] if tickers else []
    converted = {}
    for name, column in zip(unique_names(names), columns, strict=True):
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        is_category = isinstance(column.dtype, pd.CategoricalDtype)
        # Object columns may hold anything, and are read as their text would be.
        cells = pl.Series(column.astype("string") if is_category or column.dtype == object else column)
        converted[name] = cells.cast(pl.Categorical) if is_category else cells
    return pl.DataFrame(converted), names, tickers


def _by_ticker(table: Table, names: Sequence[str], tickers: Sequence[str]) -> Iterator[Table]:
    """A table for each instrument of a table that has them side by side."""
    if not tickers:
        yield table
    for ticker in filter(None, dict.fromkeys(tickers)):
        own = zip(table.columns, names, tickers, strict=True)
        columns = {name: pl.col(column) for column, name, owner in own if owner in ("", ticker)}
        if find(columns, *PRICES, "adjusted"):
            yield replace(table, frame=table.frame.select(ROW, **columns), name=ticker, named=True)
