"""Find a table's stamps and turn them into UTC: zones, daylight saving and daily dates."""

import re
from collections.abc import Sequence

import polars as pl

from tickcast.data.frames import UTC
from tickcast.data.options import ReadOptions
from tickcast.data.report import Report
from tickcast.data.tables import dates, stamp_parts
from tickcast.data.tables.columns import check_not_wide, find, listing, require_list
from tickcast.data.tables.stamp_text import NAIVE, NOT_A_STAMP, Clock, from_numbers, from_text
from tickcast.data.tables.table import STAMP, Table
from tickcast.data.tables.zones import sample_offsets
from tickcast.errors import DataError

_STARTS_A_STAMP = r"(?i)^(-?\d|[a-z]{3,9},?[-/. ]+\d|(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? [a-z]{3,9} \d)"
_TIME_OF_DAY = re.compile(
    r"(?i)\d{1,6}|(1899-12-3\d )?\d{1,2}:\d\d(:\d\d([.,:]\d+)?)?\s?([ap]m)?\s?[a-z/_]*([-+][\d:]+)?"
)


def time_columns(table: Table, options: ReadOptions, taken: Sequence[str]) -> list[str]:
    """The column of stamps, or those that hold their parts. `taken` have other roles."""
    if options.time:
        return require_list(table.columns, options.time, table.label)
    columns = [name for name in table.columns if name not in taken]
    date, clock = find(columns, "date"), find(columns, "clock")
    parts = stamp_parts.calendar_columns(columns)
    if parts and date in (None, *parts) and re.fullmatch(r"\d\d?|Q\d|[A-Za-z]+", _typical(table, parts[1])):
        whole = find(columns, "stamp")
        if (whole is None or whole in parts) and not re.search(
            r"\d[-/.]\d", _typical(table, date or parts[0])
        ):
            return parts
    if date and clock and _TIME_OF_DAY.fullmatch(_typical(table, clock)):
        return [date, clock]
    typed = (name for name in columns if table.frame.schema[name] in (pl.Date, pl.Datetime))
    leading = (name for name in columns[:1] if re.match(r"\d+[-/.]\d+[-/.]\d", _typical(table, name)))
    if name := find(columns, "stamp", "date") or next(typed, None) or next(leading, None):
        hours = stamp_parts.clock_columns(columns)
        return [name, *hours] if hours and _are_days_of_hours(table, name, hours[0]) else [name]
    check_not_wide(table.columns, table.label)
    raise DataError(
        f"{table.label} has no column of stamps: name it with --time, or add one of dates or step numbers; "
        f"{listing(table.columns)}"
    )


def _are_days_of_hours(table: Table, date: str, hour: str) -> bool:
    """Whether `date` holds bare dates that `hour` divides, so that the hour is no mere input."""
    if "hours" not in table.habits:
        days, hours = (stamp_parts.plain_text(table.frame[name]) for name in (date, hour))
        days = stamp_parts.bare_dates(days)
        bare = days.str.contains(r"^(\d{8}|\w+[-/., ]+\w+[-/., ]+\d+)$").sum() > len(days) / 2
        hours = hours.str.contains(r"^([01]?\d|2[0-4])(:\d\d)*$")
        divided = table.frame.select(date, hour).n_unique() > 2 * days.n_unique()
        table.habits["hours"] = bare and divided and hours.sum() > len(days) / 2
    return table.habits["hours"]


def data_rows(table: Table, columns: Sequence[str], report: Report) -> Table:
    """The rows that have a stamp, with it in `STAMP`, yet to be parsed. Units, totals and footers go."""
    frame = table.frame
    cells = stamp_parts.joined(table, columns) if len(columns) > 1 else frame[columns[0]]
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
    table: Table,
    name: str,
    series: pl.Series,
    options: ReadOptions,
    report: Report,
    *,
    panel: bool = False,
    daily: bool | None = None,
) -> pl.Series:
    """The stamps of `data_rows` in UTC, or a `panel`'s step numbers. `name` is their column, for messages.

    `daily` says whether the rows are a day or more apart, where too few of them may be there to show it.
    """
    cells = table.frame[STAMP].alias(name)
    clock = _clock(table, cells, options)
    if panel and clock.steps is not None:
        report.note("times are step numbers")
        return clock.steps
    if not clock.is_naive and not clock.is_utc:
        _note_zone(clock, report)
    if daily is None:
        if not panel and table.habits.get("daily", True) and dates.end_in_a_live_row(clock.wall):
            return clock.wall.dt.replace_time_zone("UTC")
        # A file's last chunk may be too short to show it too.
        daily = table.habits["daily"] = table.habits.get("daily", True) and dates.are_daily(clock.wall)
    if daily and (days := dates.to_dates(clock, options, report)) is not None:
        report.note("stamps are dates")
        return days.dt.replace_time_zone("UTC")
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


def _note_zone(clock: Clock, report: Report) -> None:
    if clock.zone:
        report.zones.add(clock.zone)
    if (instants := clock.instants()) is not None and clock.offset is not None:
        report.offsets |= sample_offsets(instants, clock.offset)
    elif clock.zone:
        ends = clock.wall[[0, -1]]
        instants = ends.dt.replace_time_zone(clock.zone, ambiguous="null", non_existent="null")
        report.offsets |= sample_offsets(instants, ends.cast(pl.Int64) - instants.cast(pl.Int64))


def _typical(table: Table, name: str) -> str:
    cells = table.frame[name].head(99).drop_nulls()
    return stamp_parts.plain_text(pl.Series([str(cells[len(cells) // 2])])).item() if len(cells) else ""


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
    wall = wall.cast(NAIVE)
    if zone in (None, "UTC"):
        return Clock(wall, zone=zone)
    return Clock(wall, wall.cast(pl.Int64) - cells.dt.epoch("ns"), zone)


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
