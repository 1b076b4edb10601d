"""EWMA correlations of standardized returns, between markets whose bars need not coincide.

Each pair is sampled only at stamps where both have a bar, on what each moved since the last such stamp.
So a missing bar does not pull the estimate to zero, and it stands still while either market is closed.

A hedge's risk goes by the *distance* 1 - correlation, and that has a time of day: it leaps at the cash open
and close. So each half hour has a correlation of its own too, and the recent distance is scaled by the
usual one of the half hours ahead, over the usual one of those just past.
"""

import math

import numpy as np

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F64, I64, Struct, shifted
from tickcast.data.options import DAY

_HALF_LIVES = (12.0, 60.0, 600.0)  # in common bars; the estimate is the mean of the three
_MEMORIES = len(_HALF_LIVES)
_MOMENTS = 3  # both variances, and the covariance
_SLOTS = 48  # of the local day
_SLOT_RATE = 1 - 0.5 ** (1 / 300)  # a half-life of ten days of minutes
_SLOT_PRIOR = 60  # bars
_SEASONAL_WEIGHT = 0.9
_LEAST_DISTANCE = 1e-3
POINTS = 3  # times along a step at which its half hours are sampled
_LARGEST_MOVE = 4.0  # in standard deviations: one jump must not decide a correlation
_ENOUGH = 30  # common bars before an estimate is trusted in full
NEVER = -(1 << 62)


class Correlations(Struct):
    """The running state. The pair of series i and j, with j < i, is number i (i - 1) / 2 + j."""

    path: F64  # [series]: its standardized returns, summed
    broken_at: I64  # [series]: its last stamp whose return is not to be used
    common_at: I64  # [pair]: the last stamp at which both had a bar
    path_then: F64  # [pair, 2]
    samples: I64  # [pair]
    rate: F64  # [half-life]
    moments: F64  # [pair, half-life, moment]
    distance: F64  # [pair]
    slot_samples: I64  # [pair, slot]
    slot_moments: F64  # [pair, slot, moment]
    slot_distance: F64  # [pair, slot]
    passed: F64  # [pair, half-life]: the EWMA of `slot_distance` at the times sampled
    usual: F64  # [pair]: the mean of those

    @classmethod
    def start(cls, count: int) -> Correlations:
        """With nothing known."""
        pairs = count * (count - 1) // 2
        return cls(
            path=np.zeros(count),
            broken_at=np.full(count, NEVER + 1),
            common_at=np.full(pairs, NEVER),
            path_then=np.zeros((pairs, 2)),
            samples=np.zeros(pairs, np.int64),
            rate=1 - 0.5 ** (1 / np.array(_HALF_LIVES)),
            moments=np.zeros((pairs, _MEMORIES, _MOMENTS)),
            distance=np.ones(pairs),
            slot_samples=np.zeros((pairs, _SLOTS), np.int64),
            slot_moments=np.zeros((pairs, _SLOTS, _MOMENTS)),
            slot_distance=np.zeros((pairs, _SLOTS)),
            passed=np.zeros((pairs, _MEMORIES)),
            usual=np.ones(pairs),
        )


@inline
def slot_of(time: int) -> int:
    """The half hour of the day that holds a local `time`."""
    return time % DAY // (DAY // _SLOTS)


@inline
def _limited(move: float, variance: float) -> float:
    limit = _LARGEST_MOVE**2 * variance
    return math.copysign(math.sqrt(limit), move) if move * move > limit > 0 else move


@inline
def _distance_after(moments: F64, rate: float, first: float, second: float) -> float:
    moments[0] += rate * (first * first - moments[0])
    moments[1] += rate * (second * second - moments[1])
    moments[2] += rate * (first * second - moments[2])
    product = moments[0] * moments[1]
    return 1 - moments[2] / math.sqrt(product) if product > 0 else 1.0


@inline
def _sample(state: Correlations, pair: int, slot: int, first: float, second: float) -> None:
    moments, cell = shifted(state.moments, pair * _MEMORIES * _MOMENTS), pair * _SLOTS + slot
    state.samples[pair] += 1
    state.slot_samples[cell] += 1
    if state.samples[pair] > _ENOUGH:
        slowest = shifted(moments, (_MEMORIES - 1) * _MOMENTS)
        first, second = _limited(first, slowest[0]), _limited(second, slowest[1])
    total = distance = usual = 0.0
    least_rate, seen = 1 / state.samples[pair], state.slot_samples[cell]
    for memory in range(_MEMORIES):
        rate = max(state.rate[memory], least_rate)
        distance = _distance_after(shifted(moments, memory * _MOMENTS), rate, first, second)
        total += distance
    own = _distance_after(
        shifted(state.slot_moments, cell * _MOMENTS), max(_SLOT_RATE, 1 / seen), first, second
    )
    # A half hour that is little known leans on the slowest estimate.
    seasonal = _LEAST_DISTANCE + (seen * own + _SLOT_PRIOR * distance) / (seen + _SLOT_PRIOR)
    passed = shifted(state.passed, pair * _MEMORIES)
    for memory in range(_MEMORIES):
        passed[memory] += max(state.rate[memory], least_rate) * (seasonal - passed[memory])
        usual += passed[memory]
    state.slot_distance[cell] = seasonal
    state.distance[pair], state.usual[pair] = total / _MEMORIES, usual / _MEMORIES


@kernel
def correlate(state: Correlations, count: int, latest: I64, stamp: int, slot: int) -> None:
    """Sample each pair of series whose `latest` bars both have this stamp."""
    path, broken_at = state.path, state.broken_at
    for i in range(count):
        if latest[i] == stamp:
            for j in range(i):
                if latest[j] == stamp:
                    pair = i * (i - 1) // 2 + j
                    then = shifted(state.path_then, 2 * pair)
                    if state.common_at[pair] >= max(broken_at[i], broken_at[j]):
                        _sample(state, pair, slot, path[i] - then[0], path[j] - then[1])
                    then[0], then[1], state.common_at[pair] = path[i], path[j], stamp


@inline
def _correlation(state: Correlations, pair: int, slots: I64) -> float:
    ahead, usual = 0.0, state.usual[pair]
    for point in range(POINTS):
        cell = pair * _SLOTS + slots[point]
        ahead += state.slot_distance[cell] if state.slot_samples[cell] >= _ENOUGH else usual
    return max(1 - state.distance[pair] * (1 + _SEASONAL_WEIGHT * (ahead / (POINTS * usual) - 1)), -1.0)


@kernel
def cross_terms(
    state: Correlations, count: int, steps: int, order: I64, slots: I64, weight: F64, total: F64
) -> None:
    """Add to `total[step]` the covariances of `weight[series, step]`.

    `order` has the steps in order of time, and `slots[place in order, point]` the half hours between each
    and the one before. A correlation that is not yet trusted leans to the worst value for the book.
    """
    for i in range(count):
        for j in range(i):
            pair = i * (i - 1) // 2 + j
            trust = min(state.samples[pair] / _ENOUGH, 1.0)
            covariance = before = correlation = 0.0
            for k in range(steps):
                step, own = order[k], shifted(slots, k * POINTS)
                if k == 0 or own[0] != own[-POINTS] or own[POINTS - 1] != own[-1]:
                    correlation = _correlation(state, pair, own)
                product = 2 * weight[i * steps + step] * weight[j * steps + step]
                covariance += correlation * (product - before)
                total[step] += trust * covariance + (1 - trust) * abs(product)
                before = product
