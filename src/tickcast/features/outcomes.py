"""What became of each origin's steps, by target, decided as later rows arrive.

Training, calibration and scoring all take their outcomes from here, so all mask the same ones: those
inside a closure, across a roll, or of a panel row that is missing.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F64, I64, Struct, given, shifted
from tickcast.data.schedule import Timetable, period
from tickcast.features.clock import is_closure
from tickcast.features.rows import Row
from tickcast.features.targets import LOWEST, Target, accumulate, outcome_of, standardize
from tickcast.features.units import Origins

MASKED = -(1 << 62)  # in place of a step's time, once it can have no outcome


class PendingState(Struct):
    """The origins that wait for outcomes, in a ring."""

    count: int
    last: float  # the latest value
    resolved: I64  # [step]: how many origins have been decided
    due: I64  # [origin, step]: the period of each step
    running: F64  # [target, origin]: the extreme or the total since the origin
    center: F64  # [origin, step, target]
    scale: F64  # [origin, step, target]


class Pending(Struct):
    """One series' waiting origins."""

    table: Timetable  # with none, rows may share a stamp, so only a later one decides a step
    carries: int  # 1 if the latest value stands until the next row
    count: int
    targets: list[Target]
    size: int  # of the ring
    source: I64  # [origin]: the caller's number for its row
    state: PendingState

    @classmethod
    def start(
        cls, table: Timetable | None, carries: bool, targets: Sequence[Target], horizon: int, size: int
    ) -> Pending:
        """With no origin yet, and room for `size`."""
        state = PendingState(
            count=0,
            last=0.0,
            resolved=np.zeros(horizon, np.int64),
            due=np.zeros((size, horizon), np.int64),
            running=np.zeros((len(targets), size if table else 1)),
            center=np.zeros((size, horizon, len(targets))),
            scale=np.zeros((size, horizon, len(targets))),
        )
        source = np.full(size, -1, np.int64)
        return cls(
            table=table,
            carries=carries,
            count=len(targets),
            targets=targets,
            size=size,
            source=source,
            state=state,
        )


class Outcomes(Struct):
    """The outcomes that a run of rows decided, in order. A step may be decided again."""

    count: int
    room: int
    before: I64  # the first of the run's origins that came after it
    slot: I64  # its own origin's place in the ring,
    source: I64  # and that origin's row
    column: I64  # step * targets + target
    value: F64  # in the target's units; NaN if masked
    standardized: F64  # in the network's
    relative_tick: F64  # one tick in the network's units, for a target on a grid

    @classmethod
    def allocate(cls, most: int) -> Outcomes:
        """Room for so many."""
        return cls(
            count=0,
            room=most,
            **{name: np.empty(most, np.int64) for name in ("before", "slot", "source", "column")},
            **{name: np.empty(most) for name in ("value", "standardized", "relative_tick")},
        )

    def scatter(self, table: Any, first: int, values: F64) -> None:
        """Put one of `values` for each outcome into `table[source - first, column]`, if it has that row."""
        row = self.source[: self.count] - first
        inside = np.flatnonzero((row >= 0) & (row < len(table)))
        table[row[inside], self.column[inside]] = values[inside]


@inline
def _period(pending: Pending, time: int) -> int:
    return period(pending.table, time) if given(pending.table) and pending.table.months else time


@inline
def _record(pending: Pending, row: Row, slot: int, step: int, known: bool, own: bool, out: Outcomes) -> None:
    """The outcomes of a step that is the row's `own`, or else passed before it. NaN unless `known`."""
    state = pending.state
    for t in range(pending.count):
        target, k, column = pending.targets[t], out.count, step * pending.count + t
        running = state.running[t * pending.size + slot] if target.aggregate >= LOWEST else 0.0
        measure = row.measures[target.measure]
        value = (
            outcome_of(target.aggregate, running, state.last, measure if own else 0.0) if known else math.nan
        )
        at = slot * row.horizon * pending.count + column
        out.before[k], out.slot[k], out.source[k] = row.origin, slot, pending.source[slot]
        out.column[k], out.value[k] = column, value
        out.standardized[k] = standardize(target, value, state.center[at], state.scale[at])
        out.relative_tick[k] = target.on_grid * row.tick / (state.scale[at] * (value if target.logs else 1.0))
        out.count = k + 1


@kernel
def _decide(pending: Pending, row: Row, until: int, known: bool, own: bool, out: Outcomes) -> None:
    """Decide each step that is due by `until`."""
    state = pending.state
    for step in range(row.horizon):
        origin = max(state.resolved[step], state.count - pending.size)
        while origin < state.count:
            slot = origin % pending.size
            due = state.due[slot * row.horizon + step]
            if due > until:
                break
            if due != MASKED:
                _record(pending, row, slot, step, known, own, out)
            origin += 1
        state.resolved[step] = origin


@kernel
def resolve_outcomes(pending: Pending, row: Row, out: Outcomes) -> None:
    """Add to `out` the outcomes that `row` makes known."""
    state, table, now = pending.state, pending.table, _period(pending, row.time)
    interval, present = table.interval if given(table) else 0, not math.isnan(row.last)
    if row.elapsed:
        _decide(
            pending, row, now - 1, pending.carries > 0 and not is_closure(row.elapsed, interval), False, out
        )
    if row.rolled:
        for step in range(row.horizon):
            state.resolved[step] = state.count
    if present:
        state.last = row.last
    if given(table):
        for t in range(pending.count):
            target, running = pending.targets[t], shifted(state.running, t * pending.size)
            aggregate, measure = target.aggregate, row.measures[target.measure]
            for slot in range(pending.size if aggregate >= LOWEST else 0):
                running[slot] = accumulate(aggregate, running[slot], measure)
        _decide(pending, row, now, present, True, out)


@kernel
def await_outcomes(pending: Pending, row: Row, origins: Origins, source: int) -> int:
    """Leave the row waiting for its outcomes, and return its place in the ring."""
    state, horizon, columns = pending.state, row.horizon, row.horizon * pending.count
    slot = state.count % pending.size
    pending.source[slot] = source
    for t in range(pending.count if given(pending.table) else 0):
        state.running[t * pending.size + slot] = 0.0
    for k in range(columns):
        at, own = slot * columns + k, row.origin * columns + k
        state.center[at], state.scale[at] = origins.center[own], origins.scale[own]
    for step in range(horizon):
        due = state.due[slot * horizon + step] = _period(pending, row.times[step])
        # Steps are decided in order. An earlier origin's comes later only if its schedule was wrong.
        earlier = slot
        for _ in range(min(state.count - state.resolved[step], pending.size - 1)):
            earlier = (earlier or pending.size) - 1
            if state.due[earlier * horizon + step] <= due:
                break
            state.due[earlier * horizon + step] = MASKED
    state.count += 1
    return slot
