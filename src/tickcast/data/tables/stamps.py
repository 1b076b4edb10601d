"""Find a table's stamps and turn them into UTC: zones, daylight saving and daily dates."""

import re
from collections.abc import Sequence

import polars as pl

from tickcast.data.frames import UTC
from tickcast.data.options import DAY, HOUR, ReadOptions
from tickcast.data.report import Report
from tickcast.data.tables.columns import find, listing, require_list
from tickcast.data.tables.stamp_text import NAIVE, NOT_A_STAMP, Clock, from_numbers, from_text
from tickcast.data.tables.table import STAMP, Table
from tickcast.errors import DataError

_STARTS_A_STAMP = r"(?i)^(-?\d|[a-z]{3,9},?[-/. ]+\d|(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? [a-z]{3,9} \d)"
_TIME_OF_DAY = re.compile(r"(?i)\d{1,6}|\d{1,2}:\d\d(:\d\d([.,:]\d+)?)?\s?([ap]m)?\s?[a-z/_]*([-+][\d:]+)?")
# An evening stamp may open the next trading day or close this one, so it does not say which it is.
_EVENING = 17 * HOUR


def time_columns(table: Table, options: ReadOptions, taken: Sequence[str]) -> list[str]:
    """The column of stamps, or the date's and the time of day's. `taken` have other roles."""
    if options.time:
        return require_list(table.columns, options.time, table.label)
    columns = [name for name in table.columns if name not in taken]
    date, clock = find(columns, "date"), find(columns, "clock")
    if date and clock and _TIME_OF_DAY.fullmatch(_typical(table, clock)):
        return [date, clock]
    typed = (name for name in columns if table.frame.schema[name] in (pl.Date, pl.Datetime))
    leading = (name for name in columns[:1] if re.match(r"\d+[-/.]\d+[-/.]\d", _typical(table, name)))
    if name := find(columns, "stamp", "date") or next(typed, None) or next(leading, None):
        return [name]
    raise DataError(f"{table.label} has no column of stamps: name it with --time; {listing(table.columns)}")


def data_rows(table: Table, columns: Sequence[str], report: Report) -> Table:
    """The rows that have a stamp, with it in `STAMP`, yet to be parsed. Units, totals and footers go."""
    frame = table.frame
    cells = frame[columns[0]]
    if len(columns) > 1:
        cells = cells.cast(pl.String).str.strip_chars().str.replace(r"[ T]00:00(:00)?(\.0*)?$", "")
        clock = frame[columns[1]].cast(pl.String).str.strip_chars().fill_null("")
        if clock.str.contains(r"^\d+$").any():
            digits = 6 if clock.str.contains(r"^\d{5,6}$").any() else 4
            clock = clock.str.zfill(digits).zip_with(clock.str.contains(r"^\d+$"), clock)
        cells = cells + " " + clock
    if isinstance(cells.dtype, pl.String | pl.Categorical | pl.Enum):
        cells = cells.cast(pl.String).str.strip_chars().str.replace_all("[\u00a0\u202f]", " ")
        keep = cells.str.contains(_STARTS_A_STAMP).fill_null(False)
        others = [name for name in table.columns if name not in columns]
        if table.separator and others:
            # A footer such as "300 rows" starts like a stamp, and has nothing beside it.
            alone = frame.select(pl.all_horizontal(pl.col(others).fill_null("") == "")).to_series()
            keep &= ~(alone & cells.str.contains(r"[a-zA-Z]{4}").fill_null(False))
        inside = keep.cum_max() & keep.cum_max(reverse=True)
        prose = ~keep & inside & (cells != "") & ~cells.str.starts_with(columns[0])
        if prose.any() and others:
            figures = pl.any_horizontal(pl.col(others).cast(pl.String).str.contains(r"^\s*-?\d"))
            table.refuse(prose & frame.select(figures).to_series(), cells, NOT_A_STAMP)
    else:
        keep = (cells.fill_nan(None) if cells.dtype.is_float() else cells).is_not_null()
    frame = frame.with_columns(cells.alias(STAMP))
    if not keep.all():
        rest = frame.filter(~keep).select(table.columns)
        if table.separator:
            rest = rest.filter(pl.any_horizontal(pl.all().str.strip_chars() != ""))
        report.drop("rows with no stamp, such as units, totals and footers", rest.height)
        frame = frame.filter(keep)
    return table.having(frame)


def parse(
    table: Table, name: str, series: pl.Series, options: ReadOptions, report: Report, *, panel: bool = False
) -> pl.Series:
    """The stamps of `data_rows` in UTC, or a `panel`'s step numbers. `name` is their column, for messages."""
    cells = table.frame[STAMP].alias(name)
    clock = _clock(table, cells, options)
    if panel and clock.steps is not None:
        report.note("times are step numbers")
        return clock.steps
    if (dates := _dates(clock, options)) is not None:
        report.note("stamps are dates")
        return dates.dt.replace_time_zone("UTC")
    if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
        return cells.dt.convert_time_zone("UTC").cast(UTC)
    zone = clock.zone or options.tz or "UTC"
    if clock.offset is None:
        if clock.zone is None:
            report.note(f"stamps name no zone, and are read as {zone}")
        return _localize(table, cells, clock.wall, series, zone, options)
    stamps = (clock.wall.cast(pl.Int64) - clock.offset).cast(UTC)
    if options.tz is None:
        table.refuse(
            stamps.is_null(), cells, "has no offset from UTC as other rows do: give its zone with --tz"
        )
    naive = clock.wall.set(stamps.is_not_null(), None)
    return stamps.fill_null(_localize(table, cells, naive, series, zone, options))


def _typical(table: Table, name: str) -> str:
    cells = table.frame[name].head(99).drop_nulls()
    return str(cells[len(cells) // 2]).strip() if len(cells) else ""


def _clock(table: Table, cells: pl.Series, options: ReadOptions) -> Clock:
    if cells.dtype == pl.String:
        return from_text(table, cells, options)
    if cells.dtype.is_numeric():
        return from_numbers(table, cells)
    if cells.dtype not in (pl.Date, pl.Datetime):
        raise DataError(f"{table.label}: the column {cells.name!r} holds {cells.dtype}, not stamps")
    zone = cells.dtype.time_zone if isinstance(cells.dtype, pl.Datetime) else None
    wall = cells.dt.replace_time_zone(None) if zone else cells
    if wall.dtype != NAIVE:
        table.refuse(wall.cast(pl.Date).cast(pl.Int64).abs() > 106_000, cells, NOT_A_STAMP)
    return Clock(wall.cast(NAIVE), zone=zone)


def _dates(clock: Clock, options: ReadOptions) -> pl.Series | None:
    """The stamps as dates, if they are a day or more apart: no zone may move a bar to another day."""
    wall = clock.wall
    for part in (wall.head(64), wall):
        nanoseconds = part.cast(pl.Int64)
        if (nanoseconds % DAY == 0).all():
            continue
        gaps = nanoseconds.unique().sort().diff().drop_nulls()
        if (gaps < 22 * HOUR).any() or (gaps.is_empty() and part is wall):
            return None
        if part is wall and clock.zone == "UTC" and options.tz:
            wall = (
                wall.dt.replace_time_zone("UTC").dt.convert_time_zone(options.tz).dt.replace_time_zone(None)
            )
    # Midnight on the day that clocks go back may be written as 23:00 of the day before.
    time_of_day = wall.cast(pl.Int64) % DAY
    slipped = (time_of_day == 23 * HOUR) & (time_of_day == 0).any()
    if ((time_of_day >= _EVENING) & ~slipped).any():
        return None
    return (wall.cast(pl.Int64) - time_of_day + slipped.cast(pl.Int64) * DAY).cast(NAIVE)


def _localize(
    table: Table, cells: pl.Series, wall: pl.Series, series: pl.Series, zone: str, options: ReadOptions
) -> pl.Series:
    if zone == "UTC":
        return wall.dt.replace_time_zone(zone)
    first = wall.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    last = wall.dt.replace_time_zone(zone, ambiguous="latest", non_existent="null")
    skipped = first.is_null() & wall.is_not_null()
    table.refuse(skipped, cells, f"is in the hour that clocks skip in {zone}: check --tz")
    repeated = (first != last).fill_null(False)
    if repeated.any():
        late = _second_pass(wall, series, repeated)
        if options.repeated_hour is None:
            problem = f"is in the hour that clocks repeat in {zone}: give --repeated-hour first or last"
            table.refuse(repeated & late.is_null(), cells, problem)
        first = last.zip_with(late.fill_null(options.repeated_hour == "last"), first)
    return first.dt.convert_time_zone("UTC")


def _second_pass(wall: pl.Series, series: pl.Series, repeated: pl.Series) -> pl.Series:
    """Whether each repeated stamp is in the later hour. Null unless the rows turn back exactly once."""
    step = pl.col("wall").cast(pl.Int64).diff()
    frame = pl.DataFrame({"wall": wall, "series": series, "repeated": repeated})
    frame = frame.with_columns(forward=(step.sign().sum() >= 0).over("series"))
    step = pl.when("forward").then(step).otherwise(-step)
    turns = ((step < 0) | ((step == 0) & (pl.len() == 2))).fill_null(False)
    late = pl.when(turns.sum() == 1).then((turns.cum_sum() == 1) == pl.col("forward"))
    return frame.select(late.over("series", "repeated", pl.col("wall").dt.date())).to_series()
