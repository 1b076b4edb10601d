"""Stamps written as text or numbers, to wall-clock time and its offset from UTC."""

from dataclasses import dataclass
from zoneinfo import available_timezones

import polars as pl

from tickcast.data.frames import UTC
from tickcast.data.options import DAY, HOUR, MAX_STEP, MINUTE, SECOND, ReadOptions
from tickcast.data.tables.columns import key
from tickcast.data.tables.table import Table

NAIVE = pl.Datetime("ns")
NOT_A_STAMP = "is not a date or time from the years 1678 to 2261"
SPREADSHEET_EPOCH = 25_569  # 1970-01-01 as a serial day number

_ISO = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.fZ", "%Y-%m-%d")
_PARTS = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(?<date>\d{8}|\d{4}-?q[1-4]|(?:\d{1,4}|[a-z]{3,9})[-/. ]+(?:\d{1,2}|[a-z]{3,9})[-/., ]+\d{1,4}"
    r"|(?:\d{4}|[a-z]{3,9})[-/ ]\d{2,4})"
    r"(?:[td ,_:-]+(?<hour>\d{1,2})[:.]?(?<minute>\d\d)"
    r"(?:[:.]?(?<second>\d\d)(?:[.,: ]?(?<fraction>\d{1,9}))?)?)?"
    r" *(?<half>[ap]m)? *(?<zone>[a-z]+(?:/[a-z_]+)*)? *(?:(?<sign>[-+])(?<hours>\d\d?):?(?<minutes>\d\d)?)?$"
)
# Dates that can be read one way only, once their parts are joined by hyphens.
_DATES = {
    r"\d{8}": "%Y%m%d",
    r"\d{4}-\d+-\d+": "%Y-%m-%d",
    r"\d{4}-[a-z]+-\d+": "%Y-%B-%d",
    r"\d\d?-[a-z]+-\d{4}": "%d-%B-%Y",
    r"\d\d?-[a-z]+-\d\d": "%d-%B-%y",
    r"[a-z]+-\d+-\d{4}": "%B-%d-%Y",
    r"[a-z]+-\d+-\d\d": "%B-%d-%y",
}
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


@dataclass(frozen=True)
class Clock:
    """Stamps as a wall clock shows them."""

    wall: pl.Series
    # Nanoseconds ahead of UTC, null in rows that do not say. None if no row says.
    offset: pl.Series | None = None
    # The zone of rows that give no offset, if the stamps name one.
    zone: str | None = None
    # The cells themselves, if they count rows rather than tell a time.
    steps: pl.Series | None = None

    @property
    def is_naive(self) -> bool:
        """Whether the stamps say nothing of their zone."""
        return self.offset is None and self.zone is None

    @property
    def is_utc(self) -> bool:
        """Whether the stamps say that they are in UTC, which tells nothing of their market's days."""
        if self.zone is None:
            return self.offset is not None and bool((self.offset == 0).all())
        return self.zone.removeprefix("Etc/") in ("UTC", "GMT")

    def instants(self) -> pl.Series | None:
        """The stamps in UTC, if each one says where it is."""
        if self.offset is not None:
            return None if self.offset.has_nulls() else (self.wall.cast(pl.Int64) - self.offset).cast(UTC)
        return self.wall.dt.replace_time_zone("UTC") if self.is_utc else None


def from_text(table: Table, cells: pl.Series, options: ReadOptions) -> Clock:
    """Read text stamps, none of them null."""
    for pattern in _ISO:
        if cells.head(1).str.to_datetime(pattern, strict=False).count():
            wall = cells.str.to_datetime(pattern, time_unit="ns", strict=False, cache=False)
            if not wall.has_nulls() and cells.str.contains(r"^(1[7-9]|2[01])\d\d-").all():
                return Clock(wall.dt.replace_time_zone(None), zone="UTC" if "Z" in pattern else None)
    if cells.str.contains(r"^-?\d+([.,]\d*)?([eE]\+?\d+)?$").all():
        rounded = cells.str.contains("[eE]") & cells.is_duplicated()
        table.refuse(rounded, cells, "has lost its last digits, as in a spreadsheet: export the file again")
        whole = cells.cast(pl.Int64, strict=False)
        return from_numbers(
            table, cells.str.replace(",", ".").cast(pl.Float64) if whole.has_nulls() else whole
        )
    spelled = cells.str.replace(r"(\d)[年년] ?(\d+)[月월] ?(\d+)[日일]", "${1}-${2}-${3}")
    parts = spelled.str.extract_groups(_PARTS).struct.unnest()
    day = _days(table, cells, parts["date"], options)
    hour, minute, second, hours, minutes = (
        pl.col(name).cast(pl.Int64, strict=False).fill_null(0)
        for name in ("hour", "minute", "second", "hours", "minutes")
    )
    half = pl.col("half").str.to_lowercase()
    hour24 = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm"))
    fraction = pl.col("fraction").str.pad_end(9, "0").cast(pl.Int64, strict=False).fill_null(0)
    elapsed = hour24 * HOUR + minute * MINUTE + second * SECOND + fraction
    offset = (hours * HOUR + minutes * MINUTE) * pl.col("sign").replace_strict(
        {"+": 1, "-": -1}, default=None
    )
    utc = pl.col("zone").str.to_uppercase().is_in(["Z", "UTC", "GMT"])
    parts = parts.with_columns(
        elapsed=pl.when((elapsed <= DAY) & (minute < 60) & (second <= 60)).then(elapsed),
        offset=pl.coalesce(offset, pl.when(utc).then(0)),
    )
    table.refuse(day.is_null() | parts["elapsed"].is_null(), cells, NOT_A_STAMP)
    zones = parts["zone"].set(parts["offset"].is_not_null(), None)
    names = zones.drop_nulls().unique().to_list()
    named = len(names) == 1 and "/" in names[0] and names[0] in available_timezones()
    if not named and options.tz is None:
        table.refuse(zones.is_not_null(), cells, "has no zone that is unique worldwide: give it with --tz")
    wall = (day * DAY + parts["elapsed"]).cast(NAIVE)
    return Clock(wall, parts["offset"] if parts["offset"].count() else None, names[0] if named else None)


def from_numbers(table: Table, cells: pl.Series) -> Clock:
    """Read `20240131`, `202401`, spreadsheet day numbers, step numbers, and epochs in any unit."""
    size = cells.cast(pl.Float64).abs()
    table.refuse(~(size < 9.2e18), cells, NOT_A_STAMP)
    low, high = size.sort()[[0, -1]]
    first, last = str(int(low)), str(int(high))
    pattern = _COMPACT.get(len(first))
    if pattern and len(last) == len(first) and "1800" <= first <= last < "2200":
        wall = cells.cast(pl.Int64).cast(pl.String).str.to_datetime(pattern, time_unit="ns", strict=False)
        table.refuse(wall.is_null(), cells, NOT_A_STAMP)
        return Clock(wall)
    name, whole = key(cells.name), bool((cells == cells.floor()).all())
    if (
        whole
        and low >= 180_001
        and high < 220_000
        and name != "timeidx"
        and (cells % 100).is_between(1, 12).all()
    ):
        return from_numbers(table, cells * 100 + 1)
    timed = "dat" in name or "day" in name or ("time" in name and (table.separator or not whole))
    serial = bool(timed) and name != "timeidx" and low > 10_000 and high < 100_000
    steps = cells.cast(pl.Int64) if whole and not serial and high < MAX_STEP else None
    if high < 100_000:  # bars that are numbered count as days
        seconds = ((cells.cast(pl.Float64) - SPREADSHEET_EPOCH * serial) * (DAY // SECOND)).round()
        return Clock((seconds.cast(pl.Int64) * SECOND).cast(NAIVE), steps=steps)
    # A feed may change its unit midway. Stamps near 1970 are small in any unit, so they follow the rest.
    size = size.clip(lower_bound=0 if low > 3e11 else high)
    unit = 1000 ** (3 - (size >= 1e11).cast(pl.Int64) - (size >= 1e14) - (size >= 1e17))
    table.refuse(size * unit >= 9.2e18, cells, NOT_A_STAMP)
    floor = cells.floor().cast(pl.Int64)
    microseconds = ((cells - floor) * unit / 1000).round().cast(pl.Int64)
    return Clock((floor * unit + microseconds * 1000).cast(NAIVE), zone="UTC", steps=steps)


def _days(table: Table, cells: pl.Series, dates: pl.Series, options: ReadOptions) -> pl.Series:
    """Days since 1970, null where `dates` holds none. Each distinct date is parsed once."""
    text = pl.col("date").str.to_lowercase().str.replace_all(r"[-/., ]+", "-").str.replace("sept-", "sep-")
    for quarter in range(4):
        text = text.str.replace(f"-?q{quarter + 1}", f"-{3 * quarter + 1:02}")
    text = text.str.replace(r"^(\d{4}-\d\d)$", "${1}-01").str.replace(r"^([a-z]+-\d{4})$", "01-${1}")
    distinct = dates.unique(maintain_order=True).to_frame().with_columns(text=text)

    def read(formats: dict[str, str]) -> pl.Expr:
        return pl.coalesce(
            pl.when(pl.col("text").str.contains(f"^{shape}$")).then("text").str.to_date(pattern, strict=False)
            for shape, pattern in formats.items()
        )

    def ordered(parts: str) -> pl.Expr:
        return read({r"\d\d?-\d\d?-\d{4}": f"{parts}-%Y", r"\d\d?-\d\d?-\d\d": f"{parts}-%y"})

    distinct = distinct.with_columns(sure=read(_DATES), day=ordered("%d-%m"), month=ordered("%m-%d"))
    both = dates.to_frame().join(distinct, on="date", how="left", maintain_order="left")
    day, month = both["day"], both["month"]
    short = distinct["text"].str.extract_groups(r"^(\d\d)-\d\d-(\d\d)$").struct.unnest().drop_nulls()
    first, last = (column.rle_id().n_unique() for column in short)
    table.refuse(
        day.is_not_null() & (last > first + 1), cells, "seems to start with its year: write four digits"
    )
    only_day, only_month = day.is_not_null() & month.is_null(), month.is_not_null() & day.is_null()
    if only_day.any() or only_month.any():
        table.habits["dayfirst"] = only_day.sum() >= only_month.sum()
    dayfirst = table.habits.get("dayfirst", options.dayfirst)
    if dayfirst is None:
        unsure = (day != month) & ~dates.str.contains(".", literal=True)
        table.refuse(unsure, cells, "may be day or month first: give --dayfirst or --no-dayfirst")
    days = both["sure"].fill_null(month if dayfirst is False else day).cast(pl.Int64)
    return days.set((days.abs() > 106_000).fill_null(False), None)
