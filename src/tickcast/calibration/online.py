"""Online tracking of coverage under drift, after MultiQT (Ding, Gibbs and Tibshirani, 2025).

Each step and level has a hidden offset. What is served is the isotonic projection of the corrected
quantiles plus their offsets, and an offset moves by how the *served* quantile fared:

    offset += rate * (level - covered)

Rates differ by level, so that tails adapt as fast as the middle. The projection is weighted by their
inverses to match, which is the same method in rescaled coordinates.

For a price, the part of each move that shifts all levels alike is held back unless the recent misses
are too one-sided for chance: following each passing trend costs more than all other tracking gains.
That only slows one direction, which the projection leaves alone, so coverage still converges.

A tick's mid mostly does not move, and its probabilities place the quantiles that tie. Offsets would only blur
those, so a tick model tracks one log width for each step, by the quantiles that lie off the mid.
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

    columns: int  # one for each target of each step
    levels: int
    center: int
    level: F64  # [level]
    temperature: F64  # [column]
    shift: F64  # [column, level]
    rate: F64  # [column, level]
    common_rate: F64  # [column]: of a shift of all levels, per unit of summed miss
    bias_rate: F64  # [column]: of the running mean of the summed miss
    chance: F64  # [column]: how large that mean gets by chance; 0 follows every shift
    widths: int  # 1 to track widths, at `bias_rate`, in place of offsets

    @classmethod
    def of(
        cls,
        correction: Correction,
        levels: Sequence[float],
        pace: int,
        overlap: F64,
        drifts: I64,
        *,
        widths: bool = False,
    ) -> Calibration:
        """Step 1 corrects most of a lasting miss in `pace` origins. A column takes longer by the root of its
        `overlap`, the number of origins that share its outcome's span, and `drifts` if it is of a price.
        """
        tau, speed = np.array(levels), 1 / (pace * np.sqrt(overlap))
        rate = correction.sparsity * speed[:, None]
        variance = (np.minimum.outer(tau, tau) - np.outer(tau, tau)).sum()  # of one outcome's summed miss
        return cls(
            columns=len(speed),
            levels=len(tau),
            center=correction.center,
            level=tau,
            temperature=correction.temperature,
            shift=correction.shift,
            rate=rate,
            common_rate=1 / (1 / rate).sum(1),
            bias_rate=speed,
            widths=widths,
            chance=drifts * _CHANCE * np.sqrt(variance * overlap * speed / 2),
        )


def tracking_memory(pace: int, overlap: float) -> int:
    """Origins after which the offsets have forgotten their start."""
    return math.ceil(6 * pace * math.sqrt(overlap))


class TrackerState(Struct):
    """One series' offsets, and the forecasts that wait for their outcomes."""

    offset: F64  # [column, level]
    bias: F64  # [column]: the running mean of the summed miss
    log_width: F64  # [column]
    served: F32  # [origin in a ring, column, level]
    tracked: I64  # [origin in a ring]: 1 if its outcomes are to move the offsets


class Tracker(Struct):
    """One series' calibration."""

    constants: Calibration
    state: TrackerState
    pool_weight: F64  # [level]: scratch for the projection, as the next
    pool_end: I64

    @classmethod
    def start(cls, constants: Calibration, size: int) -> Tracker:
        """With every offset at zero, for a ring of `size` origins."""
        shape = constants.columns, constants.levels
        state = TrackerState(
            offset=np.zeros(shape),
            bias=np.zeros(shape[0]),
            log_width=np.zeros(shape[0]),
            served=np.zeros((size, *shape), np.float32),
            tracked=np.zeros(size, np.int64),
        )
        scratch = {"pool_weight": np.zeros(shape[1]), "pool_end": np.zeros(shape[1], np.int64)}
        return cls(constants=constants, state=state, **scratch)


@kernel
def learn(tracker: Tracker, slot: int, column: int, outcome: float, relative_tick: float) -> None:
    """Move a column's offsets by its outcome. On a grid, an outcome stands for the whole tick around it."""
    constants, state = tracker.constants, tracker.state
    if state.tracked[slot] and not math.isnan(outcome):
        first = column * constants.levels
        served = shifted(state.served, slot * constants.columns * constants.levels + first)
        offset, rate, level = shifted(state.offset, first), shifted(constants.rate, first), constants.level
        per_tick = 1 / max(relative_tick, 1e-12)
        total, width_rate = 0.0, constants.widths * constants.bias_rate[column]
        for k in range(constants.levels):
            miss = level[k] - min(max((served[k] - outcome) * per_tick + 0.5, 0.0), 1.0)
            if not width_rate:
                offset[k] += rate[k] * miss
                total += miss
            elif served[k]:
                total += miss * np.sign(level[k] - 0.5)
        if width_rate:
            state.log_width[column] = min(max(state.log_width[column] + width_rate * total, -1.0), 1.0)
        elif constants.chance[column]:
            state.bias[column] += constants.bias_rate[column] * (total - state.bias[column])
            doubt = (1 - _LEAST_FOLLOWING) / (1 + (state.bias[column] / constants.chance[column]) ** 4)
            held_back = doubt * constants.common_rate[column] * total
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
def calibrate(tracker: Tracker, column: int, raw: F32, widened: bool, out: F64) -> None:
    """Write the quantiles to serve for the network's `raw[level]`."""
    constants, levels = tracker.constants, tracker.constants.levels
    median, temperature = 1.0 * raw[constants.center], constants.temperature[column]
    if widened and tracker.state.log_width[column]:
        temperature *= math.exp(tracker.state.log_width[column])
    shift, offset = shifted(constants.shift, column * levels), shifted(tracker.state.offset, column * levels)
    for k in range(levels):
        out[k] = median + temperature * (raw[k] - median) + shift[k]
    if not _in_order(out, levels):
        _sort(out, levels)
    for k in range(levels):
        out[k] += offset[k]
    if not _in_order(out, levels):
        _project(tracker, out, shifted(constants.rate, column * levels), levels)


@inline
def remember(tracker: Tracker, slot: int, quantiles: F64) -> None:
    """Keep the served `quantiles[column, level]` in `slot`, to be judged by their outcomes."""
    size = tracker.constants.columns * tracker.constants.levels
    served = shifted(tracker.state.served, slot * size)
    for at in range(size):
        served[at] = quantiles[at]
