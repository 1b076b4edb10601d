"""The book at some origins, and its mid price at times after them, straight from the events."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tickcast.compiled.jit import entry
from tickcast.compiled.struct import F64
from tickcast.data.options import MINUTE, SECOND
from tickcast.data.ticks.events import ASK, ASK_SIZE, BID, BID_SIZE, Events
from tickcast.features.clock import is_closure

WARM_UP = 5 * MINUTE  # after an open or a roll, in which the baselines cannot know the volatility yet
_HALF_LIVES = (2.0, 60.0, 300.0)  # seconds
_LIVES = len(_HALF_LIVES)


@dataclass(frozen=True, eq=False)
class Quotes:
    """The last two-sided quote at each of n stamps of one series. Index it with rows to get a part."""

    origin: np.ndarray  # [n] rising
    mid: np.ndarray  # [n]; NaN in the warm-up
    spread: np.ndarray
    imbalance: np.ndarray  # the bid's share of the two best sizes
    activity: np.ndarray  # the distance that the mid has lately moved per second
    later: np.ndarray  # [n, offset]: the mid then; NaN across a closure or a roll, or past the data

    def __getitem__(self, rows: Any) -> Quotes:
        return replace(self, **{name: values[rows] for name, values in vars(self).items()})


def look_up(
    chunks: Iterable[Events],
    origins: Mapping[str, np.ndarray],
    ignored: Mapping[str, np.ndarray],
    offsets: np.ndarray,
) -> dict[str, Quotes]:
    """One pass over the events, less those at each series' `ignored` stamps."""
    readers = {name: _Reader(origin, offsets) for name, origin in origins.items()}
    for events in chunks:
        if reader := readers.get(events.series):
            usable = events.values[:, ASK] > events.values[:, BID]
            usable &= ~np.isin(events.time, ignored[events.series])
            time, values = events.time[usable], events.values[usable]
            edges = np.flatnonzero(is_closure(np.diff(time), 0)) + 1
            for session in (
                zip(np.split(time, edges), np.split(values, edges), strict=True) if len(time) else ()
            ):
                reader.take(events.contract, *session)
    return {name: reader.quotes for name, reader in readers.items()}


class _Reader:
    """Fills in one series' `Quotes` as its events go by."""

    def __init__(self, origin: np.ndarray, offsets: np.ndarray) -> None:
        mid, spread, imbalance, activity = np.full((4, len(origin)), np.nan)
        later = np.full((len(origin), len(offsets)), np.nan)
        self.quotes = Quotes(origin, mid, spread, imbalance, activity, later)
        self._offsets, self._sums = offsets, np.zeros(_LIVES)
        self._contract: str | None = None
        self._opened: int | None = None
        self._time, self._mid = 0, 0.0

    def take(self, contract: str | None, time: np.ndarray, values: np.ndarray) -> None:
        """Two-sided events with no closure among them."""
        quotes, mid = self.quotes, (values[:, BID] + values[:, ASK]) / 2
        if self._opened is None or contract != self._contract or is_closure(time[0] - self._time, 0):
            self._contract, self._opened, self._time, self._mid = contract, time[0], time[0], mid[0]
            self._sums[:] = 0
        times, mids = np.r_[self._time, time], np.r_[self._mid, mid]
        activity, elapsed = np.abs(np.diff(mids)), np.maximum(np.diff(times), 0) / SECOND
        _decay(len(time), elapsed, self._sums, activity)
        self._time, self._mid = time[-1], mid[-1]

        rows = slice(*quotes.origin.searchsorted([max(time[0], self._opened + WARM_UP), time[-1] + 1]))
        at = time.searchsorted(quotes.origin[rows], "right") - 1
        bid_size, ask_size = values[at, BID_SIZE], values[at, ASK_SIZE]
        quotes.mid[rows], quotes.activity[rows] = mid[at], activity[at]
        quotes.spread[rows] = values[at, ASK] - values[at, BID]
        quotes.imbalance[rows] = np.divide(
            bid_size, bid_size + ask_size, out=np.full(len(at), 0.5), where=bid_size + ask_size > 0
        )
        for column, offset in enumerate(self._offsets):  # a mid is final once a later stamp has come
            rows = slice(
                *quotes.origin.searchsorted([max(times[0] - offset, self._opened), time[-1] - offset])
            )
            quotes.later[rows, column] = mids[times.searchsorted(quotes.origin[rows] + offset, "right") - 1]


@entry
def _decay(count: int, elapsed: F64, sums: F64, distance: F64) -> None:
    """Turn each event's `distance` in place into a rate: its decaying sums over their half-lives."""
    for row in range(count):
        rate = 0.0
        for k in range(_LIVES):
            sums[k] = sums[k] * 0.5 ** (elapsed[row] / _HALF_LIVES[k]) + distance[row]
            rate += sums[k] / _HALF_LIVES[k]
        distance[row] = rate
