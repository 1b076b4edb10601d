"""How a text file is laid out: its encoding, separator, title lines and header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from statistics import mode

from tickcast.data.frames import PRICES
from tickcast.data.tables.columns import KNOWN, check_not_wide, find, key
from tickcast.data.tables.compression import opened
from tickcast.errors import DataError

MAX_LINE = 1 << 20
MAX_COLUMNS = 20_000
HEAD_LINES = 200
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_NUMERIC = re.compile(r"[-+$]?\.?\d[\d\s.,:/+\-TZeE]*")


@dataclass(frozen=True)
class Layout:
    """How a text file is laid out."""

    # Lines above the data: titles, and the header rows.
    skip: int
    titles: int
    names: tuple[str, ...]
    has_header: bool = True
    # Each column's instrument, where a second header row gives one, as yfinance writes.
    tickers: tuple[str, ...] = ()
    encoding: str = "utf_8"
    separator: str = ","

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


def sniff(path: Path, wanted: Sequence[str], encoding: str | None = None) -> Layout:
    """The layout of a file, from its first lines. `wanted` are columns that the user named."""
    with opened(path) as stream:
        head = stream.read(MAX_LINE)
        # Whole lines and an even length, so that no character is cut in UTF-8 or in UTF-16.
        head = head[: (head.rfind(b"\n") + 1) & ~1 or None] if stream.read(1) else head
    encoding = encoding or _encoding(head)
    if encoding is None or "\0" in (start := head.decode(encoding, "replace"))[:4096]:
        raise DataError(
            f"{path} is not a table, or is text in an unusual encoding: give --encoding, or save it as UTF-8"
        )
    lines = list(islice(io.StringIO(start.lstrip("\ufeff"), newline=None), HEAD_LINES))
    separator = _separator(path, lines)
    try:
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]
    except csv.Error as error:
        raise DataError(f"{path} is not a table: {error}") from error
    if max(map(len, rows)) > MAX_COLUMNS:
        raise DataError(f"{path} has over {MAX_COLUMNS:,} columns, which is the limit")
    layout = find_header(path, [[cell.strip() for cell in row] for row in rows], wanted)
    return replace(layout, encoding=encoding, separator=separator)


def _encoding(head: bytes) -> str | None:
    from charset_normalizer import from_bytes

    # The few letters in a table of figures are no guide to a language, and get valid UTF-8 taken for another
    # encoding. With the least sample to judge, the library goes by which encoding decodes the whole head.
    match = from_bytes(head, steps=1, chunk_size=1, cp_isolation=_ENCODINGS).best()
    return None if match is None else match.encoding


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
    raise DataError(
        f"{path} has one column, and needs a column of stamps or step numbers too, "
        "set off by a comma, semicolon, tab, bar or space"
    )


def find_header(path: Path, rows: list[list[str]], wanted: Sequence[str]) -> Layout:
    """Where the header is among a table's first rows, and the names that it gives."""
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
            check_not_wide(rows[data[0]], path)
            return Layout(data[0], titles, _implied(path, rows[data[0]]), False)
        header = max(prose, key=lambda i: (scores[i][0], i), default=data[0])
    names, skip, tickers = list(rows[header]), header + 1, []
    titles = sum(map(bool, filled[:header]))
    # pandas writes each level of its columns on a row, and then the index's name on a row of its own.
    for i in range(max(header - 1, 0), min(header + 2, len(rows))):
        index = next((j for j, cell in enumerate(rows[i]) if cell in ("Ticker", "Symbols")), None)
        if i != header and index is not None and len(rows[i]) == len(names) and not numeric[i]:
            tickers, skip, titles = list(rows[i]), max(skip, i + 1), titles - (i < header)
            names[index], tickers[index] = "Date", ""
            skip += any(find(row[index : index + 1], "stamp", "date") for row in rows[skip : skip + 1])
    return Layout(skip, titles, tuple(names), True, tuple(tickers))


def _implied(path: Path, row: list[str]) -> tuple[str, ...]:
    """The columns of a file with no header: [symbol], date, [time], open, high, low, close, [volume]."""
    names = ["symbol", "date"] if re.fullmatch(r"[^\d\s]\S*", row[0]) else ["date"]
    after = row[len(names) :]
    if after and re.fullmatch(r"\d{1,2}:\d\d.*|0\d{3,5}", after[0]):
        names.append("time")
    if names == ["symbol", "date"] and len(row) == 4:  # TrueFX's quotes
        return (*names, "bid", "ask")
    if len(row) - len(names) < len(PRICES):
        raise DataError(f"{path} has no header, and too few columns for bars: add a line that names them")
    names += [*PRICES, "volume"]
    return tuple(names[: len(row)] + [""] * (len(row) - len(names)))
