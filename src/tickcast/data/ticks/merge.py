"""Rows of many sources in one time order, with only those that overlap open at once.

A source's rows keep their own order: an order book depends on it, and one wrong stamp must not change it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tickcast.data.bars.layout import NEVER, Records
from tickcast.data.ticks.layout import ROW, join_rows


@dataclass(eq=False)
class RowSource:
    """One file's rows, in chunks. `first` is the earliest time at its start."""

    first: int
    chunks: Iterator[Records]
    held: Records = field(default_factory=lambda: np.zeros(0, ROW))
    ended: bool = False
    _keys: NDArray[np.int64] | None = None

    @property
    def keys(self) -> NDArray[np.int64]:
        """The times to merge the held rows by. They never decrease, and a lone leap takes the next row's."""
        if self._keys is None:
            times = self.held["time"].copy()
            times[:-1] = np.minimum(times[:-1], times[1:])
            self._keys = np.maximum.accumulate(times)
        return self._keys

    @property
    def reach(self) -> int:
        """The time before which all of its rows have been read. The last row's key awaits the next."""
        return NEVER if self.ended else int(self.keys[-2])

    def read_on(self) -> None:
        """Hold another chunk, if there is one."""
        chunk = next(self.chunks, None)
        if chunk is None:
            self.ended = True
        else:
            self.held, self._keys = join_rows([self.held, chunk]) if len(self.held) else chunk, None

    def release(self, count: int) -> Records:
        """Give up the first `count` rows. Once none is left, their memory goes too."""
        released = self.held[:count]
        self.held = self.held[count:] if count < len(self.held) else np.zeros(0, ROW)
        self._keys = None if self._keys is None else self._keys[count:]
        return released


def merged(sources: Sequence[RowSource]) -> Iterator[Records]:
    """Chunks in time order. Rows of different sources that share a stamp come in the order of `sources`."""
    place = {source: i for i, source in enumerate(sources)}
    unopened = sorted(sources, key=lambda source: source.first, reverse=True)
    opened: list[RowSource] = []
    while unopened or opened:
        start = unopened[-1].first if unopened else NEVER
        if len(opened) == 1:  # as with one file a day, where there is nothing to merge
            (source,) = opened
            while not (source.ended or len(source.held)):
                source.read_on()
            if len(source.held) and (not unopened or source.held["time"].max() < start):
                yield source.release(len(source.held))
                continue
        for source in opened:
            while not source.ended and (len(source.held) < 2 or source.keys[0] == source.reach):
                source.read_on()
        horizon = min([start, *(source.reach for source in opened)])
        keys = [source.keys[: source.keys.searchsorted(horizon)] for source in opened]
        parts = [source.release(len(own)) for source, own in zip(opened, keys, strict=True) if len(own)]
        if len(parts) > 1:
            yield join_rows(parts).take(np.argsort(np.concatenate(keys), kind="stable"))
        else:
            yield from parts
        opened = [source for source in opened if len(source.held) or not source.ended]
        while unopened and unopened[-1].first <= horizon:
            opened.append(unopened.pop())
        opened.sort(key=place.__getitem__)
