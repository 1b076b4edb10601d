"""Delimited text to chunks of string cells."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from tickcast.data.tables.compression import check_expansion, opened
from tickcast.data.tables.layout import HEAD_LINES, MAX_LINE, Layout
from tickcast.data.tables.table import ROW
from tickcast.errors import DataError

BLOCK_CHARACTERS = 16 << 20
_SURPLUS = " surplus"


def chunks(path: Path, layout: Layout) -> Iterator[pl.DataFrame]:
    """The rows below the header as strings, with their line numbers in `ROW`."""
    try:
        yield from _chunks(path, layout)
    except UnicodeError as error:
        raise DataError(
            f"{path} is not all {layout.encoding} text: give its --encoding, or save it as UTF-8"
        ) from error


def _chunks(path: Path, layout: Layout) -> Iterator[pl.DataFrame]:
    line = layout.skip + 1
    with opened(path) as stream, io.TextIOWrapper(stream, layout.encoding) as text:
        for _ in range(layout.skip):
            text.readline()
        while block := text.read(BLOCK_CHARACTERS) + text.readline(MAX_LINE):
            check_expansion(path, stream.tell())
            # A quoted cell may hold line ends.
            quotes, rest = block.count('"'), list[str]()
            while quotes % 2 and len(rest) < HEAD_LINES and (more := text.readline(MAX_LINE)):
                quotes += more.count('"')
                rest.append(more)
            block = "".join([block.removeprefix("\ufeff"), *rest])
            yield _parse(path, layout, block, line)
            line += block.count("\n")


def _parse(path: Path, layout: Layout, block: str, line: int) -> pl.DataFrame:
    separator, columns = layout.separator, layout.columns
    if separator == " ":
        block = re.sub(r"(?m)^ +| +$|(?<= ) +", "", block)
    elif f'{separator} "' in block:
        block = block.replace(f'{separator} "', f'{separator}"')
    try:
        frame = pl.read_csv(
            block.encode(),
            has_header=False,
            separator=separator,
            schema=dict.fromkeys([*columns, _SURPLUS], pl.String),
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
            row_index_name=ROW,
            row_index_offset=line,
            raise_if_empty=False,
        )
    except pl.exceptions.PolarsError as error:
        odd = (number for number, text in enumerate(block.split("\n"), line) if text.count('"') % 2)
        place = next((f", line {number}" for number in odd), "")
        raise DataError(
            f"{path}{place}: a quote is out of place ({str(error).splitlines()[0][:120]})"
        ) from error
    # A surplus cell shifts its neighbours into the wrong columns. Footers are prose, and may have any.
    wide = frame.filter(pl.col(_SURPLUS).str.strip_chars() != "").filter(
        pl.any_horizontal(pl.col(columns).str.contains(r"^\s*-?\d[\d.,]*\s*$"))
    )
    if wide.height:
        raise DataError(
            f"{path}, line {wide[ROW][0]}: more cells than the {len(columns)} columns; "
            f"a value that holds {separator!r} must be in quotes"
        )
    *_, previous, last = f"\n{block[-MAX_LINE:]}".rsplit("\n", 2)
    cells = [len(row) for row in csv.reader([previous, last], delimiter=separator)]
    if last[:1].isdigit() and 1 < cells[1] < min(cells[0], len(columns)):
        raise DataError(f"{path}, line {frame[ROW][-1]}: the file is truncated in the middle of a row")
    return frame.drop(_SURPLUS)
