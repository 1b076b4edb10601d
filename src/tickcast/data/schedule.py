"""When bars are due: a weekly pattern in local time, less holidays. It never runs out."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import I32, I64, Struct
from tickcast.data.options import DAY, MINUTE, WEEK
from tickcast.errors import ModelError
from tickcast.files import Tensors, checked

CLOSURE = 30 * MINUTE  # more missing time than this between two bars is a closure
MONDAY = 4 * DAY  # the first Monday of 1970: weeks count from it
FIRST_TIME, LAST_TIME = -260 * 365 * DAY, 230 * 365 * DAY  # 1710 to 2199; steps beyond still fit in int64
MAX_INTERVAL = 366 * DAY
OFF_GRID = -1
_NEVER = np.iinfo(np.int64).max
_MAX_JUMPS = 1000


class Timetable(Struct):
    """A `Schedule` as compiled code reads it. All times are nanoseconds."""

    interval: int
    months: int
    phase: int
    zones: int
    zone_start: I64
    zone_offset: I64
    windows: int
    window_open: I64
    window_close: I64
    holidays: int
    holiday_start: I64
    holiday_end: I64


@dataclass(frozen=True, eq=False)
class Schedule:
    """The stamps that a series' bars are expected at. The tables count minutes, in pairs."""

    TABLES: ClassVar = ("offsets", "windows", "holidays")

    interval: int  # ns; nominal if `months` is set
    months: int  # calendar months per step, or 0
    phase: int  # stamps are `phase` modulo `interval`, or OFF_GRID if they restart with each window
    zone: str
    calendar: str | None
    offsets: I32  # from this UTC minute on, local time is this far ahead
    windows: I32  # open from, until: local minutes since Monday 00:00
    holidays: I32  # closed from, until: UTC minutes
    lag: int = 0  # ns by which a daily bar may end after midnight UTC, since its day is a local one

    @cached_property
    def timetable(self) -> Timetable:
        """This schedule for compiled code."""
        zones, windows, holidays = (
            np.ascontiguousarray(table.T, np.int64) * MINUTE
            for table in (self.offsets, self.windows, self.holidays)
        )
        return Timetable(
            interval=self.interval,
            months=self.months,
            phase=self.phase,
            zones=len(self.offsets),
            zone_start=zones[0],
            zone_offset=zones[1],
            windows=len(self.windows),
            window_open=windows[0],
            window_close=windows[1],
            holidays=len(self.holidays),
            holiday_start=holidays[0],
            holiday_end=holidays[1],
        )

    def ends(self, stamps: Any) -> Any:
        """When the bar with this stamp is complete, or those with an array of them."""
        if not self.months:
            return stamps + self.interval + self.lag
        month = np.asarray(stamps).astype("datetime64[ns]").astype("datetime64[M]")
        following, late = (
            (month + np.timedelta64(n, "M")).astype("datetime64[ns]").astype(np.int64)
            for n in (1, self.months)
        )
        stamped_at_end = following - stamps <= 4 * DAY
        return np.where(stamped_at_end, following, late) + self.lag

    def save(self) -> tuple[dict[str, Any], Tensors]:
        """Metadata and tensors for a model file."""
        meta = {
            name: getattr(self, name) for name in ("interval", "months", "phase", "zone", "calendar", "lag")
        }
        return meta, {name: getattr(self, name) for name in self.TABLES}

    @classmethod
    def load(cls, meta: Mapping[str, Any], tensors: Tensors) -> Schedule:
        """The inverse of `save`, for untrusted input."""
        tables: dict[str, Any] = {n: checked(tensors, n, np.int32, (None, 2)) for n in cls.TABLES}
        schedule = cls(**meta, **tables)
        edges = schedule.windows.ravel()
        if not (
            all(type(meta[name]) is int for name in ("interval", "months", "phase", "lag"))
            and 0 <= schedule.lag < DAY
            and 0 < schedule.interval <= MAX_INTERVAL
            and 0 <= schedule.months <= 12
            and OFF_GRID <= schedule.phase < schedule.interval
            and len(schedule.offsets)
            and len(edges)
            and (np.diff(edges, prepend=0, append=WEEK // MINUTE) >= 0).all()
            and all(np.abs(table, dtype=float).max(initial=0) < 280 * 365 * 1440 for table in tables.values())
        ):
            raise ModelError("its schedule is not valid")
        return schedule


def to_local(offsets: I32, stamps: I64) -> I64:
    """UTC stamps as local time since `MONDAY`, given a `Schedule`'s table of offsets."""
    zone = np.maximum(np.searchsorted(offsets[:, 0], stamps // MINUTE, side="right") - 1, 0)
    return stamps + offsets[zone, 1].astype(np.int64) * MINUTE - MONDAY


@kernel
def count_until(values: I64, count: int, limit: int) -> int:
    """How many of the sorted `values` are at most `limit`."""
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        if values[middle] <= limit:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def local_shift(table: Timetable, time: int) -> tuple[int, int]:
    """What turns `time` into local time since `MONDAY`, and when that next changes."""
    zone = count_until(table.zone_start, table.zones, time)
    change = table.zone_start[zone] if zone < table.zones else _NEVER
    return table.zone_offset[max(zone - 1, 0)] - MONDAY, change


@inline
def _month_start(month: int) -> int:
    """Days from 1970 to the start of a month, counted from March of year 0 so that leap days come last."""
    year = month // 12
    return year * 365 + year // 4 - year // 100 + year // 400 + (153 * (month % 12) + 2) // 5 - 719468


@kernel
def period(table: Timetable, time: int) -> int:
    """What two stamps share if they mean the same bar: the stamp itself, or for monthly data the month."""
    if not table.months:
        return time
    day = time // DAY
    month = (day + 719468) * 4800 // 146097 + 1
    while _month_start(month) > day:
        month -= 1
    return month


@kernel
def _months_later(table: Timetable, time: int) -> int:
    month = period(table, time)
    day, later = time // DAY, month + table.months
    last = _month_start(later + 1) - 1
    at_end = _month_start(month + 1) - day <= 3 and day - _month_start(month) >= 25
    return (last if at_end else min(_month_start(later) + day - _month_start(month), last)) * DAY + time % DAY


@kernel
def next_stamp(table: Timetable, origin: int, previous: int) -> tuple[int, int, int]:
    """The scheduled stamp after `previous`, its local shift, and the time until which bars simply follow.

    A holiday that holds `origin` is ignored: a bar there shows that the calendar is wrong.
    """
    previous = min(previous, _NEVER - 20 * MAX_INTERVAL)
    if table.months:
        return _months_later(table, previous), -MONDAY, 0 - _NEVER
    time, shift = previous + table.interval, -MONDAY
    for _ in range(_MAX_JUMPS):
        shift, change = local_shift(table, time)
        position = (time + shift) % WEEK
        window = count_until(table.window_close, table.windows, position)
        opens = table.window_open[window] if window < table.windows else table.window_open[0] + WEEK
        holiday = count_until(table.holiday_end, table.holidays, time)
        if holiday < table.holidays and table.holiday_start[holiday] <= origin:
            holiday += 1
        closes = table.holiday_start[holiday] if holiday < table.holidays else _NEVER
        if closes <= time:
            time = table.holiday_end[holiday]
        elif position < opens:
            time = min(time + opens - position, change)
        else:
            return time, shift, min(time + table.window_close[window] - position, closes, change)
        if table.phase != OFF_GRID:
            time += (table.phase - time) % table.interval
    return previous + table.interval, shift, 0 - _NEVER
