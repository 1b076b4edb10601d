"""A series' interval and schedule, from its training stamps and, where there is one, a calendar."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tickcast.compiled.struct import F64, I32, I64
from tickcast.data.calendars import MINUTES_A_DAY, MINUTES_A_WEEK, Calendar, load_calendar, zone_offsets
from tickcast.data.options import DAY, HOUR, MINUTE, WEEK, format_interval, is_step
from tickcast.data.schedule import CLOSURE, MAX_INTERVAL, OFF_GRID, Schedule, to_local
from tickcast.errors import DataError

MONTH = 30 * DAY  # nominal

_NEW_YORK = "America/New_York"
_ZONES = ("UTC", _NEW_YORK, "Europe/London", "Australia/Sydney")  # one for each daylight-saving rule
# First open and last close of the week in New York, in hours from Monday: CME, FX, stocks, extended hours.
_US_WEEKS = np.array([(162, 113), (161, 113), (9.5, 112), (4, 116)]) * 60
_RECENT = 366 * DAY  # trading hours change, so only this much of the past shapes the week
_OPEN = 0.2  # a minute of the week is open if the market was in this share of weeks
_STRAY = 0.02  # a share of bars or of days that is as good as none


def infer_interval(stamps: Mapping[str, I64]) -> tuple[int, int]:
    """The bar size that the series share: nanoseconds, and calendar months if it is those."""
    found = {name: _interval(name, np.diff(times)) for name, times in stamps.items() if len(times) > 1}
    finest = min(found, key=found.__getitem__)
    for name, size in found.items():
        if size != found[finest]:
            raise DataError(
                f"{finest} has bars of {describe(*found[finest])} but {name} has bars of {describe(*size)}: "
                "fit them apart, or give one --interval"
            )
    return found[finest]


def describe(interval: int, months: int) -> str:
    """A bar size for a message."""
    return f"{months} month{'s' * (months > 1)}" if months else format_interval(interval)


def _interval(name: str, gaps: I64) -> tuple[int, int]:
    typical = float(np.quantile(gaps, 0.25, method="lower"))
    months = round(typical / (30.44 * DAY))
    if 1 <= months <= 12 and abs(typical - months * 30.44 * DAY) < 4 * DAY and (gaps % (4 * WEEK)).any():
        return months * MONTH, months
    sizes, counts = np.unique(gaps, return_counts=True)
    # In a thin market the commonest gap may span several bars.
    interval = int(sizes[counts >= counts.max() / 4][0])
    if (
        interval > MAX_INTERVAL
        or (gaps % min(interval, HOUR // 2) == 0).mean() < 0.5 > (gaps % interval == 0).mean()
    ):
        raise DataError(f"the stamps of {name} have no regular step of at most a year: give an --interval")
    return interval, 0


def by_weekdays(stamps: Mapping[str, I64], interval: int) -> list[list[str]]:
    """A panel's series in groups that keep the same days of the week, the largest first.

    Each group shares a schedule, since a series alone may be too short. Those that show no clear days
    join the largest, unless they outnumber it.
    """
    groups: dict[bytes, list[str]] = {}
    for name, times in stamps.items():
        days = np.unique(times[times > times[-1] - _RECENT] // DAY)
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
    recent = [times[times > times[-1] - _RECENT] for times in stamps]
    phases = np.concatenate(recent) % interval
    phase = int(np.median(phases)) if (phases == int(np.median(phases))).mean() > 1 - _STRAY else OFF_GRID
    if interval >= WEEK or is_step(stamps[0][-1]):
        always = np.array([[0, MINUTES_A_WEEK]], np.int32)
        return Schedule(interval, months, OFF_GRID, "UTC", None, zone_offsets("UTC"), always, always[:0])

    exchange = load_calendar(calendar) if calendar else None
    if exchange and not insist and _contradicts(exchange, np.concatenate(recent), interval):
        exchange = None
    holidays = _holidays(exchange, interval, phase)
    runs = np.concatenate([_runs(times, interval) for times in recent])
    spans = np.array([(times[0] // MINUTE, -(-(times[-1] + interval) // MINUTE)) for times in recent])
    excused = np.concatenate([np.clip(holidays, *span) for span in spans]) if len(holidays) else spans[:0]

    def tally(name: str) -> tuple[F64, F64]:
        return _per_minute(runs, name), np.subtract(_per_minute(spans, name), _per_minute(excused, name))

    preferred = [z for z in (exchange and exchange.zone, zone) if z]
    if market and _keeps_us_hours(*tally(_NEW_YORK), interval):
        preferred.append(_NEW_YORK)
    zones = ["UTC"] if interval >= DAY and phase != OFF_GRID else [*preferred, *_ZONES]
    misfit = [np.minimum(opened, weeks - opened).clip(0).sum() for opened, weeks in map(tally, zones)]
    best = next(z for z, m in zip(zones, misfit, strict=True) if m <= 1.05 * min(misfit))

    opened, weeks = tally(best)
    usual = _usual_week(opened, weeks, exchange if interval < DAY else None, int(spans.max()), best)
    is_open = np.where(weeks > 0, opened > _OPEN * weeks, usual)
    if interval < CLOSURE:
        is_open &= ~_short_halts(np.concatenate(recent), interval, opened, best)
    edges = np.flatnonzero(np.diff(is_open if is_open.any() else opened > 0, prepend=False, append=False))
    windows = edges.reshape(-1, 2).astype(np.int32)
    name = exchange.name if exchange else None
    return Schedule(interval, 0, phase, best, name, zone_offsets(best), windows, holidays)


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


def _runs(stamps: I64, interval: int) -> I64:
    """The spans of minutes that bars fill without a closure."""
    breaks = np.flatnonzero(np.diff(stamps) - interval > CLOSURE)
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
