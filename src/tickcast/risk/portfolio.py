"""A portfolio's VaR and shortfall, a stamp at a time, in compiled code.

With w the exposure times the width of each position's forecast, and R the correlations,

    VaR = sqrt(w' R w) * sum(VaR of each position) / sum(|w|)

so the tails have the positions' mean shape. `tracking` then corrects the result. A step of the portfolio
ends at the earliest time at which that step ends in any market that has just had a bar.
"""

import math

import numpy as np

from tickcast.compiled.jit import entry, inline, kernel
from tickcast.compiled.struct import F64, I64, Struct, shifted
from tickcast.data.options import DAY
from tickcast.data.schedule import count_until
from tickcast.features.clock import is_closure
from tickcast.risk.correlation import NEVER, POINTS, Correlations, correlate, cross_terms, slot_of
from tickcast.risk.forecasts import order_steps
from tickcast.risk.measures import WIDTH
from tickcast.risk.tracking import Tracking, add_row, calibrate, is_full

# Of the undiversified variance: correlations from different samples need not agree, and no hedge is perfect.
_LEAST_VARIANCE = 1e-4
HEAD = 3  # a result's origin, known_at and suspect


class Latest(Struct):
    """Each series' newest forecast, with its steps in order of time, and the stamp being gathered."""

    stamp: int
    known_at: int
    is_open: int  # whether the portfolio has yet to be measured at `stamp`
    origin: I64  # [series]: NEVER before the first
    next_bar: I64  # [series]
    price: F64  # [series]
    contract: I64  # [series]
    basis: I64  # [series]: twice its rolls so far, plus 1 while its price is suspect
    suspect: I64  # [series]
    ends: I64  # [series, step]: in the order of the model's steps
    times: I64  # [series, step]
    scale: F64  # [series, step]
    losses: F64  # [series, step, name]: per unit

    @classmethod
    def start(cls, count: int, steps: int) -> Latest:
        """With no forecast yet."""
        return cls(
            stamp=NEVER,
            known_at=NEVER,
            is_open=0,
            origin=np.full(count, NEVER),
            price=np.zeros(count),
            **{name: np.zeros(count, np.int64) for name in ("next_bar", "contract", "basis", "suspect")},
            **{name: np.zeros((count, steps), np.int64) for name in ("ends", "times")},
            scale=np.zeros((count, steps)),
            losses=np.zeros((count, steps, WIDTH)),
        )


class Portfolio(Struct):
    """The running state, the positions, and scratch."""

    count: int
    steps: int
    interval: int
    zones: int
    zone_start: I64  # [zone]: from when each offset from UTC holds
    zone_offset: I64
    latest: Latest
    correlations: Correlations
    tracking: Tracking
    position_tracking: list[Tracking]  # [series]: of one unit
    changes: int
    change_time: I64  # [change]: rising
    change_series: I64  # [change]
    change_exposure: F64  # [change]
    applied: int  # changes that `exposure` has had
    exposure: F64  # [series]
    order: I64  # [step]: scratch, as the rest
    slots: I64  # [step, point]: half hours on the way to the step
    weight: F64  # [series, step]: the part of w that moves together with other markets
    variance: F64  # [step]
    gross: F64  # [step]: the sum of |w|
    moving: I64  # [step]: how many positions can move by then
    written: int  # rows of the results


@kernel
def _slot(portfolio: Portfolio, time: int) -> int:
    zone = max(count_until(portfolio.zone_start, portfolio.zones, time) - 1, 0)
    return slot_of(time + portfolio.zone_offset[zone])


@inline
def _variance_by(portfolio: Portfolio, series: int, time: int) -> float:
    """The squared width of a series' forecast at any time, linear between its steps."""
    latest, steps = portfolio.latest, portfolio.steps
    if time < latest.next_bar[series]:
        return 0.0
    times, scale = shifted(latest.times, series * steps), shifted(latest.scale, series * steps)
    passed = count_until(times, steps, time)
    if passed in (0, steps):
        k, origin = max(passed - 1, 0), latest.origin[series]
        return scale[k] ** 2 * ((time - origin) / max(times[k] - origin, 1))
    part = (time - times[passed - 1]) / (times[passed] - times[passed - 1])
    return scale[passed - 1] ** 2 + part * (scale[passed] ** 2 - scale[passed - 1] ** 2)


@kernel
def _add_position(portfolio: Portfolio, series: int, ends: I64, out: F64) -> None:
    """Add a position's own variance and losses by each of the times `ends`, and write its weights."""
    latest, steps, exposure = portfolio.latest, portfolio.steps, portfolio.exposure[series]
    times, scale = shifted(latest.times, series * steps), shifted(latest.scale, series * steps)
    # With no bar now, a price has catching up to do, and the other markets have made that move already.
    behind, most = 0.0, math.inf
    if latest.origin[series] < latest.stamp:
        behind = _variance_by(portfolio, series, max(latest.stamp, latest.next_bar[series]))
        most = scale[steps - 1] ** 2
    for step in range(steps):
        k = step
        if times[k] == ends[step]:
            variance = scale[k] ** 2
        else:
            k = max(count_until(times, steps, ends[step]) - 1, 0)
            variance = _variance_by(portfolio, series, ends[step])
        shared = min(max(variance - behind, 0.0), most)
        variance = shared + min(variance, behind, most)
        portfolio.weight[series * steps + step] = exposure * math.sqrt(shared)
        if exposure and ends[step] >= latest.next_bar[series]:
            width = math.sqrt(variance)
            portfolio.variance[step] += exposure**2 * variance
            portfolio.gross[step] += abs(exposure) * width
            portfolio.moving[step] += 1
            size = abs(exposure) * (width / scale[k] if scale[k] else 1.0)
            losses = shifted(latest.losses, (series * steps + k) * WIDTH)
            for name in range(WIDTH):
                out[step * WIDTH + name] += size * losses[name]


@kernel
def _measure(portfolio: Portfolio, suspect: bool, ends: I64, out: F64) -> None:
    """Write the times `ends[step]` and the figures `out[step, name]` at the current stamp."""
    latest, tracking, count, steps = portfolio.latest, portfolio.tracking, portfolio.count, portfolio.steps
    for step in range(steps):
        ends[step] = -NEVER
        portfolio.variance[step] = portfolio.gross[step] = 0.0
        portfolio.moving[step] = 0
    for at in range(steps * WIDTH):
        out[at] = 0.0
    for series in range(count):
        if latest.origin[series] == latest.stamp:
            for step in range(steps):
                ends[step] = min(ends[step], latest.ends[series * steps + step])
    for series in range(count):
        _add_position(portfolio, series, ends, out)
    order, slots, start = portfolio.order, portfolio.slots, latest.stamp
    order_steps(ends, steps, order)
    for k in range(steps):
        end = ends[order[k]]
        for point in range(POINTS):
            time = start + portfolio.interval + (end - start) // (2 * POINTS) * (2 * point + 1)
            slots[k * POINTS + point] = _slot(portfolio, min(time, end))
        start = end
    cross_terms(portfolio.correlations, count, steps, order, slots, portfolio.weight, portfolio.variance)
    for step in range(steps):
        # One position is its own portfolio, and its quantiles are calibrated already.
        gross = portfolio.gross[step]
        if portfolio.moving[step] > 1 and gross > 0:
            figures = shifted(out, step * WIDTH)
            diversified = math.sqrt(max(portfolio.variance[step] / gross**2, _LEAST_VARIANCE))
            for name in range(WIDTH):
                figures[name] *= diversified
            calibrate(tracking, steps, step, ends[step], suspect, figures)


@kernel
def _close(portfolio: Portfolio, heads: I64, ends: I64, out: F64) -> None:
    """Finish the current stamp. It gets a row of results if every position that is held has a forecast."""
    latest, tracking, count, steps = portfolio.latest, portfolio.tracking, portfolio.count, portfolio.steps
    while (
        portfolio.applied < portfolio.changes and portfolio.change_time[portfolio.applied] <= latest.known_at
    ):
        change = portfolio.applied
        portfolio.exposure[portfolio.change_series[change]] = portfolio.change_exposure[change]
        portfolio.applied += 1
    correlate(portfolio.correlations, count, latest.origin, latest.stamp, _slot(portfolio, latest.stamp))
    add_row(tracking, count, steps, latest.stamp, latest.price, latest.basis, portfolio.exposure)
    ready, suspect = True, False
    for series in range(count):
        if portfolio.exposure[series]:
            ready &= latest.origin[series] != NEVER
            suspect |= latest.suspect[series] != 0
    latest.is_open = 0
    if ready:
        row = portfolio.written
        head = shifted(heads, row * HEAD)
        head[0], head[1], head[2] = latest.stamp, latest.known_at, suspect
        _measure(portfolio, suspect, shifted(ends, row * steps), shifted(out, row * steps * WIDTH))
        portfolio.written += 1


class Bars(Struct):
    """Origins of any of the series, and the order of time in which to take them."""

    order: I64
    series: I64  # [origin], as the next seven
    origin: I64
    known_at: I64
    next_bar: I64
    contract: I64
    suspect: I64
    last: F64
    side: F64  # 1 if the losses are those of a long position, or else -1
    times: I64  # [origin, step]
    scale: F64  # [origin, step]
    losses: F64  # [origin, step, name]


@kernel
def _take(portfolio: Portfolio, bars: Bars, row: int) -> None:
    """Make an origin the latest of its series, and calibrate its losses in place."""
    latest, correlations, steps = portfolio.latest, portfolio.correlations, portfolio.steps
    series, origin = bars.series[row], bars.origin[row]
    own, rolled = series * steps, bars.contract[row] != latest.contract[series]
    doubtful = bars.suspect[row] or latest.suspect[series]
    closed = portfolio.interval < DAY and is_closure(origin - latest.origin[series], portfolio.interval)
    if rolled or doubtful or closed:
        correlations.broken_at[series] = origin
    elif latest.scale[own] > 0:
        correlations.path[series] += (bars.last[row] - latest.price[series]) / latest.scale[own]
    latest.basis[series] += 2 * rolled + bars.suspect[row] - latest.suspect[series]
    latest.origin[series], latest.next_bar[series] = origin, bars.next_bar[row]
    latest.price[series], latest.contract[series] = bars.last[row], bars.contract[row]
    latest.suspect[series] = bars.suspect[row]
    times = shifted(bars.times, row * steps)
    tracking, price, basis = portfolio.position_tracking[series], latest.price, latest.basis
    add_row(
        tracking, 1, steps, origin, shifted(price, series), shifted(basis, series), shifted(bars.side, row)
    )
    for step in range(steps):
        figures = shifted(bars.losses, (row * steps + step) * WIDTH)
        calibrate(tracking, steps, step, times[step], bars.suspect[row] != 0, figures)
    order_steps(times, steps, portfolio.order)
    for k in range(steps):
        step = portfolio.order[k]
        latest.ends[own + k], latest.times[own + k] = times[k], times[step]
        latest.scale[own + k] = bars.scale[row * steps + step]
        for name in range(WIDTH):
            latest.losses[(own + k) * WIDTH + name] = bars.losses[(row * steps + step) * WIDTH + name]
    if origin > latest.stamp:
        latest.stamp, latest.is_open = origin, 1
    latest.known_at = max(latest.known_at, bars.known_at[row])


@entry
def advance(
    portfolio: Portfolio, bars: Bars, start: int, stop: int, wait: int, heads: I64, ends: I64, out: F64
) -> int:
    """Take the bars from `start` to `stop`. Gives -1, or where to go on once the full rings have grown.

    With `wait`, the last stamp stays open while any series is still due to have a bar at it.
    """
    latest = portfolio.latest
    for at in range(start, stop + 1):
        if at < stop:
            complete = bars.origin[bars.order[at]] > latest.stamp
        else:
            complete = True
            for series in range(portfolio.count if wait else 0):
                complete &= latest.origin[series] == latest.stamp or latest.next_bar[series] > latest.stamp
        if complete and latest.is_open:
            if is_full(portfolio.tracking, portfolio.steps):
                return at
            _close(portfolio, heads, ends, out)
        if at < stop:
            if is_full(portfolio.position_tracking[bars.series[bars.order[at]]], portfolio.steps):
                return at
            _take(portfolio, bars, bars.order[at])
    return -1
