"""Where a series stands in time: whether a stamp can come next, and what passed before it."""

import math
from typing import Any

from numba.extending import register_jitable

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import Struct, given
from tickcast.data.options import SECOND
from tickcast.data.schedule import CLOSURE, FIRST_TIME, LAST_TIME, ZONE_STEP, Timetable, next_stamp, period
from tickcast.features.rows import BAD_TIME, COARSER, DUPLICATE, FINER, LATE, OFF_GRID, OK, Row

# With no timetable, a longer wait counts as time in which rows were due, and a row that is late by less
# takes the last stamp.
LULL = SECOND
_COARSE_RUN = 24  # this many gaps in a row that share a multiple of the interval are another bar size
_MAX_JUMPS = 100_000


class ClockState(Struct):
    """As of the last row."""

    count: int  # rows so far
    time: int
    contract: int
    skipped: int
    due: int
    stride: int  # the multiple of the interval that the last `run` gaps share
    run: int


class Clock(Struct):
    """A series' timetable, if it has one, and the rules for its stamps."""

    table: Timetable
    min_gap: int  # the interval itself, if every stamp in training lay on its grid
    state: ClockState

    @classmethod
    def start(cls, table: Timetable | None, min_gap: int) -> Clock:
        """Before the first row."""
        return cls(table=table, min_gap=min_gap, state=ClockState.blank())


@register_jitable(_nrt=False)
def is_closure(gap: Any, interval: int) -> Any:
    """Whether the market was closed between rows this far apart. In Python, `gap` may be an array."""
    return gap - interval > CLOSURE


@inline
def _rows_apart(table: Timetable, gap: int) -> int:
    return gap // table.interval if gap != table.interval and not (table.months or table.month_days) else 1


@kernel
def _missed(table: Timetable, first: int, last: int) -> int:
    """How many scheduled rows lie between two stamps."""
    time, missed = first, 0
    for _ in range(_MAX_JUMPS):
        time, _, steady_until = next_stamp(table, first, time)
        if period(table, time) >= period(table, last):
            break
        following = max(min(steady_until, last), time + 1) - 1 - time
        time, missed = time + following - following % table.interval, missed + 1 + following // table.interval
    return missed


@inline
def _grid_fault(clock: Clock, time: int) -> int:
    state, table, gap = clock.state, clock.table, time - clock.state.time
    if gap == 0:
        return DUPLICATE
    if gap < clock.min_gap or period(table, time) == period(table, state.time):
        return FINER
    if gap != table.interval and clock.min_gap == table.interval:
        grid = math.gcd(table.interval, ZONE_STEP)
        if gap % grid and (state.time - table.phase) % grid == 0:
            return OFF_GRID
    coarse = state.run >= _COARSE_RUN and math.gcd(state.stride, _rows_apart(table, gap)) > 1
    return COARSER if coarse else OK


@kernel
def check_time(clock: Clock, row: Row) -> int:
    """Write what passed since the last row, or return why this one cannot follow it. Changes no state."""
    state, table, time = clock.state, clock.table, row.time
    if not FIRST_TIME <= time <= LAST_TIME:
        return BAD_TIME
    row.elapsed = row.skipped = row.rolled = 0
    if not state.count:
        return OK
    if time < state.time:
        if given(table) or state.time - time >= LULL:
            return LATE
        time = row.time = state.time
    row.elapsed, row.rolled = time - state.time, row.contract != state.contract
    if not given(table):
        row.skipped = row.elapsed if row.elapsed > LULL else 0
        return OK
    fault = _grid_fault(clock, time)
    if time > state.due and not fault:
        row.skipped = _missed(table, state.time, time) * table.interval
    return fault


@inline
def advance_clock(clock: Clock, row: Row) -> None:
    """Move the clock to a row that has passed `check_time`."""
    state = clock.state
    if state.count and given(clock.table):
        apart = _rows_apart(clock.table, row.elapsed)
        shared = math.gcd(state.stride, apart) if apart > 1 else 1
        state.stride, state.run = (shared, state.run + 1) if shared > 1 else (apart, 1)
    state.time, state.contract, state.skipped, state.due = row.time, row.contract, row.skipped, row.due
    state.count += 1
