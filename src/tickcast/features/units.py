"""From the network's units back to the target's. Every step here keeps quantiles in order."""

import math

import numpy as np

from tickcast.compiled.jit import entry, inline, kernel
from tickcast.compiled.struct import F64, Struct, shifted
from tickcast.features.rows import HIGH, LOW, PRICE, VOLATILITY, VOLUME

# Quantiles of prices on a grid lie on that grid. Plain rounding would turn the least change of state
# into a whole tick, so the middle quarter of each tick is a ramp, where either side costs about the same.
_RAMP = 4.0
_MAX_LOG_MOVE = 20.0


class Units(Struct):
    """How one series' forecasts are expressed. A tick is `ticks / per`, so that decimal ones stay exact."""

    target: int
    horizon: int
    levels: int
    ticks: float
    per: float

    @classmethod
    def of(cls, target: int, horizon: int, levels: int, tick: float) -> Units:
        """Only the `price` target uses the grid: a stop on a tick would be touched too often."""
        per = 10.0 ** len(np.format_float_positional(tick).partition(".")[2])
        ticks = round(tick * per) if target == PRICE else 0
        return cls(target=target, horizon=horizon, levels=levels, ticks=ticks, per=per)


@inline
def _exp(x: float) -> float:
    """Nearly all moves are small, and for those a polynomial is exact to 1e-14 and far cheaper."""
    if abs(x) > 0.03:
        return math.exp(min(max(x, -_MAX_LOG_MOVE), _MAX_LOG_MOVE))
    return 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))


@inline
def _snap(values: F64, count: int, close: float, ticks: float, per: float) -> None:
    density = per / ticks
    if abs(close * density - np.rint(close * density)) < 1e-4:  # else the tick has changed since the fit
        for k in range(count):
            place = values[k] * density
            below = np.floor(place)
            snapped = (below + min(max((place - below - 0.5) * _RAMP + 0.5, 0.0), 1.0)) * ticks / per
            values[k] = snapped if below >= 1 else values[k]


@kernel
def express(units: Units, values: F64, center: F64, scale: F64, least: float) -> None:
    """Convert one origin's `values[step, level]` in place. None ends up below `least`."""
    target, levels = units.target, units.levels
    for step in range(units.horizon):
        row = shifted(values, step * levels)
        for k in range(levels):
            move = scale[step] * row[k]
            row[k] = center[step] * _exp(move) if target <= HIGH else center[step] + move
    if units.ticks:
        _snap(values, units.horizon * levels, center[0], units.ticks, units.per)
    for step in range(units.horizon):
        floor = 0.0 if VOLATILITY <= target <= VOLUME else least
        for at in range(step * levels, (step + 1) * levels):
            value = values[at]
            if step and LOW <= target <= VOLATILITY:  # these can only move one way as steps are added
                value = min(value, values[at - levels]) if target == LOW else max(value, values[at - levels])
            values[at] = floor = max(value, floor)


class _Forecasts(Struct):
    values: F64
    center: F64
    scale: F64
    least: F64


@entry
def _express_all(units: Units, batch: _Forecasts, count: int) -> None:
    for i in range(count):
        at = i * units.horizon
        express(
            units,
            shifted(batch.values, at * units.levels),
            shifted(batch.center, at),
            shifted(batch.scale, at),
            batch.least[i],
        )


def to_units(standardized: F64, center: F64, scale: F64, target: int, tick: float, least: F64) -> F64:
    """`standardized[origin, step, level]`, rising along the last axis, in the target's units."""
    values = np.array(standardized, np.float64, order="C")
    count, horizon, levels = values.shape
    center, scale = (
        np.ascontiguousarray(np.broadcast_to(a, (count, horizon)), np.float64) for a in (center, scale)
    )
    least = np.ascontiguousarray(np.broadcast_to(least, count), np.float64)
    units = Units.of(target, horizon, levels, tick)
    batch = _Forecasts(values=values, center=center, scale=scale, least=least)
    _express_all(units.address, batch.address, count)
    return values
