"""A series' schedule, from its training stamps and, where there is one, a calendar."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tickcast.compiled.struct import F64, I32, I64
from tickcast.data.calendars import MINUTES_A_DAY, MINUTES_A_WEEK, Calendar, load_calendar, zone_offsets
from tickcast.data.intervals import MONTH, infer_interval, main_span, outages
from tickcast.data.months import ANY_DAY, BUSINESS_DAYS, LAST_DAY, closed_days, fit_month_rule, month_of
from tickcast.data.options import DAY, HOUR, MINUTE, WEEK, format_time, is_step
from tickcast.data.schedule import BY_WINDOW, CLOSURE, OFF_GRID, Schedule, to_local
from tickcast.errors import TickcastWarning

__all__ = ["by_weekdays", "fit_schedule", "infer_interval"]

_NEW_YORK = "America/New_York"
_ZONES = ("UTC", _NEW_YORK, "Europe/London", "Australia/Sydney")  # one for each daylight-saving rule
# First open and last close of the week in New York, in hours from Monday: CME, FX, stocks, extended hours.
_US_WEEKS = np.array([(162, 113), (161, 113), (9.5, 112), (4, 116)]) * 60
_RECENT = 366 * DAY  # trading hours change, so only this much of the past shapes the week
_OPEN = 0.2  # a minute of the week is open if the market was in this share of weeks
_STRAY = 0.02  # a share of bars or of days that is as good as none
_MOVED = 0.25  # holidays may move this share of the stamps of weeks and months
_FILLED = 0.6  # listed stamps must occur this often, which those of two interleaved grids do not


@dataclass(frozen=True, eq=False)
class _Stamps:
    """The stamps that shape a schedule."""

    series: list[I64]
    interval: int

    @cached_property
    def all(self) -> I64:
        return np.concatenate(self.series)

    @cached_property
    def spans(self) -> I64:
        """The spans of minutes that the data reaches. An outage says nothing about the week."""
        return np.concatenate([_runs(times, self.interval, outages(np.diff(times))) for times in self.series])

    def keep_to(self, on: NDArray[np.bool_]) -> bool:
        """Whether each series is `on` some grid, but for a live last row and a few others."""
        lengths = np.array([len(times) for times in self.series])
        off = np.add.reduceat(~on, lengths.cumsum() - lengths, dtype=np.int64)
        allowed = 1 + (_MOVED if self.interval >= WEEK else _STRAY) * lengths
        return bool((off <= np.minimum(allowed, lengths // 3)).all())

    def phase(self, step: int) -> int:
        """What the stamps are modulo `step`, or OFF_GRID."""
        phases = self.all % step
        usual = int(np.quantile(phases, 0.5, method="lower"))
        return usual if self.keep_to(phases == usual) else OFF_GRID


def by_weekdays(stamps: Mapping[str, I64], interval: int) -> list[list[str]]:
    """A panel's series in groups that keep the same days of the week, the largest first.

    Each group shares a schedule, since a series alone may be too short. Those that show no clear days
    join the largest, unless they outnumber it.
    """
    groups: dict[bytes, list[str]] = {}
    for name, times in stamps.items():
        days = np.unique(_recent(times, _RECENT) // DAY)
        weeks = (days[-1] - days[0] + 1) / 7
        share = np.bincount(days % 7, minlength=7) / weeks
        clear = interval <= DAY and weeks >= 6 and ((share < _OPEN / 2) | (share > 3 * _OPEN)).all()
        groups.setdefault((share > _OPEN).tobytes() if clear else b"", []).append(name)
    unclear = groups.pop(b"", [])
    largest, *others = sorted(groups.values(), key=len, reverse=True) or [[]]
    return (
        [largest + unclear, *others]
        if len(largest) >= len(unclear)
        else list(filter(None, [unclear, largest, *others]))
    )


def fit_schedule(
    stamps: Sequence[I64],
    interval: int,
    months: int,
    *,
    calendar: str | None = None,
    insist: bool = False,
    zone: str | None = None,
    market: bool = False,
) -> Schedule:
    """The schedule that these series share.

    A calendar adds its holidays, and its hours where the stamps are too few to show them. Unless told to
    `insist`, it is left out if the bars contradict it, as stamps in an unnamed local time do.
    """
    reach = _RECENT * (1 if interval < WEEK else 30 if interval > WEEK else 3)
    recent = _Stamps([_recent(times, reach) for times in stamps], interval)
    always = np.array([[0, MINUTES_A_WEEK]], np.int32)
    schedule = Schedule(interval, months, OFF_GRID, "UTC", None, zone_offsets("UTC"), always, always[:0])
    if is_step(stamps[0][-1]):
        return schedule
    if interval >= WEEK:
        schedule = _fit_dates(schedule, recent, calendar, zone, market)
    else:
        exchange = load_calendar(calendar) if calendar else None
        if exchange and not insist and _contradicts(exchange, recent.all, interval):
            exchange = None
        schedule = _fit_week(recent, exchange, zone, market)
    last = np.array([times[-1] for times in recent.series])
    if len(live := last[schedule.strays(last)]):
        text = f"the last row, at {format_time(int(live[0]))}, is stamped off the schedule of the others"
        advice = "it may be a bar that is still open. Forecast times keep to the schedule"
        warnings.warn(f"{text}: {advice}", TickcastWarning, stacklevel=2)
    return schedule


def _recent(stamps: I64, reach: int) -> I64:
    """The stamps within `reach` of the last, not counting outages, and without strays far from the rest."""
    gaps = np.diff(stamps)
    if not len(long := outages(gaps)):
        return stamps[stamps > stamps[-1] - reach]
    gaps[long] = 0
    own = main_span(stamps)
    elapsed = np.r_[0, gaps.cumsum()][own]
    return stamps[own][elapsed > elapsed[-1] - reach]


def _fit_dates(
    plain: Schedule, recent: _Stamps, calendar: str | None, zone: str | None, market: bool
) -> Schedule:
    """The schedule of weeks, months or their parts. In `plain`, each stamp follows from the origin."""
    if plain.months or plain.interval in (MONTH // 2, MONTH // 3):
        fitted = _fit_months(plain, recent, calendar)
        if fitted:
            rule = fitted.monthly
            evident = rule and rule.weekdays == ANY_DAY and rule.days in ((1,), (LAST_DAY,))
            return plain if evident and not _needs_grid(fitted, recent, market) else fitted
        if plain.months:
            return plain
    fitted = replace(plain, phase=recent.phase(plain.interval))
    if plain.interval == WEEK:
        fitted = _fit_listed(fitted, recent, [zone] if zone else []) or fitted
    return fitted if _needs_grid(fitted, recent, market) or fitted.phase == BY_WINDOW else plain


def _needs_grid(fitted: Schedule, recent: _Stamps, market: bool) -> bool:
    """A panel's new series may keep other days, so its steps follow the origin unless that has misled."""
    return market or bool(fitted.strays(recent.all).any())


def _fit_months(plain: Schedule, recent: _Stamps, calendar: str | None) -> Schedule | None:
    dates, parts = recent.all // DAY, 1 if plain.months else MONTH // plain.interval
    rule, share = fit_month_rule(dates, parts, dates[:0])
    if rule.weekdays == BUSINESS_DAYS and (calendar or (1 - share) * len(dates) > 1.5):
        # Most markets close on some of New York's holidays, so those are tried where none are named.
        exchange = load_calendar(calendar or "NYSE")
        with_holidays, better = fit_month_rule(dates, parts, closed_days(exchange.closed_dates))
        if better > share or (calendar and better == share):
            rule = with_holidays
            plain = replace(plain, calendar=exchange.name, holidays=exchange.closed_dates.astype(np.int32))
    in_cycle = (month_of(dates) - rule.first) % max(plain.months, 1) == 0
    if len(rule.days) < parts or not recent.keep_to(
        in_cycle & rule.holds(dates, closed_days(plain.holidays))
    ):
        return None
    return replace(
        plain, phase=recent.phase(DAY), monthly=replace(rule, first=rule.first % max(plain.months, 1))
    )


def _fit_week(recent: _Stamps, exchange: Calendar | None, zone: str | None, market: bool) -> Schedule:
    """The schedule of bars that are shorter than a week."""
    interval, phase = recent.interval, recent.phase(recent.interval)
    holidays = _holidays(exchange, interval, phase)
    closures = (np.flatnonzero(np.diff(times) - interval > CLOSURE) for times in recent.series)
    runs = np.concatenate(
        [_runs(times, interval, at) for times, at in zip(recent.series, closures, strict=True)]
    )
    tally = _Tally.of(runs, recent.spans, holidays)

    preferred = [z for z in (exchange and exchange.zone, zone) if z]
    if market and _keeps_us_hours(*tally.weeks(_NEW_YORK), interval):
        preferred.append(_NEW_YORK)
    best = "UTC" if interval >= DAY and phase != OFF_GRID else tally.best_zone(preferred)

    opened, weeks = tally.weeks(best)
    usual = _usual_week(opened, weeks, exchange if interval < DAY else None, int(recent.spans.max()), best)
    is_open = np.where(weeks > 0, opened > _OPEN * weeks, usual)
    if interval <= CLOSURE:
        is_open &= ~_short_halts(recent.all, interval, opened, best)
    edges = np.flatnonzero(np.diff(is_open if is_open.any() else opened > 0, prepend=False, append=False))
    windows = edges.reshape(-1, 2).astype(np.int32)
    name = exchange.name if exchange else None
    even = Schedule(interval, 0, phase, best, name, zone_offsets(best), windows, holidays)
    return _fit_listed(even, recent, preferred, exchange) or even


def _fit_listed(
    even: Schedule, recent: _Stamps, preferred: list[str], exchange: Calendar | None = None
) -> Schedule | None:
    """A schedule that lists the week's stamps, if they recur at local times that no one grid holds."""
    interval, stamps = even.interval, recent.all
    off_grid = len(stamps) if even.phase == OFF_GRID else int((stamps % interval != even.phase).sum())
    # Bars that count from an open rather than from midnight UTC will move with its clocks.
    movable = even.phase > 0 and even.phase % DAY and HOUR % interval
    if (
        (off_grid < 2 and not movable)
        or interval % MINUTE
        or interval == MINUTE
        or (interval > DAY and interval != WEEK)
    ):
        return None
    holidays = _holidays(exchange, interval, OFF_GRID)
    tally = _Tally.of(stamps[:, None] // MINUTE + (0, 1), recent.spans, holidays)
    zone = tally.best_zone(preferred)
    opened, weeks = tally.weeks(zone)
    by_day = opened.reshape(7, -1).sum(0)
    usual = _usual_week(opened, weeks, exchange if interval < DAY else None, int(recent.spans.max()), zone)
    listed = np.where(weeks > 0, opened > _OPEN * weeks, usual) & np.tile(by_day > 1, 7)
    if interval == WEEK:
        listed &= np.arange(MINUTES_A_WEEK) == opened.argmax()
    on = listed[to_local(zone_offsets(zone), stamps) // MINUTE % MINUTES_A_WEEK] & (stamps % MINUTE == 0)
    better = (~on).sum() < off_grid + bool(movable and zone != "UTC")
    if not better or not recent.keep_to(on) or on.sum() < _FILLED * weeks[listed].sum():
        return None
    minutes = np.flatnonzero(listed)
    windows = _runs(minutes * MINUTE, interval, np.flatnonzero(np.diff(minutes) * MINUTE != interval))
    windows[:, 1] = np.minimum(windows[:, 1], np.r_[windows[1:, 0], MINUTES_A_WEEK])
    return replace(
        even,
        phase=BY_WINDOW,
        zone=zone,
        offsets=zone_offsets(zone),
        windows=windows.astype(np.int32),
        holidays=holidays,
    )


@dataclass(frozen=True, eq=False)
class _Tally:
    """Spans of UTC minutes: those that had bars, those that could have, and the holidays among the latter."""

    filled: I64
    reached: I64
    excused: I64

    @classmethod
    def of(cls, filled: I64, reached: I64, holidays: I32) -> _Tally:
        excused = [np.clip(holidays, *span) for span in reached] if len(holidays) else []
        return cls(filled, reached, np.concatenate([reached[:0], *excused]))

    def weeks(self, zone: str) -> tuple[F64, F64]:
        """For each minute of the local week, how many weeks had a bar then, and how many could have."""
        filled, reached, excused = (_per_minute(s, zone) for s in (self.filled, self.reached, self.excused))
        return filled, reached - excused

    def best_zone(self, preferred: list[str]) -> str:
        """The first zone in which the week repeats about as well as in any."""
        zones = [*preferred, *_ZONES]
        misfit = [
            np.minimum(opened, weeks - opened).clip(0).sum() for opened, weeks in map(self.weeks, zones)
        ]
        return next(z for z, m in zip(zones, misfit, strict=True) if m <= 1.05 * min(misfit))


def _contradicts(exchange: Calendar, stamps: I64, interval: int) -> bool:
    minutes = stamps // MINUTE
    minutes = minutes[(minutes >= exchange.sessions[0, 0]) & (minutes < exchange.sessions[-1, 1])]
    session = np.searchsorted(exchange.sessions[:, 1], minutes, side="right")
    outside = exchange.sessions[session, 0] >= minutes + max(interval // MINUTE, 1)
    return bool(outside.sum() > _STRAY * len(minutes))


def _holidays(exchange: Calendar | None, interval: int, phase: int) -> I32:
    if exchange is None:
        return np.zeros((0, 2), np.int32)
    spans = (exchange.closed_dates if interval >= DAY else exchange.holidays).copy()
    if phase != OFF_GRID and interval < DAY:  # the bar that holds the reopening is stamped before it
        spans[:, 1] -= (spans[:, 1] * MINUTE - phase) % interval // MINUTE
    return spans[spans[:, 1] > spans[:, 0]].astype(np.int32)


def _runs(stamps: I64, interval: int, breaks: NDArray[np.intp]) -> I64:
    """The spans of minutes that bars fill, with a break after each of the bars numbered in `breaks`."""
    first, last = stamps[np.r_[0, breaks + 1]], stamps[np.r_[breaks, -1]]
    return np.stack([first // MINUTE, -(-(last + interval) // MINUTE)], 1)


def _per_minute(spans: I32 | I64, zone: str) -> F64:
    """How often the spans cover each minute of the local week."""
    weeks, minute = np.divmod(
        to_local(zone_offsets(zone), spans.astype(np.int64) * MINUTE) // MINUTE, MINUTES_A_WEEK
    )
    begun, ended = (np.bincount(minute[:, side], minlength=MINUTES_A_WEEK).cumsum() for side in (0, 1))
    return (weeks[:, 1] - weeks[:, 0]).sum() + (begun - ended).astype(float)


def _keeps_us_hours(opened: F64, weeks: F64, interval: int) -> bool:
    """Whether a market follows New York's clocks, for data that holds no clock change to show it."""
    is_open = opened > _OPEN * weeks
    closed = np.flatnonzero(~is_open)
    if not len(closed):
        return interval <= HOUR  # always open, and busiest when the US is
    saturday = 5 * MINUTES_A_DAY + 12 * 60
    after = np.roll(is_open, -saturday)
    week = np.array([saturday + after.argmax(), saturday - after[::-1].argmax()]) % MINUTES_A_WEEK
    return bool((np.abs(_US_WEEKS - week).max(1) <= max(15, min(interval, HOUR // 2) // MINUTE)).any())


def _usual_week(opened: F64, weeks: F64, exchange: Calendar | None, end: int, zone: str) -> NDArray[np.bool_]:
    """The best guess for minutes of the week that the data does not reach."""
    if exchange:
        year = np.clip(exchange.sessions, end - 52 * MINUTES_A_WEEK, end)
        return _per_minute(year, zone) > 26
    day = opened.reshape(7, -1).sum(0) >= _OPEN * weeks.reshape(7, -1).sum(0)
    return np.r_[np.tile(day, 5), np.tile(day & day.all(), 2)]


def _short_halts(stamps: I64, interval: int, opened: F64, zone: str) -> NDArray[np.bool_]:
    """Minutes of the day that a busy market all but never trades in, though no closure surrounds them."""
    traded = np.unique(stamps // MINUTE)
    counts = _per_minute(np.stack([traded, traded + max(interval // MINUTE, 1)], 1), zone)
    days, traded_days = opened.reshape(7, -1).sum(0), counts.reshape(7, -1).sum(0)
    busy = traded_days.sum() > days.sum() / 2
    return np.tile(busy & (days >= 10) & (traded_days <= _STRAY * days), 7)
