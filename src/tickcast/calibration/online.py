"""Online tracking of coverage under drift, after MultiQT (Ding, Gibbs and Tibshirani, 2025).

Each step and level has a hidden offset. What is served is the isotonic projection of the corrected
quantiles plus their offsets, and an offset moves by how the *served* quantile fared:

    offset += rate * (level - covered)

Rates differ by level, so that tails adapt as fast as the middle. The projection is weighted by their
inverses to match, which is the same method in rescaled coordinates.

For a price, the part of each move that shifts all levels alike is held back unless the recent misses
are too one-sided for chance: following each passing trend costs more than all other tracking gains.
That only slows one direction, which the projection leaves alone, so coverage still converges.
"""

import math
from collections.abc import Sequence

import numpy as np

from tickcast.calibration.heldout import Correction
from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F32, F64, I64, Struct, shifted

_LEAST_FOLLOWING = 0.1  # the share of a common shift that always goes through
_CHANCE = 3.0  # standard errors of one-sided misses at which half of it does


class Calibration(Struct):
    """The constants that all series share."""

    horizon: int
    levels: int
    center: int
    level: F64  # [level]
    temperature: F64  # [step]
    shift: F64  # [step, level]
    rate: F64  # [step, level]
    common_rate: F64  # [step]: of a shift of all levels, per unit of summed miss
    bias_rate: F64  # [step]: of the running mean of the summed miss
    chance: F64  # [step]: how large that mean gets by chance; 0 follows every shift

    @classmethod
    def of(cls, correction: Correction, levels: Sequence[float], pace: int, *, drifts: bool) -> Calibration:
        """Step 1 corrects most of a lasting miss in `pace` bars. Later ones overlap, so take longer."""
        steps, tau = np.arange(1, len(correction.temperature) + 1), np.array(levels)
        speed = 1 / (pace * np.sqrt(steps))
        rate = correction.sparsity * speed[:, None]
        variance = (np.minimum.outer(tau, tau) - np.outer(tau, tau)).sum()  # of one outcome's summed miss
        return cls(
            horizon=len(steps),
            levels=len(tau),
            center=correction.center,
            level=tau,
            temperature=correction.temperature,
            shift=correction.shift,
            rate=rate,
            common_rate=1 / (1 / rate).sum(1),
            bias_rate=speed,
            chance=drifts * _CHANCE * np.sqrt(variance * steps * speed / 2),
        )


def tracking_memory(pace: int, horizon: int) -> int:
    """Bars after which the offsets have forgotten their start."""
    return math.ceil(6 * pace * math.sqrt(horizon))


class TrackerState(Struct):
    """One series' offsets, and the forecasts that wait for their outcomes."""

    offset: F64  # [step, level]
    bias: F64  # [step]: the running mean of the summed miss
    served: F32  # [origin in a ring, step, level]
    tracked: I64  # [origin in a ring]: 1 if its outcomes are to move the offsets


class Tracker(Struct):
    """One series' calibration."""

    constants: Calibration
    size: int  # of the ring
    state: TrackerState
    pool_weight: F64  # [level]: scratch for the projection, as the next
    pool_end: I64

    @classmethod
    def start(cls, constants: Calibration, size: int) -> Tracker:
        """With every offset at zero."""
        shape = constants.horizon, constants.levels
        state = TrackerState(
            offset=np.zeros(shape),
            bias=np.zeros(shape[0]),
            served=np.zeros((size, *shape), np.float32),
            tracked=np.zeros(size, np.int64),
        )
        scratch = {"pool_weight": np.zeros(shape[1]), "pool_end": np.zeros(shape[1], np.int64)}
        return cls(constants=constants, size=size, state=state, **scratch)


@kernel
def learn(tracker: Tracker, slot: int, step: int, outcome: float, grain: float) -> None:
    """Move a step's offsets by its outcome. On a grid, an outcome stands for the whole tick around it."""
    constants, state = tracker.constants, tracker.state
    if state.tracked[slot]:
        first = step * constants.levels
        served = shifted(state.served, slot * constants.horizon * constants.levels + first)
        offset, rate, level = shifted(state.offset, first), shifted(constants.rate, first), constants.level
        per_grain = 1 / max(grain, 1e-12)
        total = 0.0
        for k in range(constants.levels):
            miss = level[k] - min(max((served[k] - outcome) * per_grain + 0.5, 0.0), 1.0)
            offset[k] += rate[k] * miss
            total += miss
        if constants.chance[step]:
            state.bias[step] += constants.bias_rate[step] * (total - state.bias[step])
            doubt = (1 - _LEAST_FOLLOWING) / (1 + (state.bias[step] / constants.chance[step]) ** 4)
            held_back = doubt * constants.common_rate[step] * total
            for k in range(constants.levels):
                offset[k] -= held_back


@inline
def _in_order(values: F64, count: int) -> bool:
    ordered = True
    for k in range(1, count):
        ordered &= values[k - 1] <= values[k]
    return ordered


@inline
def _sort(values: F64, count: int) -> None:
    for end in range(1, count):
        k = end
        while k and values[k - 1] > values[k]:
            values[k - 1], values[k] = values[k], values[k - 1]
            k -= 1


@inline
def _project(tracker: Tracker, values: F64, rate: F64, count: int) -> None:
    """Pool adjacent violators. Each pool's mean is kept in `values` at the pool's number."""
    weights, ends, pools = tracker.pool_weight, tracker.pool_end, 0
    for k in range(count):
        mean, weight = values[k], 1 / rate[k]
        while pools and values[pools - 1] > mean:
            pools -= 1
            mean = (mean * weight + values[pools] * weights[pools]) / (weight + weights[pools])
            weight += weights[pools]
        values[pools], weights[pools], ends[pools] = mean, weight, k + 1
        pools += 1
    for k in range(count - 1, -1, -1):
        if pools > 1 and k < ends[pools - 2]:
            pools -= 1
        values[k] = values[pools - 1]


@kernel
def calibrate(tracker: Tracker, slot: int, raw: F32, out: F64) -> None:
    """Write the quantiles to serve for the network's `raw[step, level]`, and remember them in `slot`."""
    constants, state = tracker.constants, tracker.state
    levels = constants.levels
    for step in range(constants.horizon):
        first = step * levels
        row, median = shifted(out, first), 1.0 * raw[first + constants.center]
        temperature, shift, offset = constants.temperature[step], constants.shift, state.offset
        for k in range(levels):
            row[k] = median + temperature * (raw[first + k] - median) + shift[first + k]
        if not _in_order(row, levels):
            _sort(row, levels)
        for k in range(levels):
            row[k] += offset[first + k]
        if not _in_order(row, levels):
            _project(tracker, row, shifted(constants.rate, first), levels)
    size = constants.horizon * levels
    served = shifted(state.served, slot * size)
    for at in range(size):
        served[at] = out[at]
