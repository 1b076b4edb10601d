"""Exchange calendars, reduced at fit time to the tables of a `Schedule`. Serving never imports this."""

import warnings
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from tickcast.compiled.struct import I32, I64
from tickcast.data.frames import stamps_of
from tickcast.data.identity import is_futures
from tickcast.data.options import DAY, MINUTE
from tickcast.data.schedule import to_local
from tickcast.data.symbols import CALENDARS, root_within
from tickcast.errors import ConfigError

MINUTES_A_DAY = 1440
MINUTES_A_WEEK = 7 * MINUTES_A_DAY

# Markets that the library lacks, or has the wrong hours of: the calendar whose holidays they keep, and their
# open and close in its zone, in hours from midnight of the trading day.
_OWN_HOURS = {
    "CME Dairy": ("CMEGlobex_Livestock", -7, 16),
    "CME Lumber": ("CMEGlobex_Livestock", 9, 15 + 5 / 60),
    "CFE VIX": ("CME Globex Equity", -7, 16),
    "Eurex Futures": ("EUREX_Bond", 1, 22),
    "ICE Futures": ("ICEUS", -4, 18),
    "ICE Softs": ("CMEGlobex_Livestock", 2.5, 13 + 20 / 60),
}
_GRAINS = ("CMEGlobex_GrainsAndOilseeds", "CME_Agriculture")
_YEARS = ("1990-01-01", "2100-01-01")  # outside them, only the weekly pattern applies
_REGULAR = 0.05  # a kind of break between sessions that makes up this share of them is no holiday


@dataclass(frozen=True, eq=False)
class Calendar:
    """An exchange's usual hours and its exceptions. Spans are pairs of minutes, the end excluded."""

    name: str
    zone: str
    sessions: I64  # UTC
    holidays: I64  # UTC: closed spans that are not the usual nights and weekends
    closed_dates: I64  # weekdays with no session, as UTC days: the holidays of daily bars


def calendar_of(series: str, bars: pl.DataFrame | None = None) -> str | None:
    """The calendar of the futures root in a series' name, unless its `bars` may be those of a share."""
    calendar = CALENDARS.get(root_within(series) or "")
    if calendar is None or bars is None or is_futures(series, bars):
        return calendar
    # Daily bars have no hours to tell by, but US futures settle on the days that shares trade.
    return "NYSE" if np.median(np.diff(stamps_of(bars))) >= DAY else None


@cache
def zone_offsets(zone: str) -> I32:
    """Pairs of a UTC minute and the zone's offset from then on, for 1970 to 2200."""
    info = ZoneInfo(zone)

    def offset(minute: int) -> int:
        return int(datetime.fromtimestamp(minute * 60, info).utcoffset().total_seconds()) // 60  # type: ignore[union-attr]

    table = [(0, offset(0))]
    for low in range(0, 230 * 365 * MINUTES_A_DAY, 2 * MINUTES_A_WEEK):
        high = low + 2 * MINUTES_A_WEEK
        if offset(high) != table[-1][1]:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if offset(middle) == table[-1][1] else (low, middle)
            table.append((high, offset(high)))
    return np.array(table, np.int32)


@cache
def load_calendar(name: str) -> Calendar:
    """The `pandas_market_calendars` calendar of this name, or one of our own."""
    import pandas_market_calendars as calendars

    base, *hours = _OWN_HOURS.get(name, (name,))
    if base not in calendars.get_calendar_names():
        raise ConfigError(
            f"unknown calendar {name!r}: use a pandas_market_calendars name such as NYSE, or none"
        )
    with warnings.catch_warnings(action="ignore"):  # it warns of market times that were discontinued
        exchange = calendars.get_calendar(base)
        table = exchange.schedule(*_YEARS)
    zone = str(exchange.tz)
    if exchange.name.startswith("CME"):
        table = _mend_cme(table, exchange.name)
    if hours:
        table = _with_hours(table, zone, *hours)
    sessions = np.stack([table[c].to_numpy("datetime64[m]") for c in ("market_open", "market_close")], 1)
    sessions = sessions.astype(np.int64)

    breaks = np.stack([sessions[:-1, 1], sessions[1:, 0]], 1)
    local = to_local(zone_offsets(zone), breaks * MINUTE) // MINUTE
    kinds = local[:, 0] % MINUTES_A_WEEK + (local[:, 1] - local[:, 0]) * MINUTES_A_WEEK
    _, kind, counts = np.unique(kinds, return_inverse=True, return_counts=True)
    holidays = breaks[(counts[kind] < _REGULAR * len(breaks)) & (breaks[:, 1] > breaks[:, 0])]

    dates = table.index.to_numpy("datetime64[D]")
    days = np.arange(dates[0], dates[-1])
    closed = days[np.is_busday(days) & ~np.isin(days, dates)].astype(np.int64)
    return Calendar(name, zone, sessions, holidays, np.stack([closed, closed + 1], 1) * MINUTES_A_DAY)


def _at(table: Any, zone: str, hours: float) -> Any:
    """A local time on each trading day of a library's table, in UTC."""
    local = table.index + np.timedelta64(round(hours * 60), "m")
    return local.tz_localize(zone, ambiguous=False, nonexistent="shift_forward").tz_convert("UTC")


def _mend_cme(table: Any, name: str) -> Any:
    """The library's table, with the closures that it lacks."""
    from pandas.tseries.holiday import GoodFriday, Holiday, USThanksgivingDay, nearest_workday

    # The library opens on every Good Friday. CME does so only for the payrolls of a first Friday.
    table = table[~(table.index.isin(GoodFriday.dates(*_YEARS)) & (table.index.day > 7))]
    if name in (*_GRAINS, "CMEGlobex_Livestock"):
        juneteenth = Holiday(
            "Juneteenth", month=6, day=19, start_date="2022-01-01", observance=nearest_workday
        )
        table = table[~table.index.isin(juneteenth.dates(*_YEARS))]
    days, zone = table.index, "America/Chicago"
    eves = days - np.timedelta64(1, "D")
    christmas_eve = (days.month == 12) & (days.day == 24)
    opens, closes = table["market_open"], table["market_close"]
    if name in _GRAINS:
        # No night session follows New Year's Day, Independence Day, Thanksgiving or Christmas.
        black_friday = eves.isin(USThanksgivingDay.dates(*_YEARS))
        after_holiday = (eves.day_of_week < 5) & ~eves.isin(days)
        late = black_friday | (
            after_holiday & eves.month.isin((1, 7, 12)) & ((eves.month > 1) | (eves.day < 3))
        )
        opens = opens.mask(late, _at(table, zone, 8.5))
        closes = closes.mask(black_friday | christmas_eve, _at(table, zone, 12 + 5 / 60))
    elif name == "CMEGlobex_EnergyAndMetals":
        closes = closes.mask(christmas_eve, _at(table, zone, 12.75))
    return table.assign(market_open=opens, market_close=closes)


def _with_hours(table: Any, zone: str, opens: float, closes: float) -> Any:
    """The library's trading days and early closes, with other usual hours."""
    length = table["market_close"] - _at(table, zone, 0)
    early = length < length.mode()[0] - np.timedelta64(1, "m")
    return table.assign(
        market_open=_at(table, zone, opens),
        market_close=table["market_close"].where(early, _at(table, zone, closes)),
    )


def day_lag(zone: str | None) -> int:
    """Nanoseconds by which a day in `zone` may end after midnight UTC: 0 east of Greenwich."""
    return max(0, -int(zone_offsets(zone or "UTC")[-2:, 1].min())) * MINUTE
