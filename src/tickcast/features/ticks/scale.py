"""The scale of the mid's move over a horizon, and the way back from scaled moves to prices."""

import math

import numpy as np

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F32, F64
from tickcast.features.releases import IMPACT, added, seek
from tickcast.features.ticks.state import (
    DISTANCE,
    S_8,
    S_66,
    S_524,
    SECONDS,
    SPAN_COUNT,
    Ticks,
    TickState,
    capped,
    decimal_scale,
    rounded,
)

# What follows a step's quantiles in the network's output. The mean is scaled as they are, and the others
# are the log odds of a fall and of a rise, each against no move.
EXTRA_OUTPUTS = ("mean", "p_down", "p_up")
MEAN, P_DOWN, P_UP = range(len(EXTRA_OUTPUTS))
_MAX_LOG_ODDS = 30.0
_LOGISTIC_SCALE = math.sqrt(3) / math.pi  # for a variance of 1
_TIGHT = 1.25  # ticks: under this typical spread, the spread at any horizon is taken to be one tick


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
def release_variance(ticks: Ticks, end: int) -> float:
    """What releases add to the mid's variance until `end`. After its impact, `move_rate` shows a release."""
    state = ticks.state
    if not seek(ticks.releases, state.time - IMPACT, end):
        return 0.0
    minutes = added(ticks.releases, state.time, end, True)[0]
    return 60 * minutes * per_second(state, DISTANCE, S_524) * state.typical_move**2


@kernel
def across_release(prices: F64, levels: F64, count: int, mid: float, scale: float, share: float) -> None:
    """Move one step's quantiles toward those of a logistic jump, which has this `share` of the variance.

    The book says nothing of a release's direction, and the network has seen too few to know their shape.
    """
    for k in range(count):
        jump = scale * _LOGISTIC_SCALE * math.log(levels[k] / (1 - levels[k]))
        prices[k] += share * (mid + jump - prices[k])


@inline
def move_scale(state: TickState, moves: float) -> float:
    """How far a random walk gets in so many typical moves and one more: forecasts are made amid bursts."""
    return state.typical_move * math.sqrt(1 + moves)


@inline
def direction_chances(extras: F32) -> tuple[float, float]:
    """The probabilities of a fall and of a rise, from one step's `EXTRA_OUTPUTS`."""
    down = math.exp(capped(1.0 * extras[P_DOWN], _MAX_LOG_ODDS))
    up = math.exp(capped(1.0 * extras[P_UP], _MAX_LOG_ODDS))
    return down / (1 + down + up), up / (1 + down + up)


@inline
def is_tight(state: TickState) -> bool:
    """Whether the book is nearly always one tick wide."""
    return state.typical_spread < _TIGHT * state.tick


@inline
def mid_grid(state: TickState) -> tuple[float, float]:
    """Where a later mid will be: the spacing of those prices, and how far the next one is from the mid now.

    In general that is any half-tick. In a book that is nearly always one tick wide, it is between two ticks.
    """
    half = state.tick / 2
    if not is_tight(state):
        return half, half
    return state.tick, state.tick if np.rint(state.spread / state.tick) % 2 else half


@kernel
def snap(
    prices: F64, levels: F64, count: int, mid: float, grid: tuple[float, float], chances: tuple[float, float]
) -> None:
    """Round one step's quantiles `prices[level]` in place to `mid_grid`, given `direction_chances`.

    A level under the chance of a fall is below the mid, one within the chance of a rise from the top is above
    it, and the rest are the mid itself. So quantiles and probabilities agree, and order is kept.
    """
    (spacing, nearest), (down, up) = grid, chances
    scale, density = decimal_scale(mid), 1 / spacing
    for k in range(count):
        side = -1.0 if levels[k] < down else 1.0 if levels[k] > 1 - up else 0.0
        further = max(np.rint((side * (prices[k] - mid) - nearest) * density), 0.0)
        prices[k] = rounded(mid + side * (nearest + further * spacing), scale)
