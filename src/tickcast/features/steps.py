"""The steps ahead of an origin, as a list of offsets, and the stamps that they fall on.

Offsets rise. They count scheduled rows, or for ticks, nanoseconds. The last may be negative: it is then
the last bar of the trading day, which lies at most that many rows ahead, and may come before the others.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F64, I64, Struct, given
from tickcast.config import MAX_WAITING, SIZE_LIMITS, check_size
from tickcast.data.options import DAY, HOUR, MINUTE, SECOND, WEEK, format_interval, parse_interval
from tickcast.data.schedule import Timetable, local_shift, next_stamp
from tickcast.errors import ConfigError
from tickcast.features.rows import Row

CLOSE = "close"
_TICK_HORIZONS = SECOND // 1000, 30 * MINUTE
_MAX_REACH = 1 << 17  # rows: over a day of one-second bars
_LONGEST_DAY = 25 * HOUR  # when clocks go back
_UTC_MIDNIGHT = -1  # as the end of the trading day, for a market that never closes


def parse_steps(horizon: int | Sequence[str | int], interval: int) -> tuple[int, ...]:
    """The offsets of a `--horizon`, for rows `interval` nanoseconds apart, or 0 for ticks.

    One number N is the next N rows. A list names single steps: numbers of rows, durations, and `close`.
    """
    words = [str(word).strip() for word in (horizon if isinstance(horizon, list | tuple) else [horizon])]
    check_size("the number of steps in horizon", len(words), *SIZE_LIMITS["prediction_horizon"])
    if interval and len(words) == 1 and words[0].isdecimal():
        return tuple(range(1, check_size("horizon", int(words[0]), *SIZE_LIMITS["prediction_horizon"]) + 1))
    offsets = tuple(_rows(word, interval) if interval else _nanoseconds(word) for word in words)
    if not in_order(offsets):
        order = "from the nearest to the furthest, each once" + f", with {CLOSE} last" * bool(interval)
        raise ConfigError(f"horizon must list its steps {order}, not {' '.join(words)}")
    if interval and reach(offsets) > (most := min(_MAX_REACH, MAX_WAITING // (32 * len(offsets)))):
        raise ConfigError(
            f"horizon reaches {reach(offsets):,} rows ahead, and the limit is {most:,}: "
            "use nearer steps or a coarser --interval"
        )
    return offsets


def _duration(word: str) -> int:
    """Nanoseconds, or 0 if `word` is no duration."""
    try:
        return parse_interval(word)
    except ConfigError:
        return 0


def _nanoseconds(word: str) -> int:
    if not _TICK_HORIZONS[0] <= (duration := _duration(word)) <= _TICK_HORIZONS[1]:
        raise ConfigError(f"a tick model's horizon takes durations from 1ms to 30m, such as 1s, not {word!r}")
    return duration


def _rows(word: str, interval: int) -> int:
    if word.lower() == CLOSE:
        if interval >= DAY:
            raise ConfigError(f"horizon {CLOSE} needs bars shorter than a day; for these, it is step 1")
        return -_LONGEST_DAY // interval
    if word.isdecimal() and int(word):
        return int(word)
    if not (duration := _duration(word)):
        raise ConfigError(f"horizon takes numbers of rows, durations such as 30m, or {CLOSE}, not {word!r}")
    if duration % interval:
        raise ConfigError(f"horizon {word} is not a whole number of {format_interval(interval)} rows")
    return duration // interval


def in_order(offsets: Sequence[int]) -> bool:
    """Whether these are valid offsets."""
    fixed = offsets[:-1] if offsets[-1] < 0 else offsets
    return all(a < b for a, b in pairwise((0, *fixed)))


def reach(offsets: Sequence[int]) -> int:
    """The most scheduled rows that can lie between an origin and one of its steps."""
    return max(map(abs, offsets))


def typical_offsets(offsets: Sequence[int]) -> F64:
    """How far ahead each step lies on average."""
    return np.array([offset if offset > 0 else max(-offset / 2, 1) for offset in offsets], np.float64)


class Steps(Struct):
    """A series' steps. With no timetable, offsets are nanoseconds."""

    table: Timetable
    offsets: I64
    day_end: int  # local time of day

    @classmethod
    def of(cls, table: Timetable | None, offsets: Sequence[int]) -> Steps:
        """These steps on a series' timetable."""
        day_end = _day_end(table) if table and offsets[-1] < 0 else 0
        return cls(table=table, offsets=np.array(offsets, np.int64), day_end=day_end)


def _day_end(table: Timetable) -> int:
    """When the longest break that every day has begins, or with none, the weekend."""
    is_open = np.zeros(WEEK // MINUTE, bool)
    for start, end in zip(table.window_open // MINUTE, table.window_close // MINUTE, strict=True):
        is_open[start:end] = True
    for cycle in (is_open.reshape(7, -1).any(0), is_open):
        if cycle.any() and not cycle.all():
            minutes = np.flatnonzero(cycle)
            last = minutes[np.diff(minutes, append=minutes[0] + len(cycle)).argmax()]
            return int(last + 1) * MINUTE % DAY
    return _UTC_MIDNIGHT


@inline
def stretch_end(table: Timetable, time: int, until: int) -> int:
    """The last of the stamps that follow `time` without a break before `until`, or else `time`."""
    return time + (until - 1 - time) // table.interval * table.interval if until > time else time


@kernel
def _last_of_day(steps: Steps, origin: int) -> tuple[int, int]:
    """The last stamp of the trading day of the row after `origin`, and its local shift."""
    table = steps.table
    time, shift, steady_until = next_stamp(table, origin, origin)
    zone, day_end = (0, 0) if steps.day_end == _UTC_MIDNIGHT else (1, steps.day_end)
    end = time + zone * shift + DAY - (time + zone * shift - day_end) % DAY  # on that clock
    while True:
        time = stretch_end(table, time, min(steady_until, end - zone * shift))
        following, later_shift, steady_until = next_stamp(table, origin, time)
        if following + zone * later_shift >= end or following <= time:
            return time, shift
        time, shift = following, later_shift


@kernel
def stamp_steps(steps: Steps, row: Row) -> None:
    """Write the row's local time, when the next row is due, and the time of each step."""
    table, origin = steps.table, row.time
    if not given(table):
        row.due = origin
        for step in range(row.horizon):
            row.times[step] = origin + steps.offsets[step]
        return
    row.local = origin + local_shift(table, origin)[0]
    time, shift, steady_until = next_stamp(table, origin, origin)
    row.due, done, interval = time, 1, table.interval
    for step in range(row.horizon):
        while done < steps.offsets[step]:
            if time + interval < steady_until:
                left = steps.offsets[step] - done
                ahead = min(left, (steady_until - 1 - time) // interval) if left > 1 else 1
                time, done = time + ahead * interval, done + ahead
            else:
                time, shift, steady_until = next_stamp(table, origin, time)
                done += 1
        row.times[step], row.local_times[step] = time, time + shift
    if steps.offsets[row.horizon - 1] < 0:
        time, shift = _last_of_day(steps, origin)
        row.times[row.horizon - 1], row.local_times[row.horizon - 1] = time, time + shift
