"""Which origins a backtest looks at. Each is as likely as any other, so bursts keep their weight."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tickcast.data.options import DAY, HOUR, MINUTE, SECOND
from tickcast.data.ticks.events import ASK, BID, Events
from tickcast.errors import DataError

_SURVEYED = 1 << 17
_BLOCK_LENGTHS = (DAY, HOUR, 30 * MINUTE, 10 * MINUTE, 5 * MINUTE, MINUTE, 10 * SECOND)
_WANTED_BLOCKS = 20
_BLOCK_HORIZONS = 6
_MIXERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)  # SplitMix64's


def is_sampled(stamps: np.ndarray, share: np.ndarray | float) -> np.ndarray:
    """Picks about this share of the stamps by a hash, so every pass over the data picks the same."""
    bits = stamps.astype(np.uint64)
    for mixer in _MIXERS:
        bits = (bits ^ bits >> np.uint64(30)) * np.uint64(mixer)
    return bits >> np.uint64(11) < share * 2.0**53


@dataclass(frozen=True)
class Survey:
    """How the origins of all series lie in time."""

    stamps: np.ndarray  # sorted: a sample of them
    share: float  # that the sample is of all

    def count(self, start: int, stop: int) -> float:
        """About how many origins there are from `start` up to `stop`."""
        return float(np.ptp(self.stamps.searchsorted([start, stop]))) / self.share

    def share_for(self, most: float, start: int, stop: int) -> float:
        """The share of a span's origins that makes about `most`, or all of them."""
        return min(most / max(self.count(start, stop), 1), 1.0)


def survey(chunks: Iterable[Events]) -> Survey:
    """One pass over the events."""
    kept, share = np.empty(0, np.int64), 1.0
    for events in chunks:
        stamps = events.time[events.values[:, ASK] > events.values[:, BID]]
        stamps = stamps[np.diff(stamps, prepend=stamps[:1] - 1) != 0]
        kept = np.r_[kept, stamps[is_sampled(stamps, share)]]
        while len(kept) > _SURVEYED:
            share /= 2
            kept = kept[is_sampled(kept, share)]
    if not len(kept):
        raise DataError("the data has no quote with its ask above its bid, before `until` if that is given")
    return Survey(np.sort(kept), share)


def block_length(origin: np.ndarray, horizon: int) -> int:
    """The longest round span of clock time that cuts these origins into enough blocks.

    Events come in bursts, whose origins share one outcome. So blocks, not origins, count as independent.
    """
    least = _BLOCK_HORIZONS * horizon
    fitting = (n for n in _BLOCK_LENGTHS if n >= least and len(np.unique(origin // n)) >= _WANTED_BLOCKS)
    return next(fitting, max(least, _BLOCK_LENGTHS[-1]))
