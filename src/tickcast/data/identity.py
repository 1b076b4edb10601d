"""What data says it is, and whether a model was fitted on that: its instrument and its time zone."""

import math
import re

import numpy as np
import polars as pl

from tickcast.compiled.struct import F64, I64
from tickcast.data.frames import STAMP, stamps_of
from tickcast.data.intervals import main_span
from tickcast.data.options import DAY, HOUR, MINUTE, WEEK, format_interval, format_time
from tickcast.data.schedule import MONDAY, ZONE_STEP, Schedule, to_local
from tickcast.data.symbols import ROOTS, Session, root, root_within, words
from tickcast.errors import DataError

_EXAMINED_ROWS = 50_000
_EXAMINED_WEEKS = 8
_SATURDAY = 5 * DAY  # since Monday
_FEW = 5  # bars, which prove nothing
_STRAY = 0.02  # a share of bars that is as good as none
_SHARES_REST = 7 * HOUR  # US shares trade from 04:00 to 20:00 at most, and daylight saving adds an hour
_SHARES_TICK = 0.01
_COINS = ("BTC", "ETH")  # unlike their futures, these have always traded through the weekend
_SHIFTS = np.arange(-20 * HOUR, 20 * HOUR + 1, ZONE_STEP)
_ENOUGH_PRICES = 20  # so many distinct prices do not lie on a wider grid by chance
_PRICE_FACTOR, _PRICE_FACTOR_A_YEAR = 2.0, 1.5
# Capitals in a file's name that are not a symbol.
_PLAIN_WORDS = re.compile(
    r"DATA?|ASCII|BARS|OHLCV?|PRICES|HISTORY|DAILY|HOURLY|TRAIN|TEST|LIVE|NEW|OLD|LATEST|EXPORT"
    r"|FUT(URES)?|CME|CBOT|NYMEX|COMEX|GLBX|NYSE|NASDAQ|MINI|RTH|UTC|BID|ASK|CSV|[MHDWQV]\d+"
)


def infer_tick(prices: F64) -> float:
    """The grid that nearly all of the prices lie on, or 0 if there is none, or it is too fine to show."""
    steps = np.diff(np.unique(prices))
    if not len(steps):
        return 0.0
    for step in np.quantile(steps, (0.5, 0.1), method="lower"):
        tick = float(f"{step:.7g}")
        if (
            tick > 1e-8 * prices.max()
            and (np.abs(prices / tick - np.rint(prices / tick)) < 1e-4).mean() > 0.98
        ):
            return tick
    return 0.0


def is_futures(name: str, bars: pl.DataFrame) -> bool:
    """Whether a series with a futures root in its name is that future: CL, ES and ZM are also shares.

    A contract, a spelling such as ES=F, or hours or a tick that no share has say so. With under a day of
    data, the name stands.
    """
    if (found := root_within(name)) is None:
        return False
    marked = any(root(word) and word not in ROOTS for word in (name, *words(name)))
    if marked or not found.isalpha() or ("contract" in bars.columns and bars["contract"].count()):
        return True
    stamps = stamps_of(bars)
    if not len(stamps) or np.ptp(stamps) < DAY:
        return True
    stamps = stamps[:: 1 + len(stamps) // _EXAMINED_ROWS]
    on_saturday = np.abs((stamps - MONDAY) % WEEK - _SATURDAY - 16 * HOUR) < 8 * HOUR
    if found in _COINS and on_saturday.mean() > _STRAY:
        return False
    counts = np.bincount(stamps % DAY // ZONE_STEP)
    traded = np.flatnonzero(counts > _STRAY * counts[counts > 0].mean()) * ZONE_STEP
    if np.diff(traded, append=traded[0] + DAY).max() < _SHARES_REST:
        return True
    price = next((column for column in ("close", "price", "bid") if column in bars.columns), None)
    return price is not None and infer_tick(_prices(bars[price])) > 1.1 * _SHARES_TICK


def trading_day(name: str, bars: pl.DataFrame) -> Session:
    """The trading day of a series that comes from a table, which names no venue."""
    return Session.FUTURES if is_futures(name, bars) else Session.LOCAL


def check_instrument(
    name: str, bars: pl.DataFrame, fitted: str, tick: float, price: float, span: tuple[int, int]
) -> None:
    """Refuse `bars`, which have only their file's `name`, if they cannot be of the series `fitted`.

    That series had this `tick` (or 0) and typical `price`, between the two stamps of `span`.
    """
    if cause := _other_name(name, fitted) or _other_tick(bars, tick) or _other_price(bars, price, span):
        raise DataError(
            f"the model was fitted on {fitted}, but {name} looks like another instrument: {cause}. If it is "
            f"{fitted}, say so with --name (name=); or else serve it with --any-series (any_series=True)"
        )


def check_hours(name: str, schedule: Schedule, stamps: I64) -> None:
    """Refuse sorted stamps that do not keep the schedule, but would in another time zone.

    Only the last weeks count. Other hours that no zone explains pass, and so does under a session of data.
    """
    stamps = stamps[-20 * _EXAMINED_ROWS :]
    stamps = stamps[main_span(stamps)]
    if len(stamps) <= _FEW:
        return
    advice = "If they name no zone, give theirs with --tz (tz=), such as America/Chicago"
    if schedule.interval < DAY and (shift := _zone_shift(schedule, stamps)):
        raise DataError(
            f"the hours of {name} contradict the model's schedule: its stamps are about "
            f"{format_interval(abs(shift))} {'early' if shift > 0 else 'late'}. {advice}; if the model was "
            "fitted on such stamps, read these the same way or fit it again with --tz"
        )
    last = stamps[-1000:]
    if (strays := schedule.strays(last)).mean() > 0.9:
        raise DataError(
            f"the stamps of {name}, such as {format_time(int(last[strays][-1]))}, fall between those that "
            f"the model was fitted on. {advice}; or else fit a model on these"
        )


def _zone_shift(schedule: Schedule, stamps: I64) -> int:
    """What must be added to the stamps to bring them into the schedule's hours, or 0."""
    stamps = stamps[np.searchsorted(stamps, stamps[-1] - _EXAMINED_WEEKS * WEEK) :]
    is_open = np.zeros(WEEK // MINUTE, bool)
    for opens, closes in schedule.windows:
        is_open[opens:closes] = True
    minutes = to_local(schedule.offsets, stamps) // MINUTE
    minutes = minutes[np.diff(minutes, prepend=minutes[0] - 1) != 0]
    outside = int((~is_open[minutes % len(is_open)]).sum())
    if outside < max(_FEW, _STRAY * len(minutes)):
        return 0

    # Clocks change at weekends, so each week may be an hour either side of the shift that suits them all.
    weeks = np.split(minutes, np.flatnonzero(np.diff((minutes - _SATURDAY // MINUTE) // len(is_open))) + 1)
    moves = _SHIFTS // MINUTE
    missed = np.array([[(~is_open[(week + move) % len(is_open)]).sum() for move in moves] for week in weeks])
    best = int(_SHIFTS[np.lexsort((np.abs(_SHIFTS), missed.sum(0)))[0]])
    if 5 * missed[:, np.isin(_SHIFTS - best, (-HOUR, 0, HOUR))].min(1).sum() > outside:
        return 0
    # Without a calendar, one season of training data may not have shown that the market's clocks change.
    if abs(best) <= (HOUR // 2 if schedule.calendar else HOUR):
        return 0
    # A few hours of data fit into a session under many shifts.
    cell, day = max(schedule.interval, ZONE_STEP) // MINUTE, DAY // MINUTE
    seen, scheduled = np.unique(minutes % day // cell), np.unique(np.flatnonzero(is_open) % day)
    return best if len(seen) * cell >= 0.9 * len(scheduled) else 0


def _prices(column: pl.Series) -> F64:
    prices = column.tail(_EXAMINED_ROWS).cast(pl.Float64).to_numpy()
    return prices[np.isfinite(prices) & (prices > 0)]


def _other_name(name: str, fitted: str) -> str | None:
    own, theirs = root_within(name), root_within(fitted)
    if own and theirs:
        return None if own == theirs else f"its name says {own}"
    ours, others = (
        [found] if found else [w for w in words(text) if _is_symbol(w)]
        for text, found in ((name, own), (fitted, theirs))
    )
    # EURUSD60 is EURUSD, and aapl_NEW is AAPL.
    shared = any(word in fitted.upper() for word in ours if len(word) > 2) or any(
        word in (name.upper() if len(word) > 2 else words(name.upper())) for word in others
    )
    return f"its name says {ours[0]}" if ours and others and not shared else None


def _is_symbol(word: str) -> bool:
    return bool(re.fullmatch(r"\^?[A-Z][A-Z0-9.=]*", word)) and not _PLAIN_WORDS.fullmatch(word)


def _other_tick(bars: pl.DataFrame, fitted: float) -> str | None:
    prices = _prices(bars["close"])
    tick = infer_tick(prices) if fitted and len(np.unique(prices)) >= _ENOUGH_PRICES else 0.0
    if tick and not math.isclose(tick, fitted, rel_tol=0.01):
        return f"its tick is {tick:g}, not {fitted:g}"
    return None


def _other_price(bars: pl.DataFrame, fitted: float, span: tuple[int, int]) -> str | None:
    """Compares the prices nearest in time to the middle of training, and allows more the further they are."""
    middle = (span[0] + span[1]) // 2
    nearest = bars.select("close", away=(STAMP // DAY - middle // DAY).abs()).bottom_k(1000, by="away")
    if not len(prices := _prices(nearest["close"])):
        return None
    price = float(np.median(prices))
    # A long span's typical price may be that of any time in it.
    years = max(float(np.median(nearest["away"].to_numpy())), (span[1] - middle) / DAY) / 365
    if abs(math.log(price / fitted)) > math.log(_PRICE_FACTOR) + years * math.log(_PRICE_FACTOR_A_YEAR):
        return f"its price is near {price:.5g}, not {fitted:.5g}"
    return None
