"""The chance that a stop or a target is touched by each step, and which comes first.

Let G(d) be the chance of going a distance d from the close. It is read from the quantiles of the low or
the high. Without them it is the chance of *closing* that far away on either side, by the reflection
principle. For barriers b below and a above, with w = a + b, the method of images gives

    P(below first) = G(b) - G(b + 2a) + G(b + 2w) - G(b + 2a + 2w) + ...

That is exact for a Brownian motion of unknown volatility, so it keeps the forecast's fat tails.
"""

import numpy as np
from numpy.typing import ArrayLike

from tickcast.compiled.jit import entry, inline, kernel
from tickcast.compiled.struct import F64, I64, Struct, shifted
from tickcast.errors import ConfigError
from tickcast.risk.forecasts import Figures, PriceForecasts, order_steps
from tickcast.risk.quantile_function import Levels, levels_of, mass_below

NAMES = ("p_below", "p_above", "p_below_first", "p_above_first")
_WIDTH = len(NAMES)
_IMAGES = 2  # pairs of terms; an integral stands in for the rest
_NEGLIGIBLE = 1e-7
# Trades bounce half a tick to either side of the mid price, and reach a little further than closes imply.
_REVERSION = 0.98


class _Barriers(Struct):
    levels: Levels
    tick: float
    steps: int
    has_low: int
    has_high: int
    last: F64  # [origin]
    below: F64  # [origin]
    above: F64  # [origin]
    times: I64  # [origin, step]
    price: F64  # [origin, step, level], as the next two
    low: F64
    high: F64
    order: I64  # [step]: scratch


def touch(forecasts: PriceForecasts, below: ArrayLike, above: ArrayLike) -> Figures:
    """Touch probabilities for barriers at these distances from each origin's close.

    A distance is one number or one for each origin, and infinity means no barrier. Reaching a barrier is
    enough. One between two ticks is touched at the further.
    """
    count, steps = forecasts.times.shape
    barriers = _Barriers(
        levels=levels_of(forecasts.levels),
        tick=forecasts.tick,
        steps=steps,
        has_low=forecasts.low is not None,
        has_high=forecasts.high is not None,
        last=forecasts.last,
        below=_distances("below", below, forecasts),
        above=_distances("above", above, forecasts),
        times=forecasts.times,
        price=forecasts.price,
        low=forecasts.price if forecasts.low is None else forecasts.low,
        high=forecasts.price if forecasts.high is None else forecasts.high,
        order=np.empty(steps, np.int64),
    )
    values = np.empty((count, steps, _WIDTH))
    _touch(barriers.address, count, values)
    head = forecasts.series, forecasts.origin, forecasts.known_at, forecasts.suspect, forecasts.times
    return Figures(*head, NAMES, values)


def _distances(name: str, given: ArrayLike, forecasts: PriceForecasts) -> F64:
    distance, tick = np.asarray(given), forecasts.tick
    fits = distance.dtype.kind in "iuf" and distance.shape in ((), forecasts.last.shape)
    if not (fits and (distance > 0).all()):
        raise ConfigError(
            f"{name} must be a positive distance from the close, or one per origin, not {given!r}"
        )
    if tick:
        distance = np.maximum(np.ceil(distance / tick - 1e-6), 1) * tick
    return np.full(len(forecasts.last), distance, np.float64)


@kernel
def _reach(barriers: _Barriers, row: int, step: int, sign: int, distance: float) -> float:
    """G(distance): downward for a `sign` of 1, and upward for -1."""
    levels, tick, last = barriers.levels, barriers.tick, barriers.last[row]
    at, lower, upper = (row * barriers.steps + step) * levels.count, levels.lower, levels.upper
    if sign > 0 and barriers.has_low:
        return mass_below(lower, upper, shifted(barriers.low, at), tick, last - distance + tick / 2)
    if sign < 0 and barriers.has_high:
        return mass_below(upper, lower, shifted(barriers.high, at), tick, -last - distance + tick / 2)
    price, closing = shifted(barriers.price, at), _REVERSION * (distance - tick / 2)
    down = mass_below(lower, upper, price, tick, last - closing)
    return min(down + mass_below(upper, lower, price, tick, -last - closing), 1.0)


@inline
def _second(barriers: _Barriers, row: int, step: int, sign: int, own: float, other: float) -> float:
    """The chance of touching the barrier at `own`, but only after the one at `other`."""
    width, total = own + other, 0.0
    for image in range(1, _IMAGES + 1):
        term = _reach(barriers, row, step, sign, 2 * image * width - own)
        if term < _NEGLIGIBLE:
            return total
        total += term - _reach(barriers, row, step, sign, 2 * image * width + own)
    return total + own / width * _reach(barriers, row, step, sign, (2 * _IMAGES + 1) * width)


@entry
def _touch(barriers: _Barriers, count: int, out: F64) -> None:
    steps, order = barriers.steps, barriers.order
    for row in range(count):
        below, above = barriers.below[row], barriers.above[row]
        order_steps(shifted(barriers.times, row * steps), steps, order)
        down = up = down_first = up_first = 0.0
        for k in range(steps):
            step = order[k]
            down = max(down, _reach(barriers, row, step, 1, below))
            up = max(up, _reach(barriers, row, step, -1, above))
            # Steps and targets are calibrated apart, so hold the gains to what the laws of chance allow.
            gain_down = max(down - _second(barriers, row, step, 1, below, above) - down_first, 0.0)
            gain_up = max(up - _second(barriers, row, step, -1, above, below) - up_first, 0.0)
            room = max(1 - down_first - up_first, 0.0)
            kept = room / (gain_down + gain_up) if gain_down + gain_up > room else 1.0
            down_first, up_first = down_first + kept * gain_down, up_first + kept * gain_up
            if down > up:
                down_first = max(down_first, down - up_first)
            else:
                up_first = max(up_first, up - down_first)
            down_first, up_first = min(down_first, down), min(up_first, up)
            cell = shifted(out, (row * steps + step) * _WIDTH)
            cell[0], cell[1], cell[2], cell[3] = down, up, down_first, up_first
