"""The one place that doubts a row.

A row whose stamp or values lie far from what the series has shown is served at once, since it may be a real
jump or the end of an outage. But the series' state is backed up first, and the row is *held* for the next
one to review. If that goes on from where the series was before, the held row is refuted: the state goes
back, and takes the row again without its wrong part. All of this is causal.
"""

import math

import numpy as np

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F64, I64, Struct
from tickcast.features.clock import LULL
from tickcast.features.kind import Layout
from tickcast.features.rows import Row

STANDS, DROPPED, MENDED = range(3)  # what a review makes of the held row

_RETURN = 0.2  # the next row refutes a move if it lies within this share of it from the price before
_FORESEEN = 0.1  # a move is not doubted if the model expected this share of it
_SUSPECT_SIZE, _PEAK_SIZE = 50.0, 3.0  # a size is suspect past so many usual ones, and times the peak
_PEAK_SKIP = 2.0
_ROLL = 30.0  # how much further a price may move to another contract
_IDLE = 0.05  # the variance of a move while no row comes, as a share of that while they do
_RATE = 1 / 32  # of usual values
_DECAY, _SKIP_DECAY = 1 - 1 / 2000, 1 - 1 / 30_000  # of peaks, at each row
_OUTLIER = 8.0  # a row counts for at most so many usual ones
_LEAST_SEEN = 8
_DOUBTED_ROWS = 10  # a suspect leap can be refuted for so many rows
_OPEN, _HIGH, _LOW, _CLOSE = range(4)


class Extent(Struct):
    """How large a quantity usually is, over the rows in which it was not 0, and its recent peak."""

    count: int
    usual: float
    peak: float


class GuardState(Struct):
    """What a guard knows besides its extents. A rollback leaves it alone."""

    priced: int  # 1 once there is a `reference`
    reference: float  # the last trusted price or value
    expected: float  # the model's center for the next row, less `reference`
    suspect: int  # 1 if the latest row is
    refuted: int  # rows so far
    # The held row, and what the next may refute of it: its move, its size, or neither if they are 0.
    time: int
    contract: int
    last: float
    bits: I64  # its values, which may be NaN
    move: float
    size: float
    # The held row's leap, if it skipped any rows.
    trusted: int  # the stamp before it
    due: int  # the one that should have come
    chances: int  # how many more rows may refute it
    age: int  # how many have come since
    contested: int  # the latest stamp that was rejected for lying inside it


class Guard(Struct):
    """One series' guard. See `Layout`."""

    width: int  # of a row's values
    prices: int  # how many of them, from the first, are prices
    sizes: int
    size_places: I64
    relative: int
    suspect_move: float
    peak_move: float
    held_move: float
    suspect_skip: float  # nanoseconds
    interval: int
    fitted_move: float  # stands for the usual move until some have been seen
    moves: Extent
    volumes: Extent
    skips: Extent
    state: GuardState
    values: F64  # `state.bits`

    @classmethod
    def start(cls, layout: Layout, width: int, interval: int, fitted_move: float) -> Guard:
        """Before a series' first row."""
        values = np.zeros(width)
        return cls(
            width=width,
            prices=len(layout.prices),
            sizes=len(layout.sizes),
            size_places=np.array([layout.fields.index(name) for name in layout.sizes], np.int64),
            **{
                name: getattr(layout, name) for name in ("relative", "suspect_move", "peak_move", "held_move")
            },
            suspect_skip=layout.suspect_skip * (interval or LULL),
            interval=interval or LULL,
            fitted_move=fitted_move,
            **{name: Extent.blank() for name in ("moves", "volumes", "skips")},
            state=GuardState.blank(bits=values.view(np.int64)),
            values=values,
        )

    @property
    def parts(self) -> dict[str, Struct]:
        """All that changes."""
        return {"guard": self.state, "moves": self.moves, "volumes": self.volumes, "skips": self.skips}

    def leapt_over(self, time: int) -> bool:
        """Whether a leap that may yet be refuted passed over `time`."""
        return self.state.chances > 0 and self.state.trusted < time < self.state.time


@inline
def _distance(guard: Guard, low: float, high: float, reference: float) -> float:
    if guard.relative:
        return max(high / reference, reference / low) - 1
    return max(high - reference, reference - low)


@inline
def _move(guard: Guard, values: F64, reference: float) -> float:
    """How far the furthest of a row's prices lies."""
    low = high = values[0]
    for k in range(1, guard.prices):
        low, high = min(low, values[k]), max(high, values[k])
    return _distance(guard, low, high, reference)


@inline
def _size(guard: Guard, values: F64) -> float:
    size = 0.0
    for k in range(guard.sizes):
        size = max(size, values[guard.size_places[k]])
    return size


@inline
def _learn(extent: Extent, value: float, most: float, decay: float) -> None:
    """Spells of 0, as in a market that is locked at its limit, leave the usual value as it was."""
    extent.peak = max(extent.peak * decay, min(value, most) if most else value)
    if value > 0:
        extent.count += 1
        value = min(value, _OUTLIER * extent.usual) if extent.count > _LEAST_SEEN else value
        extent.usual += (_RATE if extent.count * _RATE > 1 else 1 / max(extent.count, 1)) * (
            value - extent.usual
        )


@inline
def _usual_move(guard: Guard) -> float:
    """0 if there is nothing to go by, as in a series that has only ever been 0."""
    if guard.moves.count >= _LEAST_SEEN:
        return guard.moves.usual
    return max(guard.moves.usual, guard.fitted_move) if guard.fitted_move and guard.state.reference else 0.0


@inline
def _move_limit(guard: Guard) -> float:
    usual = _usual_move(guard)
    return max(guard.suspect_move * usual, guard.peak_move * guard.moves.peak) if usual else 0.0


@inline
def _size_limit(guard: Guard) -> float:
    volumes = guard.volumes
    return (
        max(_SUSPECT_SIZE * volumes.usual, _PEAK_SIZE * volumes.peak) if volumes.count >= _LEAST_SEEN else 0.0
    )


@inline
def _skip_limit(guard: Guard) -> float:
    return max(guard.suspect_skip, _PEAK_SKIP * guard.skips.peak)


@inline
def _trust(guard: Guard, move: float, size: float, last: float) -> None:
    """Peaks rise by a bounded step, so that what recurs is soon accepted, and one absurd row is not."""
    _learn(guard.moves, move, 2 * _move_limit(guard), _DECAY)
    _learn(guard.volumes, size, 2 * _size_limit(guard), _DECAY)
    guard.state.priced, guard.state.reference = 1, last


@kernel
def doubt(guard: Guard, row: Row, before: int, due: int) -> bool:
    """Judge a row that follows one stamped `before`. If it is to be held, the caller must make a backup."""
    state, priced = guard.state, not math.isnan(row.last)
    state.chances, state.age, state.contested = max(state.chances - 1, 0), state.age + 1, 0
    if not priced and (state.move or state.size):  # nothing to review by: the doubt stays
        return False
    leaps = row.skipped > 0 and row.skipped > _skip_limit(guard)
    _learn(guard.skips, 1.0 * row.skipped, 3 * _skip_limit(guard), _SKIP_DECAY)
    state.suspect = leaps
    if priced:
        reference = state.reference if state.priced else row.values[0]
        move, size, usual = _move(guard, row.values, reference), _size(guard, row.values), _usual_move(guard)
        if usual and move > min(guard.held_move, guard.suspect_move) * usual:
            idle = max(row.elapsed / guard.interval - 1, 0.0)
            allowance = math.sqrt(1 + _IDLE * idle) * (_ROLL if row.rolled else 1.0)
            own = _distance(guard, row.last, row.last, reference)
            if move > allowance * _move_limit(guard) and abs(state.expected) < _FORESEEN * move:
                state.move, state.suspect = move, 1
            elif own > allowance * guard.held_move * usual:
                state.move = own
        if size > _size_limit(guard) > 0:
            state.size, state.suspect = size, 1
        if not (state.move or state.size):
            _trust(guard, move, size, row.last)
        state.reference, state.priced = state.reference if state.priced else reference, 1
    if not (row.skipped or state.move or state.size):
        return False
    state.time, state.contract, state.last = row.time, row.contract, row.last if priced else 0.0
    state.trusted, state.due, state.age = before, due, 0
    state.chances = _DOUBTED_ROWS if leaps else 1 if row.skipped else 0
    for k in range(guard.width):
        guard.values[k] = row.values[k]
    return True


@kernel
def _mend_prices(guard: Guard, row: Row) -> None:
    """A bar keeps its sound prices, and closes where the next one opens. Other rows lose theirs."""
    values, reference, limit = guard.values, guard.state.reference, _RETURN * guard.state.move
    if guard.prices <= _CLOSE:
        for k in range(guard.prices):
            values[k] = math.nan
        return
    open, high, low, close = values[_OPEN], values[_HIGH], values[_LOW], values[_CLOSE]
    open = open if _distance(guard, open, open, reference) <= limit else reference
    close = close if _distance(guard, close, close, reference) <= limit else row.values[_OPEN]
    wick = 1 + min(_usual_move(guard), limit) / 5
    high = high if _distance(guard, high, high, reference) <= limit else max(open, close) * wick
    low = low if _distance(guard, low, low, reference) <= limit else min(open, close) / wick
    values[_OPEN], values[_HIGH], values[_LOW], values[_CLOSE] = open, max(high, low), low, close
    guard.state.last = close


@kernel
def review_values(guard: Guard, row: Row) -> int:
    """Let a row that is in order confirm the held row's values, or refute them. Those are then mended."""
    state, values = guard.state, guard.values
    if not (state.move or state.size) or math.isnan(row.last):
        return STANDS
    move, size = _move(guard, values, state.reference), _size(guard, values)
    wrong_move = _move(guard, row.values, state.reference) < _RETURN * state.move
    wrong_size = _SUSPECT_SIZE * _size(guard, row.values) < state.size
    if wrong_move:
        _mend_prices(guard, row)
    for k in range(guard.sizes if wrong_size else 0):
        place = guard.size_places[k]
        if values[place] > _size_limit(guard):
            values[place] = np.rint((guard.volumes.usual + row.values[place]) / 2)
    _trust(guard, move, size, state.reference if math.isnan(values[0]) else state.last)
    state.move = state.size = 0.0
    state.refuted += wrong_move or wrong_size
    return MENDED if wrong_move or wrong_size else STANDS


@kernel
def review_stamp(guard: Guard, row: Row) -> int:
    """Let a row that is out of order refute the held row's stamp, if it lies inside that row's leap.

    It does so alone if it goes on from the stamp before the leap, and else if the next row follows it.
    """
    state, time = guard.state, row.time
    repeats = time == state.time and (state.age > 0 or row.last == state.last)
    if not (state.chances > 0 and state.trusted < time <= state.time) or repeats:
        return STANDS
    goes_on = time - state.due <= max(guard.suspect_skip, (state.time - time) / 8)
    if not ((goes_on and not state.age) or state.trusted < state.contested < time):
        state.contested = time
        return STANDS
    # If just one stamp is left free, it was the held row's.
    fits = state.due < time <= state.due + 1.5 * guard.interval and not (
        state.age or state.move or state.size
    )
    state.time, state.chances, state.move, state.size = state.due, 0, 0.0, 0.0
    state.refuted += 1
    return MENDED if fits else DROPPED
