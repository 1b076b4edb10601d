"""Times a sample of pushes from compiled code, where reading the clock costs least."""

import ctypes

import numpy as np

from tickcast.compiled.jit import call_back, inline
from tickcast.compiled.struct import I64, Struct, given

_KEPT = 1024
_SPACING = 13  # prime, so that it keeps step with no cycle of series or of a tick model's encoder


class Stopwatch(Struct):
    """The durations of some recent calls, in nanoseconds."""

    clock: int  # a C function that writes the time to the address `place`
    place: int
    now: I64  # [1], at `place`
    calls: int
    count: int
    durations: I64  # a ring

    @classmethod
    def start(cls) -> Stopwatch:
        """With nothing timed yet. The clock is `time.perf_counter`'s, which needs no GIL."""
        now, clock = (
            np.zeros(1, np.int64),
            ctypes.cast(ctypes.pythonapi.PyTime_PerfCounterRaw, ctypes.c_void_p),
        )
        return cls.blank(
            clock=clock.value, place=now.ctypes.data, now=now, durations=np.zeros(_KEPT, np.int64)
        )

    def add(self, nanoseconds: int) -> None:
        """Keep a duration that Python measured."""
        self.durations[self.count % _KEPT] = nanoseconds
        self.count += 1

    def seconds(self, share: float) -> float | None:
        """A quantile of the recent durations, if there are any."""
        return float(np.quantile(self.durations[: self.count], share)) / 1e9 if self.count else None


@inline
def start_timing(watch: Stopwatch) -> int:
    """The time, if this call is one to be timed, or else 0. `watch` may be None."""
    if not given(watch):
        return 0
    watch.calls += 1
    if watch.calls % _SPACING != 1:
        return 0
    call_back(watch.clock, watch.place, 0)
    return watch.now[0]


@inline
def stop_timing(watch: Stopwatch, began: int) -> None:
    """Keep the time since `start_timing` gave `began`."""
    if began:
        call_back(watch.clock, watch.place, 0)
        watch.durations[watch.count % _KEPT] = watch.now[0] - began
        watch.count += 1
