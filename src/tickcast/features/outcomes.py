"""What became of each origin's steps, decided as later bars arrive.

Training, calibration and scoring all take their outcomes from here, so all mask the same ones: those
inside a closure, across a roll, or of a panel row that is missing.
"""

import math
from typing import Any

import numpy as np

from tickcast.compiled.jit import entry, inline, kernel
from tickcast.compiled.struct import F64, I64, Struct
from tickcast.data.schedule import CLOSURE, Timetable, period
from tickcast.features.rows import COLUMN, HIGH, LOW, PRICE, VOLATILITY, VOLUME, Rows


def ring_size(horizon: int) -> int:
    """How many origins can wait at once. More than the horizon, since a bar may come off schedule."""
    return horizon + 4


class PendingState(Struct):
    """The origins that wait for outcomes, in a ring."""

    count: int
    close: float
    waiting: I64  # [origin]: steps not yet decided
    running: F64  # [origin]: the close, lowest low, highest high or summed squared return so far
    due: I64  # [origin, step]: the period of each step
    center: F64  # [origin, step]
    scale: F64  # [origin, step]


class Pending(Struct):
    """One series' waiting origins."""

    target: int
    size: int
    tick: float
    table: Timetable
    state: PendingState

    @classmethod
    def start(cls, target: int, horizon: int, tick: float, table: Timetable) -> Pending:
        """With no origin yet."""
        size = ring_size(horizon)
        state = PendingState(
            count=0,
            close=0.0,
            waiting=np.zeros(size, np.int64),
            running=np.zeros(size),
            center=np.zeros((size, horizon)),
            scale=np.ones((size, horizon)),
            due=np.zeros((size, horizon), np.int64),
        )
        return cls(target=target, size=size, tick=tick if target == PRICE else 0.0, table=table, state=state)


class Outcomes(Struct):
    """The outcomes that a run of rows made known, in order."""

    count: int
    row: I64  # the row that decided it
    origin: I64  # counting the series' bars from 0
    step: I64  # from 0
    value: F64  # in the target's units
    standardized: F64  # in the network's
    grain: F64  # one tick in the network's units, for a price on a grid

    @classmethod
    def allocate(cls, rows: int, horizon: int) -> Outcomes:
        """Room for all that so many rows can decide."""
        most = (rows + ring_size(horizon)) * horizon
        return cls(
            count=0,
            **{name: np.zeros(most, np.int64) for name in ("row", "origin", "step")},
            **{name: np.zeros(most) for name in ("value", "standardized", "grain")},
        )

    def scatter(self, table: Any, first: int, values: F64) -> None:
        """Put one of `values` for each outcome into `table[origin - first, step]`, if it has that row."""
        row = self.origin[: self.count] - first
        inside = np.flatnonzero((row >= 0) & (row < len(table)))
        table[row[inside], self.step[inside]] = values[inside]


@inline
def _record(pending: Pending, out: Outcomes, row: int, origin: int, step: int, at: int, value: float) -> None:
    k, center, scale = out.count, pending.state.center[at], pending.state.scale[at]
    if pending.target == VOLATILITY:
        value = math.sqrt(value)
    out.row[k], out.origin[k], out.step[k], out.value[k] = row, origin, step, value
    out.standardized[k] = (math.log(value / center) if pending.target <= HIGH else value - center) / scale
    out.grain[k] = pending.tick / (value * scale) if pending.tick else 0.0
    out.count = k + 1


@kernel
def _decide(pending: Pending, rows: Rows, i: int, out: Outcomes) -> None:
    """Let the bar in row `i` decide what it can of each waiting origin."""
    state, target, horizon = pending.state, pending.target, rows.horizon
    now, close = period(pending.table, rows.time[i]), rows.close[i]
    carries = target != COLUMN and rows.elapsed[i] - pending.table.interval <= CLOSURE
    square = math.log(close / state.close) ** 2 if target == VOLATILITY and state.count else 0.0
    slot = state.count % pending.size
    for origin in range(state.count - pending.size, state.count):
        step, running = horizon - min(max(state.waiting[slot], 0), horizon), state.running[slot]
        first = slot * horizon
        untouched = LOW <= target <= HIGH and running == 0
        while step < horizon and state.due[first + step] < now:  # steps that passed with no trade
            if carries:
                value = state.close if untouched else 0.0 if target == VOLUME else running
                _record(pending, out, i, origin, step, first + step, value)
            step += 1
        if rows.rolled[i]:
            step = horizon
        if step < horizon:
            if target == LOW:
                running = min(rows.low[i], close, close if untouched else running)
            elif target == HIGH:
                running = max(rows.high[i], close, running)
            else:
                running = (
                    running + square
                    if target == VOLATILITY
                    else rows.volume[i]
                    if target == VOLUME
                    else close
                )
            if state.due[first + step] == now:
                if not math.isnan(running):
                    _record(pending, out, i, origin, step, first + step, running)
                step += 1
        state.waiting[slot] = horizon - step
        state.running[slot] = 0.0 if target == COLUMN else running
        slot = slot + 1 if slot + 1 < pending.size else 0


@entry
def settle(pending: Pending, rows: Rows, count: int, out: Outcomes) -> None:
    """Collect in `out` what `count` rows decide, and leave each of them waiting in turn."""
    state, horizon = pending.state, rows.horizon
    out.count = 0
    for i in range(count):
        _decide(pending, rows, i, out)
        slot = state.count % pending.size
        state.close = 0.0 if pending.target == COLUMN else rows.close[i]
        state.waiting[slot] = horizon
        state.running[slot] = state.close if pending.target == PRICE else 0.0
        for step in range(horizon):
            at, source = slot * horizon + step, i * horizon + step
            state.due[at] = period(pending.table, rows.times[source])
            state.center[at], state.scale[at] = rows.center[source], rows.scale[source]
        state.count += 1
