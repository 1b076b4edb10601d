"""Bars that leap far ahead of their series, and how a stream comes back from one with a wrong stamp.

Such a bar may end an outage, so it is served. If its stamp was wrong, every later bar would be late. So the
state before it is kept for a while, and is taken up again if two bars in a row go on from there.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tickcast.data.options import is_step
from tickcast.data.schedule import CLOSURE, LAST_TIME
from tickcast.features.clock import count_missed
from tickcast.files import Tensors, checked, prefixed, under
from tickcast.serving import snapshot
from tickcast.serving.lane import Lane
from tickcast.serving.pipeline import Pipeline

_LEAP_BARS = 5
DOUBTED_BARS = 10  # once more than so many have followed from a leap, it stands


def least_leap(interval: int) -> int:
    """A leap skips more than this: several bars, and for dated ones more than a closure does."""
    return max(_LEAP_BARS * interval, 0 if is_step(interval) else CLOSURE)


@dataclass
class Leap:
    """A series as it was before a bar stamped `time`."""

    before: Lane
    time: int
    late: tuple[int, dict[str, Any]] | None = None  # a bar inside the gap, after so many admitted ones


class Leaps:
    """The latest leap of each series of a stream."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._least = least_leap(pipeline.interval)
        self._leaps: dict[str, Leap] = {}

    def watch(self, lane: Lane, time: int) -> None:
        """Keep the lane's state if a bar at `time` is a leap."""
        clock = lane.track.clock
        if not clock.state.count or not int(lane.times[0]) + self._least < time <= LAST_TIME:
            return
        if self._doubted(lane):
            return
        if count_missed(clock.address, clock.state.time, int(time)) * self._pipeline.interval > self._least:
            (copy,) = snapshot.unpack(self._pipeline, snapshot.pack([lane]))
            self._leaps[lane.track.name] = Leap(copy, time)

    def over(self, lane: Lane, time: int) -> Leap | None:
        """The leap that is still in doubt and passed over `time`, if there is one."""
        leap = self._doubted(lane)
        return leap if leap and leap.before.track.clock.state.time < time < leap.time else None

    def disprove(self, lane: Lane, bar: dict[str, Any]) -> tuple[Leap, dict[str, Any]] | None:
        """Take a late bar's arguments. If it is the second to disprove a leap, give that and the first."""
        if leap := self.over(lane, bar["time_ns"]):
            count, late = lane.track.clock.state.count, leap.late
            if late and late[0] == count and late[1]["time_ns"] < bar["time_ns"]:
                return leap, late[1]
            leap.late = count, bar
        return None

    def forget(self, leap: Leap) -> None:
        """Drop a leap that has been undone."""
        del self._leaps[leap.before.track.name]

    def state(self, lanes: list[Lane]) -> Tensors:
        """The leaps of these lanes that are in doubt."""
        if not (leaps := list(filter(None, map(self._doubted, lanes)))):
            return {}
        before = snapshot.pack([leap.before for leap in leaps])
        return prefixed("before", before) | {"time": np.array([leap.time for leap in leaps], np.int64)}

    def restore(self, state: Tensors) -> None:
        """The inverse of `state`, for untrusted input."""
        lanes = snapshot.unpack(self._pipeline, under("before", state)) if state else []
        times = checked(state, "time", np.int64, (len(lanes),)).tolist() if state else []
        self._leaps = {lane.track.name: Leap(lane, time) for lane, time in zip(lanes, times, strict=True)}

    def _doubted(self, lane: Lane) -> Leap | None:
        leap = self._leaps.get(lane.track.name)
        since = leap and lane.track.clock.state.count - leap.before.track.clock.state.count
        return leap if since and 0 < since <= DOUBTED_BARS else None
