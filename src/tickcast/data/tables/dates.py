"""Stamps a day or more apart as the dates that they stand for, and never as an earlier one."""

import polars as pl

from tickcast.data.options import DAY, HOUR, ReadOptions
from tickcast.data.report import Report
from tickcast.data.tables.stamp_text import NAIVE, Clock
from tickcast.data.tables.zones import matching_zone, sample_offsets

# Two days' stamps may be closer than a day, as clocks change.
SHORTEST_DAY = 22 * HOUR
# An evening stamp may open the next trading day or close this one, so it does not say which it is.
_EVENING = 17 * HOUR
# In UTC, Honolulu's day starts now. A later time of day is the next day's midnight east of Greenwich.
_LAST_MIDNIGHT = 10 * HOUR
_HALF_MONTH = 13 * DAY
_FRIDAY, _SATURDAY, _SUNDAY = 5, 6, 7
_ENOUGH_DATES = 5


def are_daily(wall: pl.Series) -> bool:
    """Whether stamps are all midnights, or a day or more apart."""
    for part in (wall.head(64), wall):
        nanoseconds = part.cast(pl.Int64)
        if (nanoseconds % DAY != 0).any():
            gaps = _gaps(nanoseconds)
            if (gaps < SHORTEST_DAY).any() or (gaps.is_empty() and part is wall):
                return False
    return True


def end_in_a_live_row(wall: pl.Series) -> bool:
    """Whether the newest stamp alone has a time of day, as in a daily download made while a market trades."""
    nanoseconds = wall.cast(pl.Int64)
    timed = nanoseconds % DAY != 0
    if timed.all() or not timed.any() or nanoseconds.filter(timed).min() < nanoseconds.max():  # type: ignore[operator]
        return False
    return nanoseconds.n_unique() > _ENOUGH_DATES


def to_dates(clock: Clock, options: ReadOptions, report: Report) -> pl.Series | None:
    """The date of each daily stamp, or None if they do not say, and so must be kept as they are."""
    wall = clock.wall
    if _are_midnights(wall):
        return wall
    if options.tz and (instants := clock.instants()) is not None:
        local = instants.dt.convert_time_zone(options.tz).dt.replace_time_zone(None)
        wall = local if clock.is_utc or _are_midnights(local) else wall
    time_of_day = wall.cast(pl.Int64) % DAY
    # Midnight on the day that clocks go back may be written as 23:00 of the day before.
    slipped = (time_of_day == 23 * HOUR) & (time_of_day == 0).any()
    days = (wall.cast(pl.Int64) - time_of_day + slipped.cast(pl.Int64) * DAY).cast(NAIVE)
    same_day = None if ((time_of_day >= _EVENING) & ~slipped).any() else days
    if options.tz or (time_of_day == 0).any():
        return same_day
    instants = clock.instants()
    utc = wall if instants is None else instants.dt.replace_time_zone(None)
    # With a zone of their own, a month's last day at 16:00 is its close, whichever midnight that is too.
    is_own_close = (
        not (clock.is_utc or clock.is_naive) and same_day is not None and (wall.dt.day() > 24).all()
    )
    if (utc.cast(pl.Int64) % DAY > _LAST_MIDNIGHT).all() and not is_own_close:
        return _afternoons(utc, same_day, clock.is_utc, report)
    if clock.is_utc and matching_zone(offsets := sample_offsets(wall, -time_of_day)):
        report.offsets |= offsets
    return same_day


def _afternoons(
    utc: pl.Series, same_day: pl.Series | None, says_utc: bool, report: Report
) -> pl.Series | None:
    """`same_day`, unless these stamps, late in the UTC day, may be the next day's midnights in the east."""
    days = utc.dt.truncate("1d")
    weekdays = set(days.dt.weekday().unique())
    if _FRIDAY in weekdays and not weekdays & {_SATURDAY, _SUNDAY}:
        # As the next days, these would have Saturdays and no Mondays.
        if says_utc and same_day is not None:
            report.zones.add("UTC")
        return same_day
    if not matching_zone(offsets := sample_offsets(utc, DAY - utc.cast(pl.Int64) % DAY)):
        return same_day
    following = days.dt.offset_by("1d")
    at_month_edge = (following.dt.day() == 1) | (following == following.dt.month_end())
    if (_gaps(days.cast(pl.Int64)) >= _HALF_MONTH).all() and at_month_edge.any():
        # Kept as it is, the eve of a month would count as the month before.
        report.note("stamps are midnights east of UTC; if they are not, give their --tz")
        report.offsets |= offsets
        return following
    if says_utc or (_SUNDAY in weekdays and _FRIDAY not in weekdays):
        report.note("stamps may be midnights east of UTC, and are kept as they are: --tz makes them dates")
        return None
    return same_day


def _are_midnights(wall: pl.Series) -> bool:
    return bool((wall.cast(pl.Int64) % DAY == 0).all())


def _gaps(nanoseconds: pl.Series) -> pl.Series:
    return nanoseconds.unique().sort().diff().drop_nulls()
