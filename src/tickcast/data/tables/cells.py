"""Cells to numbers and labels: decimal marks, thousands, `1.32M`, and what counts as missing."""

from collections.abc import Sequence

import polars as pl

from tickcast.data.options import ReadOptions
from tickcast.data.tables.table import Table
from tickcast.data.write import unescaped
from tickcast.errors import DataError

_MISSING = r"(?i)^(|[\p{Pd}.?]+|n/?a|n\.a\.|nan|null|none|<na>|#[\w/]+[!?]?)$"
_EXPONENTS = {"[kK]": "e3", "M": "e6", "B": "e9"}
_MOST_CODES = 16
_OTHER = {".": ",", ",": "."}


def numbers(table: Table, columns: Sequence[str], options: ReadOptions) -> dict[str, pl.Series]:
    """Each of `columns` as Float64, null where missing or infinite. Any other text is an error."""
    parsed = _parse(table, columns, options)
    for name, (_, bad) in parsed.items():
        table.refuse(bad, table.frame[name], "is not a number")
    return {name: values for name, (values, _) in parsed.items()}


def inputs(table: Table, name: str, options: ReadOptions, categorical: bool) -> pl.Series:
    """A user's column: Float64 with NaN where missing if it holds numbers, else text with nulls."""
    cells = table.frame[name]
    if categorical or isinstance(cells.dtype, pl.Categorical | pl.Enum):
        return labels(cells, table)
    if cells.dtype == pl.String:
        flags = cells.str.strip_chars().str.replace("(?i)^true$", "1").str.replace("(?i)^false$", "0")
        table = table.having(table.frame.with_columns(flags))
    values, bad = _parse(table, [name], options)[name]
    if int(bad.sum()) > values.count() or (cells.dtype == pl.String and _are_codes(cells, values, bad)):
        return labels(cells, table)
    table.refuse(bad, cells, f"is not a number; for labels, give --categorical {name}")
    return values.fill_null(float("nan"))


def _are_codes(cells: pl.Series, values: pl.Series, bad: pl.Series) -> bool:
    """Whether text that is mostly numbers is labels all the same, such as 1, 2, 3B or 0, 0, a."""
    distinct = cells.filter(values.is_not_null()).unique()
    if distinct.str.contains(r"[.,]\d*[1-9]").any():
        return False
    # Amounts that are rounded to 1.32M show a fraction somewhere.
    suffixed = bool(distinct.str.contains(r"^\s*\d+[kKMB]\s*$").any())
    few = len(distinct) <= min(_MOST_CODES, values.count() // 2)
    return suffixed or (few and bool(bad.any()))


def labels(cells: pl.Series, table: Table | None = None) -> pl.Series:
    """Cells as text, null where empty. The number 7 is `7` whether it came as an integer or a float."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        raise DataError(f"the column {cells.name!r} holds {cells.dtype}, not text or numbers")
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = cells.cast(pl.String)
    if not (table and table.separator):
        return text
    if text.str.contains(r"\p{M}").any():  # an accent that is a character of its own, as macOS writes it
        text = text.str.normalize("NFC")
    return unescaped(text.str.strip_chars()).replace("", None)


def _parse(
    table: Table, columns: Sequence[str], options: ReadOptions
) -> dict[str, tuple[pl.Series, pl.Series]]:
    """Each column's values, and where its cell is neither a number nor missing."""
    cells = {name: table.frame[name] for name in columns}
    for name, column in cells.items():
        if not (column.dtype.is_numeric() or column.dtype in (pl.String, pl.Boolean, pl.Null)):
            raise DataError(f"{table.label}: the column {name!r} holds {column.dtype}, not numbers")
    values = {name: column.cast(pl.Float64, strict=False) for name, column in cells.items()}
    text = {name: column for name, column in cells.items() if column.dtype == pl.String}
    plain = all(values[name].null_count() == column.null_count() for name, column in text.items())
    points_in_doubt = options.decimal == "," or table.separator == ";"
    if not plain or (points_in_doubt and not any("." in _shown(c.head(100)) for c in text.values())):
        text = {name: _bare(column) for name, column in text.items()}
        for name, mark in _decimal_marks(table, text, options).items():
            values[name] = _to_float(text[name], mark)
    return {
        name: (
            column.set(~column.is_finite().fill_null(False), None),
            column.is_null() & text.get(name, column).is_not_null(),
        )
        for name, column in values.items()
    }


def _bare(cells: pl.Series) -> pl.Series:
    """Without spaces, currency and percent signs, and with null for each spelling of missing."""
    if cells.str.contains(r"^-?[0-9][0-9.,]*$").all():
        return cells
    text = cells.str.normalize("NFKC").str.strip_chars()
    text = text.set(text.str.contains(_MISSING).fill_null(False), None)
    # An apostrophe groups thousands in Switzerland, but 112'275 is a Treasury price in 32nds.
    swiss = text.str.contains(r"^-?\d{1,3}(['\u2019]\d{3})+(\.\d+|['\u2019]\d{3})$").fill_null(False)
    text = text.str.replace_all("['\u2019]", "").zip_with(swiss, text)
    text = text.str.replace_all(r"(\d) (\d{3})", "${1}${2}").str.replace_all(r"(\d) (\d{3})", "${1}${2}")
    text = text.str.replace_all(r"\s*[\p{Sc}%]\s*", "").str.replace("\u2212", "-")
    return text.str.replace(r"^\((.+)\)$|^([\d.,]+)-$", "-${1}${2}")  # as accountants write a loss


def _grouped(mark: str) -> str:
    """Matches a number whose thousands are set off by `mark`."""
    return rf"^[-+]?[1-9]\d{{0,2}}(([{mark}]\d{{2}})*[{mark}]\d{{3}})+([{_OTHER[mark]}]\d*)?[kKMB]?$"


def _shown(text: pl.Series) -> set[str]:
    """The decimal marks that these cells prove."""
    marks = set()
    for mark, other in _OTHER.items():
        lone = text.str.contains(rf"^[-+]?[\d{other}]*[{mark}]\d*([eE][-+]?\d+|\s*[kKMB])?$")
        repeated = text.str.contains(_grouped(other)) & (text.str.count_matches(other, literal=True) > 1)
        if ((lone & ~text.str.contains(_grouped(mark))) | repeated).any():
            marks.add(mark)
    return marks


def _decimal_marks(table: Table, text: dict[str, pl.Series], options: ReadOptions) -> dict[str, str]:
    """Each column's decimal mark: as its cells show, else as the file's do, else as the user says."""
    shown = {name: _shown(column.unique()) for name, column in text.items()}
    in_file: set[str] = table.habits.setdefault("decimal", set())
    in_file.update(*shown.values())
    usual = next(iter(in_file)) if len(in_file) == 1 else options.decimal
    # Semicolons suggest a decimal comma, unless thousands go unmarked somewhere.
    points = table.separator == ";" and not any(c.str.contains(r"^-?\d{4}").any() for c in text.values())
    marks = {}
    for name, column in text.items():
        if len(shown[name]) == 2:
            commas = column.str.contains(r",\d*$") & ~column.str.contains(_grouped(","))
            table.refuse(commas, table.frame[name], "has a decimal comma, and other cells a decimal point")
        if not shown[name] and usual is None:
            unsure = column.str.contains(_grouped(",")) | (column.str.contains(_grouped(".")) & points)
            table.refuse(
                unsure, table.frame[name], "may be thousands or decimals: give --decimal . or --decimal ,"
            )
        marks[name] = min(shown[name], default=usual or ".")
    return marks


def _to_float(text: pl.Series, mark: str) -> pl.Series:
    other = _OTHER[mark]
    grouped = text.str.contains(_grouped(other)).fill_null(False)
    text = text.str.replace_all(other, "", literal=True).zip_with(grouped, text).str.replace(",", ".")
    # As an exponent, 1.32M is exactly 1,320,000; as a product it is not.
    for suffix, exponent in _EXPONENTS.items():
        text = text.str.replace(rf"\s*{suffix}$", exponent)
    return text.cast(pl.Float64, strict=False)
