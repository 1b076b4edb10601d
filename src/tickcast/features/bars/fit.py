"""A market model's constants, from its training bars: ticks, time-of-week profiles and closure gaps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.ndimage import median_filter, uniform_filter1d

from tickcast.compiled.struct import F64, I64
from tickcast.data.identity import infer_tick
from tickcast.data.options import DAY, HOUR, MINUTE, WEEK
from tickcast.data.schedule import Schedule, to_local
from tickcast.features.bars.constants import LOG_STEP, SCALE_HALF_LIVES, Constants, day_slots, rate
from tickcast.features.bars.inputs import CLOSE, VOLUME
from tickcast.features.bars.release_fit import exposure, fit_effects
from tickcast.features.bars.state import CLOSURE_KINDS, SIZE_BLENDS, SLOW
from tickcast.features.clock import is_closure
from tickcast.features.events import PRIORS, Events
from tickcast.features.releases import covers
from tickcast.features.series import SeriesRows

_RECENT = 2 * 366 * DAY  # intraday habits change, so older bars do not shape a profile
_TYPICAL_CLOSURES = np.array([HOUR, 17 * HOUR, 49 * HOUR])
_PRIOR_VARIANCES = np.array([0, 0.1, 0.3, 1]) ** 2  # of a slot's log profile about that of its neighbours
_RELEASE_WEIGHT = 0.01  # of a bar after a release, in a profile: it counts only where there are no others
_GAP_PRIOR = 0.2  # variance over a closure, per missing bar, until some have been seen
_GAP_PRIOR_WEIGHT = 2
_GAP_TAILS = np.array(
    [1, 1.15, 1.3]
)  # the longer a closure, the further its jumps' tails lie beyond their mean


def fit_constants(
    series: Sequence[SeriesRows], schedules: Sequence[Schedule], longest: int, events: Events
) -> tuple[Constants, Events]:
    """Fit each series' constants and events' effects. Unknown series get the first one's, less its tick."""
    fitted = [
        _fit_series(bars, schedule, longest, events, code)
        for code, (bars, schedule) in enumerate(zip(series, schedules, strict=True), 1)
    ]
    fitted.insert(0, fitted[0] | {"tick": 0.0})
    arrays = {name: np.array([one[name] for one in fitted]) for name in fitted[0]}
    events = replace(events, effects=arrays.pop("effects").astype(np.float32))
    return Constants(**arrays), events


def _fit_series(
    bars: SeriesRows, schedule: Schedule, longest: int, events: Events, code: int
) -> dict[str, Any]:
    interval = schedule.interval
    if interval < DAY:
        bars = bars[np.searchsorted(bars.time, bars.time[-1] - _RECENT, "right") :]
    stamps, volume = bars.time, np.nan_to_num(bars.values[VOLUME])
    open, high, low, close = map(np.log, bars.values[:VOLUME])
    elapsed, rolled = np.diff(stamps, prepend=stamps[0]), np.diff(bars.contract, prepend=-1) != 0
    closure = is_closure(elapsed, interval) & (interval < DAY)
    before = np.roll(close, 1)
    start = np.where(rolled | closure, open, before)
    span: F64 = np.max([high, start, open, close], 0) - np.min([low, start, open, close], 0)
    size = (span + np.abs(close - start)) / 2
    move_per_size = max(np.abs(close - start).mean() / max(size.mean(), 1e-12), 0.1)
    jump = np.where(closure & ~rolled, np.abs(open - before), 0) / move_per_size

    end = stamps + covers(interval)
    begin = end - np.where(closure | (elapsed == 0), interval, elapsed)
    in_bar = exposure(*events.listed(code), len(events.kinds), begin, end)
    in_closure = exposure(*events.listed(code), len(events.kinds), np.r_[begin[0], end[:-1]], begin)
    calm = (in_bar.sum(1) == 0) & ~_likely_release(events, code, begin, end)
    weight = np.where(calm, 1, _RELEASE_WEIGHT)

    length, slots = day_slots(interval)
    local = to_local(schedule.offsets, stamps)
    slot, weekday = local % DAY // length, local // DAY % 7
    relative = _relative(size, slots)
    size_profile = _day_profile(relative, weight, slot, slots)
    volume_profile = _day_profile(_relative(volume, slots), weight, slot, slots)
    by_weekday = _weekday_profile(
        relative / size_profile[slot], weight, weekday * slots + slot, local // WEEK % 2, slots
    )
    usual_size, usual_volume = (
        p[slot] * np.exp(by_weekday[weekday, slot]) for p in (size_profile, volume_profile)
    )
    plain = size / usual_size
    typical = max(float(np.average(np.minimum(plain, np.quantile(plain, 0.999)), weights=weight)), 1e-9)

    sizes = _calm_means(plain, calm, longest) + 0.01 * typical
    seen = closure & ~rolled & (in_closure.sum(1) == 0)
    gaps = _gaps(jump[seen] / sizes[SLOW, seen], elapsed[seen] - interval, interval)
    gap = (
        np.where(closure & ~rolled, gaps[np.searchsorted(CLOSURE_KINDS, elapsed - interval)], 0) * sizes[SLOW]
    )

    effects = events.effects_of(code) * (MINUTE / interval)
    if in_bar.nnz or in_closure.nnz:
        known, blend = np.isin(events.kinds, list(PRIORS)), SIZE_BLENDS[0]
        level = blend @ sizes
        usual = usual_size**2 + (gap / level) ** 2
        moves = np.hypot(size, jump) / level
        effects[:, 0] = fit_effects(in_bar + in_closure, moves, usual, effects[:, 0], known, 2)
        level = blend @ _calm_means(volume / usual_volume, calm, longest) + 0.01 * volume.mean() + 1e-12
        effects[:, 1] = fit_effects(in_bar, volume / level, usual_volume, effects[:, 1], known, 1)
    return {
        "tick": infer_tick(bars.values[CLOSE][-50_000:]),
        "price": float(np.exp(np.median(close))),
        "size": typical,
        "volume": float(volume.mean()),
        "gaps": gaps * _GAP_TAILS,
        "size_profile": np.log(size_profile).astype(np.float16),
        "volume_profile": np.log(volume_profile).astype(np.float16),
        "size_weekday": np.rint(by_weekday / LOG_STEP).clip(-127, 127).astype(np.int8),
        "effects": effects * (interval / MINUTE),
    }


def _likely_release(events: Events, code: int, begin: I64, end: I64) -> NDArray[np.bool_]:
    """Which bars may well have held a release, past the end of the calendar."""
    times = np.sort(
        np.concatenate([begin[:0], *(one.time[one.weight > 0.2] for one in events.possible(code))])
    )
    return np.searchsorted(times, end) > np.searchsorted(times, begin)


def _calm_means(values: F64, calm: NDArray[np.bool_], longest: int) -> F64:
    """[FAST, MEDIUM, SLOW; bar]: running means of the calm bars before each bar."""
    own = pl.Series(np.r_[values.mean(), values[calm]])
    means = np.array([own.ewm_mean(alpha=rate(life, longest)).to_numpy() for life in SCALE_HALF_LIVES])
    return means[:, calm.cumsum() - calm]


def _relative(values: F64, slots: int) -> F64:
    """Each value over the mean of the days around it, so that busy months do not outweigh quiet ones."""
    around = uniform_filter1d(values, max(2 * slots, 20), mode="reflect")
    return np.minimum(values / np.maximum(around, 1e-6 * values.mean() + 1e-300), 25)


def _slot_means(values: F64, weight: F64, slot: I64, slots: int) -> tuple[F64, F64]:
    """The mean in each slot, 1 where there is nothing, and the count."""
    count = np.bincount(slot, weight, slots)
    return np.where(count > 0, np.bincount(slot, values * weight, slots) / count.clip(1e-9), 1), count


def _day_profile(relative: F64, weight: F64, slot: I64, slots: int) -> F64:
    """The usual value at each time of day: broad to fine, each detail as far as it stands out of noise."""
    mean, count = _slot_means(relative, weight, slot, slots)
    traded = np.flatnonzero(count)
    if len(traded) < 2 or not relative.any():
        return np.ones(slots)
    logs = np.log(mean[traded].clip(0.02))
    reach = max(slots // 200, 1) if slots > 100 else 0
    # The median keeps the edges at an open or a close, which a mean would blur.
    broad, narrow = (median_filter(logs, 2 * r + 1, mode="mirror") for r in (5 * reach, reach))
    # Scatter about each slot's own mean would vanish with only a bar or two in a slot.
    scatter = relative / np.exp(np.interp(np.arange(slots), traded, narrow))[slot]
    noise = (
        np.average((scatter / np.average(scatter, weights=weight) - 1) ** 2, weights=weight) / count[traded]
    )
    profile = np.full(len(logs), np.median(logs))
    for finer, width in ((broad, 10 * reach + 1), (narrow, 2 * reach + 1), (logs, 1)):
        # A median of several is as noisy as a mean of 2 / pi as many.
        profile += _shrunk(finer - profile, noise / max(width * 2 / np.pi, 1))
    return np.exp(np.interp(np.arange(slots), traded, profile))


def _shrunk(logs: F64, noise: F64) -> F64:
    """The posterior means of log ratios, under a mixture of normal priors whose weights are fitted by EM."""
    normal = 3 * np.expm1(logs / 3)  # the cube root of a mean of sizes is close to normal, and its log is not
    variances = _PRIOR_VARIANCES + noise[:, None] + 1e-12
    exponents = -0.5 * (normal[:, None] ** 2 / variances + np.log(variances))
    likelihood, weights = np.exp(exponents - exponents.max(1, keepdims=True)), np.ones(len(_PRIOR_VARIANCES))
    for _ in range(30):
        posterior = likelihood * weights
        posterior /= posterior.sum(1, keepdims=True)
        weights = posterior.mean(0) + 1e-4
    return logs * (posterior * _PRIOR_VARIANCES / variances).sum(1)


def _weekday_profile(relative: F64, weight: F64, week_slot: I64, half: I64, slots: int) -> F64:
    """Log corrections for each weekday, such as its data releases, as far as odd and even weeks agree."""
    level, spike = np.zeros((2, 2, 7 * slots))
    reach = 2 * (slots // 48) + 1
    for h in (0, 1):
        mean, count = _slot_means(relative[half == h], weight[half == h], week_slot[half == h], 7 * slots)
        total, bars = (uniform_filter1d(a, reach, mode="wrap") for a in ((mean - 1) * count, count))
        level[h] = np.log1p(total / (bars + 8))
        excess = np.log(mean.clip(0.02)) - level[h]
        spike[h] = (excess - 1 / np.sqrt(count.clip(0.01))).clip(0)
    agreed = np.where(level[0] * level[1] > 0, np.sign(level[0]) * np.abs(level).min(0), 0)
    return (agreed + spike.min(0) * (reach > 1)).reshape(7, slots)


def _gaps(jumps: F64, missing: I64, interval: int) -> F64:
    """The scale of the jump over each kind of closure, in slow sizes."""
    kinds = len(_TYPICAL_CLOSURES)
    if interval >= DAY:
        return np.zeros(kinds)  # the weekday profile covers weekends
    kind = np.searchsorted(CLOSURE_KINDS, missing)
    prior = np.sqrt(_GAP_PRIOR * _TYPICAL_CLOSURES / interval)
    total = np.bincount(kind, np.minimum(jumps, 10 * prior[kind]), kinds) + _GAP_PRIOR_WEIGHT * prior
    return total / (np.bincount(kind, minlength=kinds) + _GAP_PRIOR_WEIGHT)
