"""Which cycles a panel has: those of the calendar, and one that its values show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tickcast.compiled.struct import F64, I64
from tickcast.data.options import DAY, HOUR, MINUTE, WEEK
from tickcast.data.schedule import Schedule, to_local

YEAR = DAY * 146_097 // 400
CYCLES = {"minute": MINUTE, "hour": HOUR, "day": DAY, "week": WEEK, "year": YEAR}
MAX_SLOTS = 2016  # a week of 5-minute rows
MAX_SEASONS = 4

_EXAMINED_SERIES = 200
_EXAMINED_SLOTS = 20_000
_CLEAR = 0.3  # how far a peak of the autocorrelation must rise above the trough before it


class Season(NamedTuple):
    """A cycle on the local clock, cut into slots of about one row."""

    name: str
    slot_length: int
    slots: int
    shift: int

    def places(self, local: I64) -> I64:
        """The slot of each local time."""
        return (local + self.shift) // self.slot_length % self.slots


def find_seasons(stamps: Sequence[I64], values: Sequence[F64], schedule: Schedule) -> tuple[Season, ...]:
    """The cycles that the typical series covers twice."""
    step = YEAR * schedule.months // 12 if schedule.months else schedule.interval
    span = np.median([times[-1] - times[0] for times in stamps]) + step
    chosen = np.unique(np.linspace(0, len(stamps) - 1, _EXAMINED_SERIES).astype(int))
    peaks = _peaks(np.mean([_autocorrelation(stamps[i], values[i], step) for i in chosen], 0))
    local = to_local(schedule.offsets, np.concatenate([stamps[i][-100:] for i in chosen]))

    seasons = []
    for name, cycle in CYCLES.items():
        slots = round(cycle / step)
        fits = 2 <= slots <= MAX_SLOTS and 1.5 * cycle <= span and (cycle % step == 0 or cycle == YEAR)
        # A few years of days are easy to memorise, so their year must show in the values.
        if fits and (cycle != YEAR or step >= WEEK or peaks[slots - 2 : slots + 3].max() > _CLEAR):
            seasons.append(_season(name, cycle // slots, slots, local))
    # Rows that are numbered rather than dated have no calendar, and some series keep a time of their own.
    own = int(np.argmax(peaks >= 0.9 * peaks.max()))
    known = any(
        min(own % s.slots, -own % s.slots) <= own // 25 and peaks[s.slots] > 0.5 * peaks[own] for s in seasons
    )
    if peaks[own] > _CLEAR and own <= MAX_SLOTS and 3 * own * step <= span and not known:
        seasons.append(_season(f"cycle_{own}", step, own, local))
    return tuple(seasons[-MAX_SEASONS:])


def _season(name: str, length: int, slots: int, local: I64) -> Season:
    # Months differ in length, so their stamps wander: in the middle of a slot they never cross its edge.
    phase = np.angle(np.exp(2j * np.pi * (local % length / length)).mean()) / (2 * np.pi)
    return Season(name, length, slots, int((0.5 - phase) % 1 * length))


def _autocorrelation(stamps: I64, values: F64, step: int) -> F64:
    """At lags of 0 to `MAX_SLOTS` + 2 steps on the clock, with any straight trend taken out."""
    lags = MAX_SLOTS + 3
    back = np.rint((stamps[-1] - stamps) / step).astype(np.int64)
    usable = np.isfinite(values) & (back < _EXAMINED_SLOTS)
    back, values = back[usable], values[usable]
    if len(back) < 8 or np.ptp(values) == 0 or np.ptp(back) == 0:
        return np.zeros(lags)
    values = (values - values.mean()) / np.ptp(values)
    filled, present = np.zeros((2, back.max() + 1))
    filled[back], present[back] = values - np.polyval(np.polyfit(back, values, 1), back), 1
    size = 1 << int(len(filled) + lags).bit_length()
    products, pairs = (np.fft.irfft(np.abs(np.fft.rfft(x, size)) ** 2)[:lags] for x in (filled, present))
    # Lags with few pairs are shrunk toward 0.
    return products / np.maximum(pairs, len(back) / 2) / max(products[0] / len(back), 1e-12)


def _peaks(correlation: F64) -> F64:
    """At each positive local maximum, its height above the lowest correlation at a shorter lag; else 0."""
    rise = correlation - np.minimum.accumulate(correlation)
    is_peak = (correlation >= np.roll(correlation, 1)) & (correlation >= np.roll(correlation, -1))
    return np.where(is_peak & (correlation > _CLEAR / 2), rise, 0.0)
