"""The network's inputs, read from a series' state without changing it.

All are free of units and of about unit size. In the formulas, prices are in typical moves, sizes are in
depths, `log` is to base 2 and linear between powers of two, and `squash(x)` is sign(x) log(1 + |x|).
"""

import math

import numpy as np

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F32, F64, shifted
from tickcast.data.schedule import CLOSURE
from tickcast.features.rows import INPUT_LIMIT
from tickcast.features.ticks.scale import move_rate, move_scale, per_second
from tickcast.features.ticks.state import (
    ASK,
    BID,
    DISTANCE,
    LEVELS_BEHIND,
    S_8,
    S_66,
    S_524,
    SIGNALS,
    SPAN_COUNT,
    SPANS,
    STAMPS,
    Ticks,
    TickState,
    capped,
)

_BOOK_INPUTS = (
    "imbalance",  # 2 (bid size - ask size) / (bid size + ask size)
    "spread",  # log(spread) - 1
    "trade_offset",  # squash(last trade's price - mid), or 0 without a trade in the last 30 minutes
    "last_move",  # squash(the mid's last change)
)
_DETAIL_INPUTS = (
    "previous_move",  # squash(the change before that)
    "bid_size",  # log(size + 1/64) / 2
    "ask_size",
    "size_ratio",  # bid_size - ask_size
    "bid_left",  # 3 size / (the largest size seen at this price) - 2
    "ask_left",
    "bid_behind",  # squash(the distance to the last price that this side bettered), or 0 if none is known
    "ask_behind",
    "tight_spread",  # 2 tick / spread - 1
    "relative_spread",  # 1.5 log(spread / typical spread)
    "no_mid",  # 2 while the book is locked, crossed or one-sided
    "lock_offset",  # 3 squash(the middle of a locked or crossed book - mid)
    "move_age",  # log(1 + time since / 0.1 ms) / 4 - 2, up to 30 minutes
    "trade_age",
    "stamp_gap",
    "distance_rate_8s",  # log(typical moves per second + 1/64) / 2
    "distance_rate_66s",
    "distance_rate_524s",
    "stamp_rate",  # log(stamps per second + 1/64) / 3 - 0.5, over 524 s
)
# Each is gain * squash(2 * sum), by signal and span. The encoder reads the first few.
_ROW_SUMS = (
    ("move", "recent", 0.6),
    ("queue_flow", "recent", 0.8),
    ("order_flow", "1s", 0.4),
    ("trade_sign", "1s", 0.6),
)
_SUMS = (
    *_ROW_SUMS,
    ("move", "128ms", 0.6),
    ("move", "8s", 0.4),
    ("distance", "2ms", 0.7),
    ("distance", "128ms", 0.5),
    ("widening", "2ms", 1.0),
    ("widening", "1s", 0.7),
    ("order_flow", "2ms", 0.7),
    ("order_flow", "128ms", 0.5),
    ("queue_flow", "16ms", 0.8),
    ("queue_flow", "8s", 0.4),
    ("trade_sign", "2ms", 0.8),
    ("signed_volume", "2ms", 1.2),
    ("signed_volume", "128ms", 0.8),
    ("volume", "2ms", 1.0),
    ("volume", "128ms", 0.6),
    ("volume", "recent", 0.6),
    ("stamps", "16ms", 0.3),
    ("distance", "1s", 0.4),
)
_STEP_INPUTS = (
    "horizon",  # log(seconds) / 4
    "moves_ahead",  # log(typical moves expected by then + 1/64) / 2
    "step_tick",  # 4 tick / (tick + scale) - 2
)
_SUM_NAMES = tuple(f"{signal}_{span}" for signal, span, _ in _SUMS)
_SUM_AT = np.array([SIGNALS.index(signal) * SPAN_COUNT + SPANS.index(span) for signal, span, _ in _SUMS])
_SUM_GAIN = np.array([gain for *_, gain in _SUMS])
_BOOK_COUNT, _ROW_SUM_COUNT, _SUM_COUNT = len(_BOOK_INPUTS), len(_ROW_SUMS), len(_SUMS)

ROW_INPUTS = (*_BOOK_INPUTS, *_SUM_NAMES[:_ROW_SUM_COUNT])
KNOWN_INPUTS = (*_BOOK_INPUTS, *_SUM_NAMES, *_DETAIL_INPUTS, *_STEP_INPUTS)
_SHARED_COUNT = len(KNOWN_INPUTS) - len(_STEP_INPUTS)
_FLOOR = 1 / 64


@inline
def _log(value: float) -> float:
    """A float's bits, read as an integer, are its logarithm to within 0.09, at no call to libm."""
    return (np.float64(value).view(np.int64) - (1023 << 52)) * 2.0**-52


@inline
def _squash(value: float) -> float:
    return math.copysign(_log(1 + abs(value)), value)


@inline
def _age(elapsed: int) -> float:
    return _log(1 + min(elapsed, CLOSURE) * 1e-5) / 4 - 2


@inline
def _write_book(state: TickState, sums: int, out: F32) -> None:
    """Write `_BOOK_INPUTS` and the first so many of `_SUMS`."""
    per_move = 1 / state.typical_move
    traded = state.time - state.trade_time < CLOSURE
    out[0] = 2 * state.imbalance
    out[1] = capped(_log(state.spread * per_move) - 1, INPUT_LIMIT)
    out[2] = capped(_squash((state.trade_price - state.mid) * per_move), INPUT_LIMIT) if traded else 0.0
    out[3] = _squash(state.last_move)
    totals = state.sums
    for k in range(sums):
        out[_BOOK_COUNT + k] = capped(_SUM_GAIN[k] * _squash(2 * totals[_SUM_AT[k]]), INPUT_LIMIT)


@inline
def _side(state: TickState, side: int) -> tuple[float, float, float]:
    """One side's size, what is left of its peak, and the distance to the level behind."""
    size, peak, count = state.size[side], state.peak[side], state.behind_count[side]
    gap = state.best[side] - state.behind[side * LEVELS_BEHIND + count - 1] if count else 0.0
    return (
        _log(size / state.depth + _FLOOR) / 2 if state.depth else 0.0,
        3 * size / peak - 2 if size < peak else 1.0,
        _squash(gap / state.typical_move),
    )


@inline
def _write_details(state: TickState, out: F32) -> None:
    bid_size, bid_left, bid_behind = _side(state, BID)
    ask_size, ask_left, ask_behind = _side(state, ASK)
    values = (  # in the order of _DETAIL_INPUTS
        _squash(state.previous_move),
        bid_size,
        ask_size,
        bid_size - ask_size,
        bid_left,
        ask_left,
        bid_behind,
        ask_behind,
        2 * state.tick / state.spread - 1,
        1.5 * _log(state.spread / state.typical_spread),
        2 * state.no_mid,
        3 * _squash(state.lock_offset / state.typical_move),
        _age(state.time - state.move_time),
        _age(state.time - state.trade_time),
        _age(state.gap),
        _log(per_second(state, DISTANCE, S_8) + _FLOOR) / 2,
        _log(per_second(state, DISTANCE, S_66) + _FLOOR) / 2,
        _log(per_second(state, DISTANCE, S_524) + _FLOOR) / 2,
        _log(per_second(state, STAMPS, S_524) + _FLOOR) / 3 - 0.5,
    )
    for k in range(len(values)):
        out[k] = capped(values[k], INPUT_LIMIT)


@kernel
def write_row(ticks: Ticks, out: F32) -> None:
    """Write `ROW_INPUTS`, after an event that was flagged `IS_ROW`."""
    _write_book(ticks.state, _ROW_SUM_COUNT, out)


@kernel
def look_ahead(ticks: Ticks, future: F32, known_width: int, center: F64, scale: F64) -> None:
    """Write each step's `KNOWN_INPUTS` at the start of `future[step, known_width]`, its center and its scale.

    The network forecasts (mid then - center) / scale. The series must have had a mid.
    """
    design, state = ticks.design, ticks.state
    _write_book(state, _SUM_COUNT, future)
    _write_details(state, shifted(future, _BOOK_COUNT + _SUM_COUNT))
    for step in range(1, design.steps):
        out = shifted(future, step * known_width)
        for k in range(_SHARED_COUNT):
            out[k] = future[k]
    rate = move_rate(state)
    for step in range(design.steps):
        moves = rate * design.seconds[step]
        center[step], scale[step] = state.mid, move_scale(state, moves)
        out = shifted(future, step * known_width + _SHARED_COUNT)  # in the order of _STEP_INPUTS
        out[0] = capped(_log(design.seconds[step]) / 4, INPUT_LIMIT)
        out[1] = capped(_log(moves + _FLOOR) / 2, INPUT_LIMIT)
        out[2] = 4 * state.tick / (state.tick + scale[step]) - 2
