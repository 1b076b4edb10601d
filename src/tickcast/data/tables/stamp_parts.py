"""Stamps that are split over several columns, joined as text."""

from collections.abc import Sequence

import polars as pl

from tickcast.data.tables import cells
from tickcast.data.tables.columns import find, key
from tickcast.data.tables.stamp_text import SPREADSHEET_EPOCH
from tickcast.data.tables.table import Table

_UNITS = {
    "year": ("year", "yr", "yyyy"),
    "quarter": ("quarter", "qtr", "q"),
    "month": ("month", "mon", "mnth", "mo"),
    "week": ("week", "wk"),
    "day": ("day", "dd"),
    "hour": ("hour", "hr", "hours", "hourending", "he"),
    "minute": ("minute", "min"),
    "second": ("second", "sec"),
}
_UNIT_OF = {name: unit for unit, names in _UNITS.items() for name in names}
_CALENDAR = ("year", "month", "day", "hour", "minute", "second")


def calendar_columns(columns: Sequence[str]) -> list[str]:
    """The columns named for a year, a month and ever finer units, or for a year and a quarter."""
    named = {_UNIT_OF[key(name)]: name for name in reversed(columns) if key(name) in _UNIT_OF}
    if "day" in named and "hour" not in named and (clock := find(columns, "clock")):
        named["hour"] = clock
    units = ("year", "quarter") if "month" not in named else _CALENDAR
    count = next((i for i, unit in enumerate(units) if unit not in named), len(units))
    return [named[unit] for unit in units[:count]] if count > 1 else []


def clock_columns(columns: Sequence[str]) -> list[str]:
    """The columns named for an hour, and perhaps for its minute and second."""
    named = {_UNIT_OF.get(key(name)): name for name in reversed(columns)}
    return [named[unit] for unit in _CALENDAR[3:] if unit in named] if "hour" in named else []


def joined(table: Table, columns: Sequence[str]) -> pl.Series:
    """One text stamp for each row, from a date or its parts, and then a time of day or its parts."""
    parts = [plain_text(table.frame[name]) for name in columns]
    if all(key(name) in _UNIT_OF for name in columns):
        parts.sort(key=lambda part: list(_UNITS).index(_UNIT_OF[key(part.name)]))
    first = parts[0]
    if first.head(99).str.contains(r"^\d{4}$").any():
        date, parts = _date(table, *parts[:3]), parts[3:]
    else:
        date, parts = bare_dates(first), parts[1:]
    # A row of totals has a word for its date, and sums for the other parts.
    is_dated = first.str.contains(r"\d").fill_null(False)
    parts = [part.set(~is_dated, None) for part in parts]
    if len(parts) > 1:
        date += " " + pl.select(pl.concat_str([p.str.zfill(2) for p in parts], separator=":")).to_series()
    elif parts:
        date += " " + _time_of_day(table, parts[0].fill_null(""))
    return date.zip_with(is_dated, first).alias(",".join(columns))


def plain_text(column: pl.Series) -> pl.Series:
    """Cells as text, with a whole number that is written `9.0` or `9E+00` as `9`."""
    text = cells.labels(column).str.normalize("NFKC").str.strip_chars()
    written = text.str.contains(r"^\d+(\.0+|(\.\d+)?[eE]\+?\d+)$").fill_null(False)
    return (
        cells.labels(text.cast(pl.Float64, strict=False)).zip_with(written, text) if written.any() else text
    )


def bare_dates(text: pl.Series) -> pl.Series:
    """Dates without a time of midnight, and with a spreadsheet's day numbers spelled out."""
    serial = text.str.contains(r"^[2-7]\d{4}$").fill_null(False)
    if serial.any():
        days = (text.cast(pl.Int32, strict=False) - SPREADSHEET_EPOCH).set(~serial, None)
        text = days.cast(pl.Date).cast(pl.String).zip_with(serial, text)
    return text.str.replace(r"[ T]00:00(:00)?(\.0*)?$", "")


def _date(table: Table, year: pl.Series, within: pl.Series, day: pl.Series | None = None) -> pl.Series:
    unit = _UNIT_OF.get(key(within.name))
    if unit == "quarter":
        return year + "Q" + within.str.strip_chars_start("Qq")
    if unit == "week":
        monday = (year + "-" + within + "-1").str.to_date("%G-%V-%u", strict=False)
        table.refuse(monday.is_null() & within.is_not_null(), within, "is not an ISO week of its year")
        return monday.cast(pl.String)
    return year + "-" + within.str.zfill(2) + "-" + ("01" if day is None else day.str.zfill(2))


def _time_of_day(table: Table, clock: pl.Series) -> pl.Series:
    """Times as `from_text` reads them. Whole numbers are hours, HHMM or HHMMSS, by their greatest width."""
    clock = clock.str.replace(r"^1899-12-3\d ", "")  # the day on which a spreadsheet keeps bare times
    table.refuse(clock.str.contains(r"^\D"), clock, "is not a time of day")
    whole = clock.str.contains(r"^\d+$")
    if not whole.any():
        return clock
    widest = max(table.habits.get("clock", 0), clock.filter(whole).str.len_bytes().to_numpy().max())
    table.habits["clock"] = widest
    if widest > 2:
        return clock.str.zfill(6 if widest > 4 else 4).zip_with(whole, clock)
    beyond = (clock.cast(pl.Int64, strict=False) > 24).fill_null(False)
    table.refuse(beyond, clock, "is not an hour of the day: write times like 09:30")
    return (clock + ":00").zip_with(whole, clock)
