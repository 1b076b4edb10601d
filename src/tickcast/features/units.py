"""From the network's units back to the targets'. Every stage here keeps quantiles in order."""

from collections.abc import Sequence

import numpy as np

from tickcast.compiled.jit import entry, inline, kernel
from tickcast.compiled.struct import F64, I64, Struct, shifted
from tickcast.features.targets import LOWEST, NO_BOUND, Target, to_value

# Quantiles of prices on a grid lie on that grid. Plain rounding would turn the least change of state
# into a whole tick, so the middle quarter of each tick is a ramp, where either side costs about the same.
_RAMP = 4.0


class Units(Struct):
    """The shape of a model's forecasts, and its targets."""

    count: int
    horizon: int
    levels: int
    targets: list[Target]

    @classmethod
    def of(cls, targets: Sequence[str], horizon: int, levels: int) -> Units:
        """For the targets with these names."""
        table = [Target.of(name, targets) for name in targets]
        return cls(count=len(table), horizon=horizon, levels=levels, targets=table)


class Origins(Struct):
    """What turns the forecasts of some origins into their targets' units."""

    times: I64  # [origin, step]
    center: F64  # [origin, step, target]
    scale: F64  # [origin, step, target]
    least: F64  # [origin]
    tick: F64  # [origin]
    nearest: F64  # [origin]
    released: F64  # [origin, step]


@inline
def _snap(values: F64, count: int, last: float, tick: float) -> None:
    # A decimal tick is no binary fraction, but its inverse is whole: dividing by that keeps prices exact.
    density = 1 / tick
    ticks, per = (1.0, np.rint(density)) if abs(density - np.rint(density)) < 1e-9 * density else (tick, 1.0)
    density = per / ticks
    if abs(last * density - np.rint(last * density)) < 1e-4:  # else the tick has changed since the fit
        for k in range(count):
            place = values[k] * density
            below = np.floor(place)
            snapped = (below + min(max((place - below - 0.5) * _RAMP + 0.5, 0.0), 1.0)) * ticks / per
            values[k] = snapped if below != 0 else values[k]  # a positive price stays so


@inline
def _hold(values: F64, limits: F64, count: int, below: bool) -> None:
    """Keep each value below its limit, or else above it."""
    for k in range(count):
        values[k] = min(values[k], limits[k]) if below else max(values[k], limits[k])


@kernel
def to_target_units(units: Units, origins: Origins, origin: int, standardized: F64, out: F64) -> None:
    """Write one origin's `standardized[step, target, level]` as `out[target, step, level]`."""
    horizon, levels, first = units.horizon, units.levels, origin * units.horizon * units.count
    center, scale, size = shifted(origins.center, first), shifted(origins.scale, first), horizon * levels
    for t in range(units.count):
        target, values = units.targets[t], shifted(out, t * size)
        logs, least = target.logs, origins.least[origin] if target.centered else 0.0
        for step in range(horizon):
            at = step * units.count + t
            own_center, own_scale, floor = center[at], scale[at], least
            for k in range(levels):  # the running maximum only mends rounding
                floor = max(to_value(logs, standardized[at * levels + k], own_center, own_scale), floor)
                values[step * levels + k] = floor
        if target.on_grid and target.logs and origins.tick[origin]:
            _snap(values, size, center[t], origins.tick[origin])

    times = shifted(origins.times, origin * horizon)
    for t in range(units.count):
        target, values = units.targets[t], shifted(out, t * size)
        if target.aggregate >= LOWEST:  # these can only move one way as time passes
            falls = target.aggregate == LOWEST
            if target.bound != NO_BOUND:
                _hold(values, shifted(out, target.bound * size), size, falls)
            # The close may come before the steps that it is listed after, so go by the steps' times.
            for step in range(1, horizon):
                for other in range(step - 1, -1, -1):
                    early, late = (other, step) if times[other] <= times[step] else (step, other)
                    _hold(shifted(values, late * levels), shifted(values, early * levels), levels, falls)
                    if early == other and step < horizon - 1:
                        break


@entry
def _convert(units: Units, origins: Origins, count: int, standardized: F64, out: F64) -> None:
    size = units.horizon * units.levels
    for i in range(count):
        to_target_units(units, origins, i, shifted(standardized, i * size), shifted(out, i * size))


def to_units(standardized: F64, target: str, **origins: F64 | I64 | float) -> F64:
    """One target's `standardized[origin, step, level]` in its units. The keywords are those of `Origins`."""
    standardized = np.ascontiguousarray(standardized, np.float64)
    count, horizon, levels = standardized.shape
    arrays = {
        name: np.ascontiguousarray(
            np.broadcast_to(x, count if name in ("least", "tick") else (count, horizon))
        )
        for name, x in origins.items()
    }
    units, batch, out = (
        Units.of([target], horizon, levels),
        Origins.blank(**arrays),
        np.empty_like(standardized),
    )
    _convert(units.address, batch.address, count, standardized, out)
    return out
