"""The first stage: admit each bar or say why not, and stamp the steps ahead of it."""

import math

from tickcast.compiled.jit import entry, inline
from tickcast.compiled.struct import Struct
from tickcast.data.frames import PRICES
from tickcast.data.options import MINUTE, format_interval, format_time
from tickcast.data.schedule import FIRST_TIME, LAST_TIME, Timetable, local_shift, next_stamp, period
from tickcast.features.rows import Rows

ADMITTED, DUPLICATE, LATE, FINER, COARSER, STRAY, BAD_TIME = range(7)
NOT_FINITE, NOT_POSITIVE, INVERTED, BAD_VOLUME = range(7, 11)
NO_RETURNS = "has a price of zero or less, so no log return"
ZONE_STEP = 15 * MINUTE  # no time zone or change of clocks moves stamps by a part of this
_COARSE_RUN = 24  # this many gaps in a row that share a multiple of the interval are another bar size
_LARGEST = 1e100  # beyond it, a square overflows
_MAX_MISSED = 10_000_000


class ClockState(Struct):
    """Where a series stands."""

    count: int  # bars so far
    time: int
    previous: int
    stride: int  # the multiple of the interval that the last `run` gaps share
    run: int


class Clock(Struct):
    """A series' schedule and the rules for its bars."""

    table: Timetable
    min_gap: int  # the interval itself, if every stamp in training lay on its grid
    market: int
    state: ClockState
    fault: int  # why the last call stopped short


def new_clock(table: Timetable, min_gap: int, market: bool) -> Clock:
    """A clock before its first bar."""
    state = ClockState(count=0, time=0, previous=0, stride=0, run=0)
    return Clock(table=table, min_gap=min_gap, market=int(market), state=state, fault=ADMITTED)


def explain_fault(clock: Clock, rows: Rows, row: int) -> str:
    """Why the bar in `row` was not admitted."""
    time, last = int(rows.time[row]), clock.state.time
    size = f"the model was fitted on bars of {format_interval(clock.table.interval)}"
    finer = clock.market and clock.table.interval % max(time - last, 1) == 0
    coarsen = f" (--interval {format_interval(clock.table.interval)} makes those from files)" if finer else ""
    prices = ", ".join(f"{name} {getattr(rows, name)[row]}" for name in PRICES)
    cause = {
        DUPLICATE: "is a duplicate of the last one",
        LATE: f"is late: the last one was at {format_time(last)}",
        FINER: f"comes {format_interval(max(time - last, 1))} after the last one, but {size}{coarsen}",
        COARSER: f"is one of a run of bars {format_interval(max(time - last, 1))} apart, but {size}",
        STRAY: f"is off the grid of the bars before it: {size}",
        BAD_TIME: "is outside the years 1710 to 2199",
        NOT_FINITE: f"is not finite ({prices if clock.market else rows.close[row]})",
        NOT_POSITIVE: f"{NO_RETURNS} ({prices})",
        INVERTED: f"has its high below its low ({prices})",
        BAD_VOLUME: f"has a volume that is negative or not finite ({rows.volume[row]})",
    }[clock.fault]
    return f"the bar at {format_time(time)} {cause}"


@inline
def _value_fault(clock: Clock, rows: Rows, i: int) -> int:
    if not clock.market:
        return NOT_FINITE if abs(rows.close[i]) > _LARGEST else ADMITTED
    if not abs(rows.open[i]) + abs(rows.high[i]) + abs(rows.low[i]) + abs(rows.close[i]) < _LARGEST:
        return NOT_FINITE
    if min(rows.open[i], rows.high[i], rows.low[i], rows.close[i]) < 1 / _LARGEST:
        return NOT_POSITIVE
    if rows.high[i] < rows.low[i]:
        return INVERTED
    return ADMITTED if 0 <= rows.volume[i] < _LARGEST else BAD_VOLUME


@inline
def _advance(clock: Clock, time: int) -> int:
    """Move the clock to `time`, unless that is a fault."""
    state, table = clock.state, clock.table
    if not FIRST_TIME <= time <= LAST_TIME:
        return BAD_TIME
    if state.count:
        gap = time - state.time
        if time <= state.time:
            return DUPLICATE if gap == 0 else LATE
        if gap < clock.min_gap or period(table, time) == period(table, state.time):
            return FINER
        if gap != table.interval and clock.min_gap == table.interval:
            grid = math.gcd(table.interval, ZONE_STEP)
            if gap % grid and (state.time - table.phase) % grid == 0:
                return STRAY
        bars = gap // table.interval if gap != table.interval and not table.months else 1
        shared = math.gcd(state.stride, bars)
        if shared > 1 and state.run >= _COARSE_RUN:
            return COARSER
        state.stride, state.run = (shared, state.run + 1) if shared > 1 else (bars, 1)
    state.previous = state.time if state.count else time
    state.time = time
    state.count += 1
    return ADMITTED


@entry
def admit(clock: Clock, rows: Rows, count: int) -> int:
    """Admit rows until one is at fault, and return how many passed."""
    table, horizon = clock.table, rows.horizon
    for i in range(count):
        origin = rows.time[i]
        clock.fault = _value_fault(clock, rows, i) or _advance(clock, origin)
        if clock.fault:
            return i
        rows.elapsed[i] = origin - clock.state.previous
        shift, _ = local_shift(table, origin)
        rows.local[i] = origin + shift
        time = steady_until = origin
        for at in range(i * horizon, (i + 1) * horizon):
            if time + table.interval < steady_until:
                time += table.interval
            else:
                time, shift, steady_until = next_stamp(table, origin, time)
            rows.times[at], rows.local_times[at] = time, time + shift
    return count


@entry
def put_bar(
    rows: Rows, time: int, open: float, high: float, low: float, close: float, volume: float, rolled: int
) -> None:
    """Write a bar into the first row, faster than Python can."""
    rows.time[0], rows.rolled[0], rows.volume[0] = time, rolled, volume
    rows.open[0], rows.high[0], rows.low[0], rows.close[0] = open, high, low, close


@entry
def count_missed(clock: Clock, first: int, last: int) -> int:
    """How many scheduled bars lie between two stamps."""
    table, time, missed = clock.table, first, 0
    while missed < _MAX_MISSED:
        time = next_stamp(table, first, time)[0]
        if period(table, time) >= period(table, last):
            break
        missed += 1
    return missed
