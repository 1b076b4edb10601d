"""Tells a series' new events from those that a feed repeats after a restart, even inside a shared stamp."""

from dataclasses import dataclass, replace

import numpy as np

from tickcast.compiled.struct import F64
from tickcast.data.ticks.events import Events


@dataclass
class ReplayFilter:
    """A series has had all events before `time`, and the events `ties[event, field]` at it.

    A feed that shows an earlier stamp is replaying, so it repeats all of `ties`. One that starts at `time`
    repeats them if it starts with the same values, and else goes on from them. Stamps between `trusted` and
    `time` were leapt over, so they are no replay.
    """

    time: int
    trusted: int
    ties: F64
    replaying: bool = False
    matched: int = 0  # of `ties`, so far
    skipped: int = 0
    done: bool = False

    def sift(self, events: Events) -> Events:
        """The new ones among the next events. Those that may yet prove to be repeats come later, if not."""
        old = (events.time < self.time) & (events.time <= self.trusted)
        start = len(events) if old.all() else int(old.argmin())
        self.replaying, self.skipped = self.replaying or start > 0, self.skipped + start
        while start < len(events) and self.matched < len(self.ties) and self._repeats(events, start):
            start, self.matched = start + 1, self.matched + 1
        if self.replaying or self.matched == len(self.ties):
            self.skipped, self.ties, self.matched = self.skipped + self.matched, self.ties[self.matched :], 0
        if start == len(events):
            return events[:0]
        self.done, events = True, events[start:]
        if not self.matched:
            return events
        time = np.concatenate([np.full(self.matched, self.time), events.time])
        return replace(events, time=time, values=np.concatenate([self.ties[: self.matched], events.values]))

    def _repeats(self, events: Events, place: int) -> bool:
        if events.time[place] != self.time:
            return False
        # What is absent may be written as NaN or as 0.
        values, tie = np.nan_to_num([events.values[place], self.ties[self.matched]])
        return self.replaying or bool((values == tie).all())
