"""The steps ahead of an origin, as a list of offsets, and the stamps that they fall on."""

from collections.abc import Sequence

import numpy as np

from tickcast.compiled.jit import kernel
from tickcast.compiled.struct import I64, Struct, given
from tickcast.data.schedule import Timetable, local_shift, next_stamp
from tickcast.features.rows import Row


class Steps(Struct):
    """Offsets rise. They count scheduled rows, or with no timetable, nanoseconds."""

    table: Timetable
    offsets: I64

    @classmethod
    def of(cls, table: Timetable | None, offsets: Sequence[int]) -> Steps:
        """These steps on a series' timetable."""
        return cls(table=table, offsets=np.array(offsets, np.int64))


def reach(offsets: Sequence[int]) -> int:
    """The most scheduled rows that can lie between an origin and one of its steps."""
    return max(offsets)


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
