"""Delimited text to chunks of string cells: compression, separator, title lines and header."""

import bz2
import csv
import gzip
import io
import lzma
import math
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import IO, Any

import polars as pl

from tickcast.data.tables.columns import KNOWN, PRICES, find, key
from tickcast.data.tables.table import ROW
from tickcast.errors import DataError

BLOCK_CHARACTERS = 16 << 20
MAX_LINE = 1 << 20
MAX_COLUMNS = 20_000
_HEAD_LINES = 200
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SURPLUS = " surplus"
_NUMERIC = re.compile(r"[-+$]?\.?\d[\d\s.,:/+\-TZeE]*")
_DAMAGED = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, UnicodeError, csv.Error)


@dataclass(frozen=True)
class Layout:
    """How a text file is laid out."""

    encoding: str
    separator: str
    # Lines above the data: titles, and the header rows.
    skip: int
    titles: int
    names: tuple[str, ...]
    has_header: bool = True
    # Each column's instrument, where a second header row gives one, as yfinance writes.
    tickers: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        """The names of the frame's columns."""
        return unique_names(self.names)


def unique_names(names: Sequence[str]) -> list[str]:
    """`names`, with a number after blank and repeated ones. The first of a repeated name keeps it."""
    seen: Counter[str] = Counter()
    unique = []
    for name in names:
        seen[name] += 1
        unique.append(name if name and seen[name] == 1 else f"{name}#{seen[name]}")
    return unique


def sniff(path: Path, wanted: Sequence[str]) -> Layout:
    """The layout of a file, from its first lines. `wanted` are columns that the user named."""
    from charset_normalizer import from_bytes

    with _opened(path) as stream:
        head = stream.read(MAX_LINE) + stream.readline(MAX_LINE)
    # The padding completes a UTF-16 line end.
    head += b"\0" * (len(head) > MAX_LINE and len(head) % 2)
    matches = from_bytes(head, cp_isolation=_ENCODINGS, threshold=math.inf)
    # The library's own ranking goes by language, which numbers have none of.
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or "\0" in str(match)[:4096]:
        raise DataError(f"{path} is not a table: it is neither DBN, Parquet, nor text in UTF-8 or UTF-16")
    lines = list(islice(io.StringIO(str(match).lstrip("\ufeff"), newline=None), _HEAD_LINES))
    separator = _separator(path, lines)
    try:
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]
    except csv.Error as error:
        raise DataError(f"{path} is not a table: {error}") from error
    if max(map(len, rows)) > MAX_COLUMNS:
        raise DataError(f"{path} has over {MAX_COLUMNS:,} columns, which is the limit")
    return _layout(path, match.encoding, separator, [[cell.strip() for cell in row] for row in rows], wanted)


def chunks(path: Path, layout: Layout) -> Iterator[pl.DataFrame]:
    """The rows below the header as strings, with their line numbers in `ROW`."""
    line = layout.skip + 1
    with _opened(path) as stream, io.TextIOWrapper(stream, layout.encoding) as text:
        for _ in range(layout.skip):
            text.readline()
        while block := text.read(BLOCK_CHARACTERS) + text.readline(MAX_LINE):
            # A quoted cell may hold line ends.
            quotes, rest = block.count('"'), list[str]()
            while quotes % 2 and len(rest) < _HEAD_LINES and (more := text.readline(MAX_LINE)):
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


def _separator(path: Path, lines: list[str]) -> str:
    body = [line for line in lines if re.search(r"\d", line)]
    if not body:
        raise DataError(f"{path} holds no rows of data")
    # The middle lines are data, whatever titles and footers there are.
    edge = (len(body) + 1) // 4
    sample = "".join(line[:4096] for line in body[edge : len(body) - edge][-20:])
    sniffer = csv.Sniffer()
    # Commas come last, since they are also the decimal mark of files that use the others.
    sniffer.preferred = ["\t", ";", "|", ","]
    for text, candidates in ((sample, "\t;|,"), (body[len(body) // 2][:4096], "\t;|,"), (sample, " ")):
        try:
            return sniffer.sniff(text, candidates).delimiter
        except csv.Error:
            continue
    raise DataError(f"{path} is not a table: no comma, semicolon, tab, bar or space separates its columns")


def _layout(
    path: Path, encoding: str, separator: str, rows: list[list[str]], wanted: Sequence[str]
) -> Layout:
    known = KNOWN | {key(name) for name in wanted}
    filled = [sum(map(bool, row)) for row in rows]
    numeric = [sum(bool(_NUMERIC.fullmatch(cell)) for cell in row) for row in rows]
    width = mode([n for n, cells in zip(filled, numeric, strict=True) if cells] or filled)
    data = [i for i, cells in enumerate(numeric) if cells > 1 and 2 * filled[i] > width]
    above = range(data[0] + 1 if data else len(rows))
    # The header is the row with the most known names, and of those the fullest.
    scores = [(len({key(cell) for cell in rows[i]} & known), filled[i], -i) for i in above]
    header = -max(scores)[2]
    if data and scores[header][0] < 2:
        prose = [i for i in above[:-1] if filled[i] >= width - 1 and not numeric[i]]
        if not prose and not scores[data[0]][0]:
            titles = sum(map(bool, filled[: data[0]]))
            return Layout(encoding, separator, data[0], titles, _implied(path, rows[data[0]]), False)
        header = prose[-1] if prose else data[0]
    names, skip, tickers = list(rows[header]), header + 1, []
    titles = sum(map(bool, filled[:header]))
    # pandas writes each level of its columns on a row, and then the index's name on a row of its own.
    for i in range(max(header - 1, 0), min(header + 2, len(rows))):
        index = next((j for j, cell in enumerate(rows[i]) if cell in ("Ticker", "Symbols")), None)
        if i != header and index is not None and len(rows[i]) == len(names) and not numeric[i]:
            tickers, skip, titles = list(rows[i]), max(skip, i + 1), titles - (i < header)
            names[index], tickers[index] = "Date", ""
            skip += any(find(row[index : index + 1], "stamp", "date") for row in rows[skip : skip + 1])
    return Layout(encoding, separator, skip, titles, tuple(names), True, tuple(tickers))


def _implied(path: Path, row: list[str]) -> tuple[str, ...]:
    """The columns of a file with no header: [symbol], date, [time], open, high, low, close, [volume]."""
    names = ["symbol", "date"] if re.fullmatch(r"[^\d\s]\S*", row[0]) else ["date"]
    after = row[len(names) :]
    if after and re.fullmatch(r"\d{1,2}:\d\d.*|0\d{3,5}", after[0]):
        names.append("time")
    if len(row) - len(names) < len(PRICES):
        raise DataError(f"{path} has no header, and too few columns for bars: add a line that names them")
    names += [*PRICES, "volume"]
    return tuple(names[: len(row)] + [""] * (len(row) - len(names)))


def _zip_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        files = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        tables = [name for name in files if name.lower().endswith(".csv")] or files
        if len(tables) != 1:
            raise DataError(f"{path} holds {len(tables)} files: unpack it, and name the folder")
        return archive.open(tables[0])


def _zstd(path: Path) -> IO[bytes]:
    # Arrow's reader raises on a truncated frame, where zstandard's ends in silence.
    import pyarrow

    return io.BufferedReader(pyarrow.input_stream(path, compression="zstd"))


OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _zip_member,
    ".zst": _zstd,
}


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        opener = OPENERS.get(path.suffix.lower())
        with opener(path) if opener else path.open("rb") as stream:
            yield stream
    except _DAMAGED as error:
        raise DataError(f"{path} is truncated, damaged or unreadable: {error}") from error
