"""Exchange calendars, reduced at fit time to the tables of a `Schedule`. Serving never imports this."""

import warnings
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np

from tickcast.compiled.struct import I32, I64
from tickcast.data.options import MINUTE
from tickcast.data.schedule import to_local
from tickcast.data.symbols import root
from tickcast.errors import ConfigError

MINUTES_A_DAY = 1440
MINUTES_A_WEEK = 7 * MINUTES_A_DAY

_ROOTS = {
    "CME Globex Equity": "ES MES NQ MNQ YM MYM RTY M2K EMD NKD",
    "CME Globex Fixed Income": "ZT Z3N ZF ZN TN ZB UB ZQ SR1 SR3",
    "CMEGlobex_Energy": "CL MCL QM NG QG HO RB BZ",
    "CMEGlobex_Metals": "GC MGC SI SIL HG MHG PL PA",
    "CMEGlobex_FX": "6A 6B 6C 6E 6J 6M 6N 6S M6A M6B M6E",
    "CMEGlobex_Grains": "ZC ZW ZS ZM ZL KE",
    "CMEGlobex_Livestock": "LE HE GF",
}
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


def calendar_of(series: str) -> str | None:
    """The calendar of a futures symbol's root, if it is one that we know."""
    return next((name for name, roots in _ROOTS.items() if root(series) in roots.split()), None)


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
    """The `pandas_market_calendars` calendar of this name."""
    import pandas_market_calendars as calendars
    from pandas.tseries.holiday import GoodFriday

    if name not in calendars.get_calendar_names():
        raise ConfigError(
            f"unknown calendar {name!r}: use a pandas_market_calendars name such as NYSE, or none"
        )
    with warnings.catch_warnings(action="ignore"):  # it warns of market times that were discontinued
        exchange = calendars.get_calendar(name)
        table = exchange.schedule(*_YEARS)
    if name.startswith("CME"):
        # The library opens on every Good Friday. CME does so only for the payrolls of a first Friday.
        table = table[~(table.index.isin(GoodFriday.dates(*_YEARS)) & (table.index.day > 7))]
    sessions = np.stack([table[c].to_numpy("datetime64[m]") for c in ("market_open", "market_close")], 1)
    sessions = sessions.astype(np.int64)

    zone = str(exchange.tz)
    breaks = np.stack([sessions[:-1, 1], sessions[1:, 0]], 1)
    local = to_local(zone_offsets(zone), breaks * MINUTE) // MINUTE
    kinds = local[:, 0] % MINUTES_A_WEEK + (local[:, 1] - local[:, 0]) * MINUTES_A_WEEK
    _, kind, counts = np.unique(kinds, return_inverse=True, return_counts=True)
    holidays = breaks[(counts[kind] < _REGULAR * len(breaks)) & (breaks[:, 1] > breaks[:, 0])]

    dates = table.index.to_numpy("datetime64[D]")
    days = np.arange(dates[0], dates[-1])
    closed = days[np.is_busday(days) & ~np.isin(days, dates)].astype(np.int64)
    return Calendar(name, zone, sessions, holidays, np.stack([closed, closed + 1], 1) * MINUTES_A_DAY)


def day_lag(zone: str | None) -> int:
    """Nanoseconds by which a day in `zone` may end after midnight UTC: 0 east of Greenwich."""
    return max(0, -int(zone_offsets(zone or "UTC")[-2:, 1].min())) * MINUTE
