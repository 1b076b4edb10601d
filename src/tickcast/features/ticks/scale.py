"""The scale of the mid's move over a horizon, and the way back from scaled moves to prices."""

import math

import numpy as np

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F64
from tickcast.features.ticks.state import (
    DISTANCE,
    S_8,
    S_66,
    S_524,
    SECONDS,
    SPAN_COUNT,
    TickState,
    decimal_scale,
    rounded,
)


@inline
def per_second(state: TickState, signal: int, span: int) -> float:
    """A sum over the time that it has observed, plus a second so that an open's first events are no flood."""
    return state.sums[signal * SPAN_COUNT + span] / (state.sums[SECONDS * SPAN_COUNT + span] + 1)


@inline
def move_rate(state: TickState) -> float:
    """Typical moves per second."""
    slow = per_second(state, DISTANCE, S_66) + per_second(state, DISTANCE, S_524)
    return 0.2 * per_second(state, DISTANCE, S_8) + 0.4 * slow


@inline
def move_scale(state: TickState, moves: float) -> float:
    """How far a random walk gets in so many typical moves and one more: forecasts are made amid bursts."""
    return state.typical_move * math.sqrt(1 + moves)


@kernel
def snap(prices: F64, count: int, mid: float, tick: float) -> None:
    """Round `prices` in place to whole half-ticks from `mid`, where a mid can be. Their order is kept."""
    scale, half = decimal_scale(mid), tick / 2
    per_half = 1 / half
    for k in range(count):
        prices[k] = rounded(mid + np.rint((prices[k] - mid) * per_half) * half, scale)
