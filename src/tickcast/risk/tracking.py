"""Online calibration of VaR and shortfall against the profit and loss that followed.

For each step and rate, the VaR is multiplied by exp(offset), and once an outcome is known

    offset += (breached - rate) / (3 * memory)

where `memory` counts breaches, and 3 is about how fast a tail's rate falls with the log of its VaR. The
distance from VaR to shortfall is multiplied by a running mean, over breaches, of the realised distance
over the stated one. A single position's VaR is a quantile that is calibrated already, so it has no offset.
"""

import math

import numpy as np

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F64, I64, Struct, shifted
from tickcast.risk.measures import RATE_COUNT, RATES, SHORTFALL, VAR, WIDTH

_ELASTICITY = 3.0
_MEMORY = 20.0  # breaches, for a step of no length
_MEMORY_PER_BAR = 8.0  # longer steps overlap, so their breaches come in bursts
_FIRST_SHARE = 0.3  # of the memory, at the start: the first guess may be well off
_SHORTFALL_MEMORY = 10.0  # times as long: it is a mean of heavy-tailed values
_LARGEST_EXCESS = 50.0  # times the stated one: a bad print must not shape the weeks that follow
_LARGEST_OFFSET = 2.0
_FIRST_CAPACITY = 16


class Tracking(Struct):
    """The corrections, and a ring of the stamps whose forecasts wait for their outcomes."""

    corrects_var: int
    breaches: I64  # [step, rate]
    offset: F64  # [step, rate]
    stretch: F64  # [step, rate]: of the distance from VaR to shortfall
    rows: int  # stamps seen
    waiting: I64  # [step]: the first row that is not yet resolved
    capacity: int
    stamp: I64  # [ring]
    price: F64  # [ring, series]: the last close
    basis: I64  # [ring, series]: prices compare only where this is the same
    exposure: F64  # [ring, series]
    due: I64  # [ring, step]: the step's stamp
    tracked: I64  # [ring, step]: 1 if its outcome is to be learnt from
    served: F64  # [ring, step, rate, 2]: the VaR, and the distance to the shortfall before its stretch

    @classmethod
    def start(cls, count: int, steps: int, *, corrects_var: bool) -> Tracking:
        """With no correction."""
        capacity = _FIRST_CAPACITY
        return cls(
            corrects_var=corrects_var,
            breaches=np.zeros((steps, RATE_COUNT), np.int64),
            offset=np.zeros((steps, RATE_COUNT)),
            stretch=np.ones((steps, RATE_COUNT)),
            rows=0,
            waiting=np.zeros(steps, np.int64),
            capacity=capacity,
            stamp=np.zeros(capacity, np.int64),
            price=np.zeros((capacity, count)),
            basis=np.zeros((capacity, count), np.int64),
            exposure=np.zeros((capacity, count)),
            due=np.zeros((capacity, steps), np.int64),
            tracked=np.zeros((capacity, steps), np.int64),
            served=np.zeros((capacity, steps, WIDTH)),
        )

    def grow(self) -> None:
        """Double the ring. With two copies of it, each row is already where the larger modulus looks."""
        for name in ("stamp", "price", "basis", "exposure", "due", "tracked", "served"):
            setattr(self, name, np.concatenate([getattr(self, name)] * 2))
        self.capacity *= 2

    def is_consistent(self) -> bool:
        """Whether compiled code may index the ring by this state, which may have come from a file."""
        behind = self.rows - self.waiting
        fits = self.capacity == len(self.stamp) > 0
        return bool(fits and ((self.waiting >= 0) & (behind >= 0) & (behind <= self.capacity)).all())


@kernel
def is_full(state: Tracking, steps: int) -> bool:
    """Whether one more row would overwrite one that still waits."""
    full = False
    for step in range(steps):
        full |= state.rows - state.waiting[step] >= state.capacity
    return full


@inline
def _row_at(state: Tracking, first: int, time: int) -> int:
    """The last row stamped up to `time`, from `first` on."""
    last = state.rows - 1
    if state.stamp[last % state.capacity] <= time:
        return last
    while first < last:
        middle = (first + last + 1) >> 1
        if state.stamp[middle % state.capacity] <= time:
            first = middle
        else:
            last = middle - 1
    return first


@inline
def _loss(state: Tracking, count: int, start: int, end: int) -> float:
    """What the positions at one place in the ring lost by another. NaN across a roll, or to a suspect row."""
    loss = 0.0
    for series in range(count):
        then, now = start * count + series, end * count + series
        if state.exposure[then]:
            if state.basis[then] != state.basis[now]:
                return math.nan
            loss += state.exposure[then] * (state.price[then] - state.price[now])
    return loss


@inline
def _learn(state: Tracking, step: int, served: F64, loss: float, bars: int) -> None:
    memory = _MEMORY + _MEMORY_PER_BAR * bars
    for k in range(RATE_COUNT):
        at, excess, stated = step * RATE_COUNT + k, loss - served[2 * k + VAR], served[2 * k + SHORTFALL]
        early = min(memory, _FIRST_SHARE * memory + state.breaches[at] / 2)
        offset = state.offset[at] + state.corrects_var * ((excess > 0) - RATES[k]) / (_ELASTICITY * early)
        state.offset[at] = min(max(offset, -_LARGEST_OFFSET), _LARGEST_OFFSET)
        if excess > 0 and stated > 0:
            ratio = min(excess / stated, _LARGEST_EXCESS)
            state.breaches[at] += 1
            weight = min(2 * memory + state.breaches[at], _SHORTFALL_MEMORY * memory)
            state.stretch[at] += (ratio - state.stretch[at]) / weight


@kernel
def _resolve_outcomes(state: Tracking, count: int, steps: int) -> None:
    """Learn from every earlier forecast whose step has come by the newest row."""
    now = state.stamp[(state.rows - 1) % state.capacity]
    for step in range(steps):
        while state.waiting[step] < state.rows - 1:
            row = state.waiting[step]
            place = row % state.capacity
            cell = place * steps + step
            if state.tracked[cell]:
                if state.due[cell] > now:
                    break
                end = _row_at(state, row, state.due[cell])
                loss = _loss(state, count, place, end % state.capacity)
                if end > row and not math.isnan(loss):
                    _learn(state, step, shifted(state.served, cell * WIDTH), loss, end - row)
            state.waiting[step] = row + 1


@kernel
def add_row(
    state: Tracking, count: int, steps: int, stamp: int, price: F64, basis: I64, exposure: F64
) -> None:
    """Note a stamp's prices and positions, and learn from the outcomes that they decide."""
    place = state.rows % state.capacity
    state.stamp[place] = stamp
    for series in range(count):
        at = place * count + series
        state.price[at], state.basis[at], state.exposure[at] = price[series], basis[series], exposure[series]
    for step in range(steps):
        state.tracked[place * steps + step] = 0
    state.rows += 1
    _resolve_outcomes(state, count, steps)


@kernel
def calibrate(state: Tracking, steps: int, step: int, due: int, suspect: bool, figures: F64) -> None:
    """Correct the `figures[rate, 2]` of a step of the newest row in place, and await their outcome."""
    cell = (state.rows - 1) % state.capacity * steps + step
    served = shifted(state.served, cell * WIDTH)
    state.due[cell], state.tracked[cell] = due, not suspect
    floor = -math.inf
    for k in range(RATE_COUNT - 1, -1, -1):
        at, var, shortfall = step * RATE_COUNT + k, figures[2 * k + VAR], figures[2 * k + SHORTFALL]
        factor = math.exp(state.offset[at])
        floor = figures[2 * k + VAR] = served[2 * k + VAR] = max(factor * var, floor)
        served[2 * k + SHORTFALL] = factor * (shortfall - var)
        figures[2 * k + SHORTFALL] = floor + state.stretch[at] * served[2 * k + SHORTFALL]
        if k < RATE_COUNT - 1:
            figures[2 * k + SHORTFALL] = max(figures[2 * k + SHORTFALL], figures[2 * k + 2 + SHORTFALL])
