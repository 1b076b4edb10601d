"""When bars are due: a weekly pattern in local time, less holidays. It never runs out."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import I32, I64, Struct
from tickcast.data.months import EPOCH_WEEKDAY, LAST_DAY, MonthRule, closed_days, first_day, month_of
from tickcast.data.options import DAY, MINUTE, WEEK
from tickcast.errors import ModelError
from tickcast.files import Tensors, checked

CLOSURE = 30 * MINUTE  # more missing time than this between two bars is a closure
MONDAY = 4 * DAY  # the first Monday of 1970: weeks count from it
FIRST_TIME, LAST_TIME = -260 * 365 * DAY, 230 * 365 * DAY  # 1710 to 2199; steps beyond still fit in int64
MAX_INTERVAL = 366 * DAY
ZONE_STEP = 15 * MINUTE  # no time zone or change of clocks moves stamps by a part of this
OFF_GRID = -1  # as a phase: stamps follow from the origin, and restart after a closure
BY_WINDOW = -2  # as a phase: stamps count from the start of each window, which may abut the last
_FRIDAY = 4
_NEVER = np.iinfo(np.int64).max
_MAX_JUMPS = 1000


class Timetable(Struct):
    """A `Schedule` as compiled code reads it. All times are nanoseconds."""

    interval: int
    months: int
    phase: int
    drift: int  # later bars follow an origin that is off the grid by a multiple of this
    early: int  # a stamp up to this long before a scheduled one stands for it
    zones: int
    zone_start: I64
    zone_offset: I64
    windows: int
    window_open: I64
    window_close: I64
    holidays: int
    holiday_start: I64
    holiday_end: I64
    month_days: int  # the rest is a `MonthRule`, if this is not 0
    month_day: I64
    weekdays: int
    roll: int
    first_month: int


@dataclass(frozen=True, eq=False)
class Schedule:
    """The stamps that a series' bars are expected at. The tables count minutes, in pairs."""

    TABLES: ClassVar = ("offsets", "windows", "holidays")

    interval: int  # ns; nominal if `months` is set
    months: int  # calendar months per step, or 0
    phase: int  # stamps modulo `interval`, or modulo a day if `monthly` is set; or OFF_GRID or BY_WINDOW
    zone: str
    calendar: str | None
    offsets: I32  # from this UTC minute on, local time is this far ahead
    windows: I32  # open from, until: local minutes since Monday 00:00
    holidays: I32  # closed from, until: UTC minutes
    lag: int = 0  # ns by which a daily bar may end after midnight UTC, since its day is a local one
    monthly: MonthRule | None = None  # without one, months keep the origin's day

    @cached_property
    def timetable(self) -> Timetable:
        """This schedule for compiled code."""
        zones, windows, holidays = (
            np.ascontiguousarray(table.T, np.int64) * MINUTE
            for table in (self.offsets, self.windows, self.holidays)
        )
        rule = self.monthly or MonthRule(())
        return Timetable(
            interval=self.interval,
            months=self.months,
            phase=self.phase,
            drift=self._drift,
            early=DAY if self._on_fridays else 0,
            zones=len(self.offsets),
            zone_start=zones[0],
            zone_offset=zones[1],
            windows=len(self.windows),
            window_open=windows[0],
            window_close=windows[1],
            holidays=len(self.holidays),
            holiday_start=holidays[0],
            holiday_end=holidays[1],
            month_days=len(rule.days),
            month_day=np.array(rule.days, np.int64),
            weekdays=rule.weekdays,
            roll=rule.roll,
            first_month=rule.first,
        )

    @property
    def _drift(self) -> int:
        """Clocks that change can move a time of day, but not a date or a weekday."""
        dated = self.interval >= WEEK or (self.interval >= DAY and self.phase % DAY == 0)
        return self.interval if dated else math.gcd(self.interval, ZONE_STEP)

    @property
    def _on_fridays(self) -> bool:
        """Whether these are weeks that are stamped at their end, so on Thursday before a holiday."""
        since_monday = int(self.windows[0, 0]) * MINUTE if self.phase == BY_WINDOW else self.phase - MONDAY
        return self.interval % WEEK == 0 and self.phase != OFF_GRID and since_monday % WEEK // DAY == _FRIDAY

    def strays(self, stamps: I64) -> NDArray[np.bool_]:
        """Which stamps lie between those of the schedule, as a live last row does. Closures have none."""
        if self.monthly:
            off_hour = (stamps % DAY != self.phase) & (self.phase != OFF_GRID)
            return off_hour | ~self.monthly.holds(stamps // DAY, closed_days(self.holidays))
        if self.phase == BY_WINDOW:
            opens, closes = self.windows.T.astype(np.int64) * MINUTE
            position = to_local(self.offsets, stamps) % WEEK
            window = np.searchsorted(opens, position, side="right") - 1
            inside = ((window >= 0) & (position < closes[window])) | (self.interval >= WEEK)
            return inside & ((position - opens[window]) % self.interval != 0)
        return ((stamps - self.phase) % self._drift != 0) & (self.phase != OFF_GRID)

    def ends(self, stamps: Any) -> Any:
        """When the bar with this stamp is complete, or those with an array of them."""
        if not (self.months or self.monthly):
            return stamps + self.interval + self.lag
        day = np.asarray(stamps) // DAY
        month = month_of(day)
        if self.monthly and not self.months:  # part of a month lasts until the next part
            dates = np.concatenate(
                [self.monthly.dates(month + n, closed_days(self.holidays)) for n in (0, 1)], -1
            )
            return np.where(dates > day[..., None], dates, _NEVER).min(-1) * DAY + stamps % DAY + self.lag
        following, late = (first_day(month + n) * DAY for n in (1, self.months))
        stamped_at_end = following - stamps <= 4 * DAY
        return np.where(stamped_at_end, following, late) + self.lag

    def save(self) -> tuple[dict[str, Any], Tensors]:
        """Metadata and tensors for a model file."""
        meta = {
            name: getattr(self, name) for name in ("interval", "months", "phase", "zone", "calendar", "lag")
        }
        if self.monthly:
            meta["monthly"] = asdict(self.monthly)
        return meta, {name: getattr(self, name) for name in self.TABLES}

    @classmethod
    def load(cls, meta: Mapping[str, Any], tensors: Tensors) -> Schedule:
        """The inverse of `save`, for untrusted input."""
        tables: dict[str, Any] = {n: checked(tensors, n, np.int32, (None, 2)) for n in cls.TABLES}
        saved = meta.get("monthly")
        monthly = None if saved is None else MonthRule(**{**saved, "days": tuple(saved["days"])})
        schedule = cls(**{**meta, "monthly": monthly}, **tables)
        edges = schedule.windows.ravel()
        if not (
            all(type(meta[name]) is int for name in ("interval", "months", "phase", "lag"))
            and 0 <= schedule.lag < DAY
            and 0 < schedule.interval <= MAX_INTERVAL
            and 0 <= schedule.months <= 12
            and BY_WINDOW <= schedule.phase < schedule.interval
            and (monthly is None or (monthly.valid and schedule.interval >= WEEK))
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


@inline
def _month_of(time: int) -> int:
    day = time // DAY
    month = (day + 719468) * 4800 // 146097 + 1
    while _month_start(month) > day:
        month -= 1
    return month


@kernel
def period(table: Timetable, time: int) -> int:
    """What two stamps share if they mean the same bar: the stamp itself, or for monthly data the month."""
    return _month_of(time) if table.months else time


@kernel
def _months_later(table: Timetable, time: int) -> int:
    month = period(table, time)
    day, later = time // DAY, month + table.months
    last = _month_start(later + 1) - 1
    at_end = _month_start(month + 1) - day <= 3 and day - _month_start(month) >= 25
    return (last if at_end else min(_month_start(later) + day - _month_start(month), last)) * DAY + time % DAY


@kernel
def _rule_date(table: Timetable, month: int, day: int) -> int:
    """`MonthRule.dates`, for one day of one month."""
    start, stop = _month_start(month), _month_start(month + 1)
    date, roll = min(start + day, stop) - 1, table.roll
    for _ in range(2 * LAST_DAY):
        holiday = count_until(table.holiday_start, table.holidays, date * DAY)
        closed = holiday > 0 and date * DAY < table.holiday_end[holiday - 1]
        if table.weekdays >> (date + EPOCH_WEEKDAY) % 7 & 1 and not closed:
            break
        if not start <= date + roll < stop:
            roll = -roll
        date += roll
    return date


@kernel
def _next_by_rule(table: Timetable, previous: int) -> int:
    month = _month_of(previous)
    hour = table.phase if table.phase >= 0 else previous % DAY
    if table.months:
        month += 1 + (table.first_month - 3 - month) % table.months  # `month` is 0 in March
        return _rule_date(table, month, table.month_day[0]) * DAY + hour
    for k in range(table.month_days + 1):
        date = _rule_date(table, month + k // table.month_days, table.month_day[k % table.month_days])
        if date > previous // DAY:
            break
    return date * DAY + hour


@kernel
def next_stamp(table: Timetable, origin: int, previous: int) -> tuple[int, int, int]:
    """The scheduled stamp after `previous`, its local shift, and the time until which bars simply follow.

    A holiday that holds `origin` is ignored: a bar there shows that the calendar is wrong.
    """
    previous = min(previous, _NEVER - 20 * MAX_INTERVAL)
    if table.month_days:
        return _next_by_rule(table, previous), -MONDAY, 0 - _NEVER
    if table.months:
        return _months_later(table, previous), -MONDAY, 0 - _NEVER
    time, shift = previous + table.interval, -MONDAY
    if table.phase == BY_WINDOW:
        time = previous + table.early + 1
    elif table.phase >= 0 and (previous - table.phase) % table.drift:
        time = previous + table.early + 1
        time += (table.phase - time) % table.interval
    for _ in range(_MAX_JUMPS):
        shift, change = local_shift(table, time)
        position = (time + shift) % WEEK
        window = count_until(table.window_close, table.windows, position)
        opens = table.window_open[window] if window < table.windows else table.window_open[0] + WEEK
        if table.phase == BY_WINDOW and position > opens:
            opens = min(position + (opens - position) % table.interval, table.window_close[window])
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
        if table.phase >= 0:
            time += (table.phase - time) % table.interval
    return previous + table.interval, shift, 0 - _NEVER
