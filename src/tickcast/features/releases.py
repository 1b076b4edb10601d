"""What the releases ahead of one series add to its variance and its volume, as compiled code reads it.

Both are counted in minutes of the series' average trading, so that one table suits any bar size, and ticks.
"""

import numpy as np

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F64, I64, Struct, shifted
from tickcast.data.options import DAY, HOUR, MINUTE, SECOND
from tickcast.data.schedule import count_until

# The phases of a release's effect, by the time since it. Within each, the effect is spread evenly.
EDGES = np.array([0, 5 * SECOND, MINUTE, 4 * MINUTE, 15 * MINUTE, 30 * MINUTE, HOUR, 2 * HOUR])
PHASES = len(EDGES) - 1
JUMP_PHASES = 2  # the first minute. The rest is the decay.
IMPACT, DECAY = int(EDGES[1]), int(EDGES[-1])
VARIANCE, VOLUME = range(2)


def covers(interval: int) -> int:
    """How long after its stamp a bar ends, for events. A day ends at 20:00 UTC: US earnings come later."""
    return interval if interval < DAY else interval - 4 * HOUR


class Releases(Struct):
    """One series' releases. The first and the last time are sentinels, earlier and later than any other."""

    count: int
    time: I64  # [release], rising
    kind: I64  # [release]
    weight: F64  # [release]: the share of its kind's effect that it gets
    listed: int  # the kinds from this one on stand for releases that are only possible
    effects: F64  # [kind, phase, VARIANCE or VOLUME]
    first: int  # the place that `seek` last found. It only spares a search.


@inline
def seek(releases: Releases, start: int, end: int) -> bool:
    """Whether a release lies between two times. `added` then counts those after `start` only."""
    time, first = releases.time, releases.first
    if not time[first - 1] <= start < time[first]:
        first = releases.first = count_until(time, releases.count, start)
    return time[first] < end


@kernel
def added(releases: Releases, start: int, end: int, possible: bool) -> tuple[float, float]:
    """The variance and volume that releases add between two times, with or without the `possible` ones."""
    variance = volume = 0.0
    at = releases.first
    while releases.time[at] < end:
        kind, since, until = releases.kind[at], start - releases.time[at], end - releases.time[at]
        effects = shifted(releases.effects, kind * PHASES * 2)
        for phase in range(PHASES if since < DECAY and (possible or kind < releases.listed) else 0):
            inside = min(until, EDGES[phase + 1]) - max(since, EDGES[phase])
            if inside > 0:
                share = releases.weight[at] * inside / (EDGES[phase + 1] - EDGES[phase])
                variance += share * effects[2 * phase + VARIANCE]
                volume += share * effects[2 * phase + VOLUME]
        at += 1
    return variance, volume
