"""Calendars of scheduled events: the US releases that ship with tickcast, users' tables and iCalendar files.

`events_us.csv` has the times of CPI, PPI and payrolls from the schedules of the Bureau of Labor Statistics,
and those of FOMC decisions from the Federal Reserve's.
"""

import warnings
from datetime import UTC, date, datetime, time
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from tickcast.compiled.struct import I64
from tickcast.data.options import DAY, ReadOptions, parse_time
from tickcast.data.report import Report
from tickcast.data.schedule import FIRST_TIME, LAST_TIME
from tickcast.data.symbols import CALENDARS, root_within
from tickcast.errors import DataError, TickcastWarning

SCHEMA = {"time": pl.Int64, "event": pl.String, "series": pl.String}  # UTC nanoseconds; null for any series

_BLS_NAMES = {
    "consumer price index": "cpi",
    "producer price index": "ppi",
    "employment situation": "payrolls",
}
_NAMES = _BLS_NAMES | dict.fromkeys(("nfp", "nonfarm payrolls", "non-farm payrolls"), "payrolls")
_US_ZONES = ("America/New_York", "America/Chicago", "US/Eastern", "US/Central")
_US_CALENDARS = ("CME", "CBOT", "CBOE", "CFE", "COMEX", "NYMEX", "NYSE", "NASDAQ", "ICEUS", "IEX", "BATS")


def is_us_market(zone: str, calendar: str | None) -> bool:
    """Whether a market that keeps this zone's clocks, or this exchange calendar, follows US releases."""
    return zone in _US_ZONES or (calendar or "").upper().startswith(_US_CALENDARS)


def trades_us_hours(series: str, stamps: I64) -> bool:
    """`is_us_market` for ticks, which have no schedule: by the futures root, or else by when they come."""
    if calendar := CALENDARS.get(root_within(series) or ""):
        return is_us_market("", calendar)
    local = pl.Series(stamps).cast(pl.Datetime("ns", "UTC")).dt.convert_time_zone(_US_ZONES[0]).dt.time()
    return local.is_between(time(9, 30), time(16)).sum() > 0.7 * len(stamps)


@cache
def us_releases() -> pl.DataFrame:
    """The calendar that ships with tickcast."""
    table = pl.read_csv((files(__package__) / "events_us.csv").read_bytes(), try_parse_dates=True)
    return table.with_columns(pl.col("time").dt.epoch("ns"), series=pl.lit(None, pl.String))


def read_events(source: Any, zone: str | None = None, *, daily: bool = False) -> pl.DataFrame:
    """The events in a `time,event[,series]` table, a frame or an `.ics` file.

    `zone` is that of times that name none. A bare date is enough only for `daily` bars.
    """
    from tickcast.data.tables.paths import expand

    parts = [
        _read_ics(item, zone, daily)
        if isinstance(item, Path) and item.suffix.lower() in (".ics", ".ical")
        else _read_table(item, zone, daily)
        for item in expand(source, Report())
    ]
    events = pl.concat(parts).with_columns(
        pl.col("event").str.strip_chars().str.to_lowercase().replace(_NAMES)
    )
    label = source if isinstance(source, str | Path) else "the table of events"
    if events.is_empty():
        raise DataError(f"{label} has no events" + " with a time of day" * (not daily))
    if not events["time"].is_between(FIRST_TIME, LAST_TIME).all():
        raise DataError(f"{label} has an event outside the years 1710 to 2199")
    return events.unique(maintain_order=True)


def _read_table(item: Any, zone: str | None, daily: bool) -> pl.DataFrame:
    from tickcast.data.tables import cells, stamps
    from tickcast.data.tables.columns import find, require
    from tickcast.data.tables.sources import open_source

    report, parts = Report(), [pl.DataFrame(schema=SCHEMA)]
    source = open_source(item, ["event"], report)
    event = require(source.columns, "event", f"the table of events, {source.label},")
    series = find([name for name in source.columns if name != event], "series")
    for whole in source.tables():
        columns = stamps.time_columns(whole, ReadOptions(), [event])
        if (table := stamps.data_rows(whole, columns, report)).frame.is_empty():
            continue
        kinds = cells.labels(table.frame[event], table)
        table.refuse(kinds.is_null(), kinds.fill_null(""), "is empty, so the event has no kind")
        times, elsewhere = (
            stamps.parse(table, ",".join(columns), kinds, ReadOptions(tz=tz), report, daily=False).dt.epoch(
                "ns"
            )
            for tz in (zone, "Etc/GMT+1")
        )
        # Times that name no zone move when read in another, and there a bare date is 01:00 UTC.
        naive = times != elsewhere
        dated = naive & (elsewhere % DAY == DAY // 24)
        if not daily:
            table.refuse(dated, table.frame[columns[0]], "has no time of day, which intraday data needs")
        if zone is None and (naive & ~dated).any():
            text = f"times in {source.label} name no zone, and are read as UTC: write them like 08:30-05:00"
            warnings.warn(f"{text}, or give --tz", TickcastWarning, stacklevel=2)
        names = cells.labels(table.frame[series], table) if series else None
        times = (elsewhere - DAY // 24).zip_with(dated, times)
        parts.append(pl.DataFrame({"time": times, "event": kinds, "series": names}, SCHEMA))
    return pl.concat(parts)


def _read_ics(path: Path, zone: str | None, daily: bool) -> pl.DataFrame:
    """Of the BLS's own calendar only CPI, PPI and payrolls are kept: its other releases move no market."""
    from icalendar import Calendar, Event

    try:
        entries = [part for part in Calendar.from_ical(path.read_bytes()).walk() if isinstance(part, Event)]
        starts = [entry.start for entry in entries]
    except ValueError as error:
        raise DataError(f"{path} is not a valid iCalendar file: {str(error)[:200]}") from error
    rows = []
    for entry, start in zip(entries, starts, strict=True):
        name = str(entry.get("SUMMARY", "")).strip().lower() or "event"
        if "RRULE" in entry or "RDATE" in entry:
            raise DataError(f"{path}: {name!r} repeats by a rule. Give each date an event of its own")
        if str(entry.get("STATUS")).upper() == "CANCELLED" or not (daily or isinstance(start, datetime)):
            continue
        if (
            isinstance(start, datetime)
            and not start.tzinfo
            and (zone is None or "TZID" in entry["DTSTART"].params)
        ):
            raise DataError(f"{path}: the time of {name!r} is in no known zone. Name one there, or give --tz")
        rows.append((parse_time(_moment(start, zone)), name, None))
    events = pl.DataFrame(rows, SCHEMA, orient="row")
    bls = events.filter(pl.col("event").is_in(list(_BLS_NAMES)))
    return bls if bls["event"].n_unique() == len(_BLS_NAMES) else events


def _moment(start: date, zone: str | None) -> datetime:
    if not isinstance(start, datetime):
        return datetime.combine(start, time(), UTC)
    return start if start.tzinfo else start.replace(tzinfo=ZoneInfo(zone or "UTC"))
