"""Rows of many files in one time order, with only the files that overlap open at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tickcast.data.bars.layout import NEVER, Records, blank_rows, join_rows


@dataclass
class Source:
    """One file's rows, in chunks. `first` is the time of its first row."""

    first: int
    chunks: Iterator[Records]
    held: Records = field(default_factory=lambda: blank_rows(0))
    refill_below: int = 1
    ended: bool = False

    @property
    def reach(self) -> int:
        """The time before which all of its rows have been read."""
        return NEVER if self.ended else int(self.held["time"][-1])

    def refill(self) -> None:
        """Read on while few rows are held, or all share a stamp and so cannot be released."""
        parts, count = [self.held] if len(self.held) else [], len(self.held)
        while not self.ended and (count < self.refill_below or parts[0]["time"][0] == parts[-1]["time"][-1]):
            chunk = next(self.chunks, None)
            if chunk is None:
                self.ended = True
            elif len(chunk):
                parts.append(chunk)
                count, self.refill_below = count + len(chunk), len(chunk) // 2 + 1
        if count > len(self.held):
            self.held = in_order(join_rows(parts))

    def release(self, before: int) -> Records:
        """Give up the held rows that precede `before`."""
        count = int(np.searchsorted(self.held["time"], before))
        released, self.held = self.held[:count], self.held[count:]
        return released


def in_order(rows: Records) -> Records:
    """`rows` by time. Rows with equal times keep their order."""
    times = rows["time"]
    return rows.take(np.argsort(times, kind="stable")) if (times[1:] < times[:-1]).any() else rows


def merged(sources: Sequence[Source]) -> Iterator[Records]:
    """Chunks in time order. Rows that share a stamp come in one chunk, in the order of `sources`."""
    unopened = sorted(range(len(sources)), key=lambda i: sources[i].first, reverse=True)
    opened: list[int] = []
    while unopened or opened:
        for i in opened:
            sources[i].refill()
        horizon = min((sources[i].reach for i in opened), default=NEVER)
        if unopened:
            horizon = min(horizon, sources[unopened[-1]].first)
        if parts := [part for i in opened if len(part := sources[i].release(horizon))]:
            yield parts[0] if len(parts) == 1 else in_order(join_rows(parts))
        for i in opened:
            if sources[i].ended and not len(sources[i].held):
                sources[i].held = blank_rows(0)  # an empty view would keep its last chunk alive
        opened = [i for i in opened if len(sources[i].held) or not sources[i].ended]
        while unopened and sources[unopened[-1]].first <= horizon:
            opened.append(unopened.pop())
        opened.sort()
