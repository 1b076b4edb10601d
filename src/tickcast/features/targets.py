"""The one table of targets: each one's outcome, its scale, and the way back to its units.

The network forecasts (outcome - center) / scale, or for a target in logs, log(outcome / center) / scale.
"""

import math
from collections.abc import Sequence

from tickcast.compiled.jit import inline
from tickcast.compiled.struct import Struct
from tickcast.features import rows

# How the rows after the origin, up to the step, make an outcome. `OWN` is the step's row alone, or 0.
LATEST, OWN, LOWEST, HIGHEST, TOTAL, ROOT_OF_TOTAL = range(6)
NO_BOUND = -1
_MAX_LOG_MOVE = 20.0


class Target(Struct):
    """A row of the table."""

    measure: int
    aggregate: int
    scale: int
    centered: int  # 1 if it is taken from the row's center; else from 0, which it cannot fall below
    logs: int
    on_grid: int  # 1 if quantiles snap to ticks. A stop on a tick would be touched too often.
    drifts: int  # 1 if its trends do not last, so that calibration must not follow them
    bound: int  # the place, among a model's targets, of one that it cannot pass

    @classmethod
    def of(cls, name: str, among: Sequence[str] = ()) -> Target:
        """The target `name`, in a model of the targets `among`."""
        flags = dict.fromkeys(("centered", "logs", "on_grid", "drifts"), 0)
        bound = next((among.index(other) for other in _BOUNDS.get(name, ()) if other in among), NO_BOUND)
        return cls(**{"scale": rows.MOVE_SCALE, "bound": bound} | flags | TARGETS[name])


_PRICE = {"centered": 1, "logs": 1}
_TRADED = {"measure": rows.LAST, "aggregate": LATEST, "on_grid": 1, "drifts": 1}
TARGETS: dict[str, dict[str, int]] = {
    "price": _PRICE | _TRADED,
    "low": _PRICE | {"measure": rows.LOW, "aggregate": LOWEST},
    "high": _PRICE | {"measure": rows.HIGH, "aggregate": HIGHEST},
    "volatility": {"measure": rows.SQUARED_RETURN, "aggregate": ROOT_OF_TOTAL},
    "volume": {"measure": rows.VOLUME, "aggregate": OWN, "scale": rows.VOLUME_SCALE},
    "cumulative_volume": {"measure": rows.VOLUME, "aggregate": TOTAL, "scale": rows.TOTAL_VOLUME_SCALE},
    "mid": _TRADED | {"centered": 1},
    "column": {"measure": rows.LAST, "aggregate": LATEST, "centered": 1},
}
_BOUNDS = {"low": ("price", "high"), "high": ("price",)}


@inline
def accumulate(aggregate: int, running: float, measure: float) -> float:
    """An origin's running extreme or total, with one more row. Before the first it is 0."""
    if aggregate == LOWEST:
        return min(running, measure) if running else measure
    return max(running, measure) if aggregate == HIGHEST else running + measure


@inline
def outcome_of(aggregate: int, running: float, latest: float, own: float) -> float:
    """The outcome, given the latest row's value and the measure of the step's own row."""
    if aggregate == OWN:
        return own
    if aggregate >= TOTAL:
        return running if aggregate == TOTAL else math.sqrt(running)
    return running if running and aggregate != LATEST else latest


@inline
def standardize(target: Target, value: float, center: float, scale: float) -> float:
    """A value in the network's units."""
    return (math.log(value / center) if target.logs else value - center) / scale


@inline
def to_value(logs: int, standardized: float, center: float, scale: float) -> float:
    """The inverse of `standardize`."""
    x = scale * standardized
    if not logs:
        return center + x
    if abs(x) > 0.03:
        return center * math.exp(min(max(x, -_MAX_LOG_MOVE), _MAX_LOG_MOVE))
    # Nearly all moves are small, and for those a polynomial is exact to 1e-14 and far cheaper.
    return center * (1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720)))))))
