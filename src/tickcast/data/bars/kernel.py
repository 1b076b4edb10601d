"""The compiled loop that turns rows into front-month bars.

It takes one row at a time and keeps all of its state in records, so its bars do not depend on how
the rows were cut into calls: a file read in chunks and a live feed give the same bits.
"""

from math import isnan, nan
from typing import Any

import numpy as np
from numba import from_dtype, types

from tickcast.compiled.jit import entry, kernel
from tickcast.data.bars.layout import CLOCK, CONTRACT, NEVER, ROW, SERIES, Fate
from tickcast.data.bars.rolls import begin_day, count_trade, has_bar, settle_front
from tickcast.data.options import DAY, HOUR
from tickcast.data.symbols import Session

SATURDAY = 5
EPOCH_WEEKDAY = 3
# How long before the end of its trading day each kind of market has shut, by `Session`.
SHUT_FOR = (HOUR, 4 * HOUR, 0)


def _array(dtype: Any, dimensions: int = 1) -> Any:
    """An annotation that `entry` reads as a contiguous array."""
    return type("Array", (), {"numba_type": types.Array(from_dtype(np.dtype(dtype)), dimensions, "C")})


Rows: Any = _array(ROW)
Contracts: Any = _array(CONTRACT)
SeriesList: Any = _array(SERIES)
Clocks: Any = _array(CLOCK)
Indexes: Any = _array(np.int64)
DayStarts: Any = _array(np.int64, 2)
Fates: Any = _array(np.uint8)


@kernel
def _weekday(day: int) -> int:
    return (day + EPOCH_WEEKDAY) % 7


@kernel
def _locate(row: Any, session: int, clock: Any, day_starts: Any) -> tuple[int, int, int]:
    """The stamp, end and trading day of the bar that `row` falls in."""
    interval, dated = clock.interval, row.span >= DAY
    time = row.time
    if interval < DAY and row.span != interval:
        time -= time % interval
    day = time // DAY
    if not dated:  # a daily stamp is a date already
        if time >= day_starts[session, day + 1 - clock.first_day]:
            day += 1
        elif time < day_starts[session, day - clock.first_day]:
            day -= 1
    if session == Session.FUTURES.value and _weekday(day) >= SATURDAY:
        day += 7 - _weekday(day)
    if interval < DAY:
        return time, time + interval, day
    days = interval // DAY
    first = day - (day + EPOCH_WEEKDAY) % days  # so that weeks start on Monday
    after = first + days
    if days % 7 == 0 and session == Session.FUTURES.value:
        after -= 2
    return first * DAY, after * DAY if dated else day_starts[session, after - clock.first_day], first


@kernel
def _or_zero(value: float) -> float:
    return 0.0 if isnan(value) else value


@kernel
def _plus(total: float, value: float) -> float:
    """A sum that is NaN only if every term was."""
    return value if isnan(total) else total + _or_zero(value)


@kernel
def _mark(row: Any) -> float:
    """A digest of a row's values, to tell a copy from another row with the same stamp."""
    mark = 0.0
    for value in (row.open, row.high, row.low, row.close, row.volume, row.imbalance):
        mark = mark * np.e + _or_zero(value)
    return mark


@kernel
def _screen(row: Any, series: Any, contract: Any, stamp: int) -> int:
    """Whether `row` is new. Only a copy's progress through tied trades is recorded here."""
    replay = row.origin != series.origin or (contract.ties > 0 and row.origin != contract.origin)
    if row.time == contract.last:
        if row.span > 1:
            if _mark(row) != contract.mark:
                return Fate.CONFLICT.value
            return Fate.REPLAYED.value if replay else Fate.DUPLICATE.value
        # Many trades share a stamp. A second download or a replay repeats them from the first.
        if row.origin != contract.origin:
            contract.origin, contract.skip = row.origin, contract.ties if _mark(row) == contract.mark else 0
        if contract.skip > 0:
            contract.skip -= 1
            return Fate.REPLAYED.value
    sent = stamp == series.stamp and series.emitted and (row.contract == series.front or contract.follow)
    if row.time < contract.last or stamp < series.stamp or sent:
        return Fate.REPLAYED.value if replay else Fate.LATE.value
    return Fate.TAKEN.value


@kernel
def _absorb(row: Any, series: Any, bar: Any) -> None:
    """Add `row` to its contract's bar."""
    if row.time == bar.last:
        bar.ties += 1
    else:
        bar.last, bar.ties, bar.skip, bar.mark = row.time, 1, 0, _mark(row)
    bar.origin = series.origin = row.origin
    if bar.stamp != series.stamp:
        bar.stamp, bar.rows, bar.quotes, bar.weight = series.stamp, 0, 0, 0.0
        bar.volume = bar.spread = bar.imbalance = bar.signed_volume = nan
    if not isnan(row.spread):
        bar.quotes += 1
        bar.spread, bar.imbalance = _plus(bar.spread, row.spread), _plus(bar.imbalance, row.imbalance)
    if not isnan(row.close):
        if bar.rows == 0:
            bar.open, bar.high, bar.low = row.open, row.high, row.low
        bar.high, bar.low, bar.close = max(bar.high, row.high), min(bar.low, row.low), row.close
        bar.volume = _plus(bar.volume, row.volume)
        bar.signed_volume = _plus(bar.signed_volume, row.signed_volume)
        bar.weight += row.weight
        bar.rows += 1


@kernel
def _emit(series: Any, contracts: Any, clock: Any, out: Any) -> None:
    bar, row = contracts[series.front], out[clock.emitted]
    row.time, row.span, row.contract, row.origin = series.stamp, clock.interval, series.front, bar.origin
    row.open, row.high, row.low, row.close = bar.open, bar.high, bar.low, bar.close
    row.weight, row.volume, row.signed_volume = bar.weight, bar.volume, bar.signed_volume
    row.spread, row.imbalance = bar.spread / bar.quotes, bar.imbalance / bar.quotes
    series.emitted = True
    clock.emitted += 1
    clock.used += bar.rows


@kernel
def _close(
    time: int, final: bool, all_series: Any, contracts: Any, waiting: Any, clock: Any, out: Any
) -> None:
    """Close every bar that has ended by `time`."""
    count, clock.waiting, clock.due = clock.waiting, 0, NEVER
    for i in range(count):
        series = all_series[waiting[i]]
        shuts = series.end - SHUT_FOR[series.session]
        has_shut = final and clock.interval >= DAY and series.heard < shuts <= time
        if series.end > time and not has_shut:
            waiting[clock.waiting] = waiting[i]
            clock.waiting += 1
            clock.due = min(clock.due, series.end)
            continue
        series.waiting = False
        if not series.emitted:
            settle_front(series, contracts)
            if series.front >= 0 and has_bar(series, contracts[series.front]):
                _emit(series, contracts, clock, out)


@entry
def feed_rows(
    rows: Rows,
    until: int,
    final: bool,
    all_series: SeriesList,
    contracts: Contracts,
    waiting: Indexes,
    clocks: Clocks,
    day_starts: DayStarts,
    fates: Fates,
    out: Rows,
) -> int:
    """Take `rows`, then close the bars that end by `until`. Returns how many bars it put in `out`."""
    clock = clocks[0]
    clock.emitted = 0
    for i in range(len(rows)):
        row = rows[i]
        if row.contract >= -Fate.UNMAPPED.value:  # the others have no stamp to go by
            clock.reach = max(clock.reach, row.time + row.span)
            if row.time >= clock.due:
                _close(row.time, False, all_series, contracts, waiting, clock, out)
        if row.contract < 0:
            fates[i] = -row.contract
            continue
        contract = contracts[row.contract]
        series = all_series[contract.series]
        stamp, end, day = series.stamp, series.end, series.day
        if not series.start <= row.time < series.end:
            stamp, end, day = _locate(row, series.session, clock, day_starts)
        fates[i] = _screen(row, series, contract, stamp)
        if fates[i] != Fate.TAKEN.value:
            continue
        if stamp != series.stamp:
            if day != series.day:
                begin_day(series, contracts, row.time)
            series.stamp, series.start, series.end, series.day = stamp, row.time, end, day
            series.emitted, series.latest = False, -1
        if not (series.waiting or series.emitted):
            series.waiting, waiting[clock.waiting] = True, contract.series
            clock.waiting += 1
        clock.due = min(clock.due, series.end)
        _absorb(row, series, contract)
        if isnan(row.close):
            fates[i] = Fate.QUOTE.value
            continue
        count_trade(series, contracts, row)
        # A bar that reaches the interval's end completes it: nothing later need be waited for.
        if row.contract == series.front and row.time + row.span >= series.end:
            _emit(series, contracts, clock, out)
    if final or until >= clock.due:
        _close(until, final, all_series, contracts, waiting, clock, out)
    return clock.emitted
