"""The time-of-day profile of activity that the market baselines share."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from tickcast.data.options import DAY, MINUTE
from tickcast.evaluation.series import BacktestSeries, running_mean, time_of_day

_CLOSURE_KINDS = 2  # within a day, and longer
_LARGEST_MOVE = 40  # in typical moves: one bad print must not shape a slot
_SPIKE_ERRORS = 2.5


@dataclass(frozen=True)
class Profile:
    """The typical size of a bar's return or volume, as a multiple of the recent level."""

    own: np.ndarray  # [N] of each bar
    ahead: np.ndarray  # [N, H] of the bars at its steps
    between: np.ndarray  # of each scheduled bar, where the steps skip some


def _slots(series: BacktestSeries, stamps: np.ndarray, gap: np.ndarray) -> tuple[np.ndarray, int]:
    """The slots of bars that come `gap` after the ones before, and how many slots the cycle has.

    Intraday, a slot is a time of day, and the first bar after a closure has one past the cycle's
    end. For daily bars it is a weekday.
    """
    if series.interval >= DAY:
        cycle = 7 if series.interval == DAY else 1
        return stamps // DAY % cycle, cycle
    width = max(series.interval, MINUTE)
    cycle = -(-DAY // width)
    slot = time_of_day(stamps, series.zone) // width
    return np.where(series.is_closure(gap), cycle + (gap > DAY), slot), cycle


def _denoise(mean: np.ndarray, count: np.ndarray, spread: float) -> np.ndarray:
    """Each slot's neighbourhood median, moved towards its own mean as far as that stands out of noise."""
    seen = np.flatnonzero(count)
    reach = round(7 * np.sqrt(len(mean) / 1440)) or 3
    smooth = median_filter(mean[seen], 2 * reach + 1, mode="wrap")
    excess = mean[seen] - smooth
    noise = (_SPIKE_ERRORS * spread * smooth) ** 2 / count[seen]
    kept = np.maximum(excess**2 - noise, 0) / np.maximum(excess**2, 1e-12)
    return np.interp(np.arange(len(mean)), seen, smooth + kept * excess, period=len(mean))


def fit_profile(series: BacktestSeries) -> Profile:
    """The profile of the bars before the test span. Spikes such as the open and release times are kept."""
    slots, cycle = _slots(series, series.origin, np.diff(series.origin, prepend=series.origin[0]))
    size, slot = np.abs(series.observed[: series.start]), slots[: series.start]
    level = running_mean(size, max(cycle, 20))
    relative = np.minimum(size / np.maximum(level, 1e-12), _LARGEST_MOVE)
    count = np.bincount(slot, minlength=cycle + _CLOSURE_KINDS)
    # One typical bar is added to each slot, so that none is empty or zero.
    mean = (np.bincount(slot, relative, len(count)) + 1) / (count + 1)
    if count[:cycle].any():
        mean[:cycle] = _denoise(mean[:cycle], count[:cycle], float(np.std(relative / mean[slot])))
    step_gap, scheduled_gap = series.gaps()
    between = (
        mean[:0] if series.scheduled is None else mean[_slots(series, series.scheduled, scheduled_gap)[0]]
    )
    return Profile(mean[slots], mean[_slots(series, series.times, step_gap)[0]], between)
