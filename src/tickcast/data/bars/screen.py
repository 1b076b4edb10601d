"""Keeps a record with a wrong stamp from moving the clock, after which every later record would be late.

A row that leaps ahead is held until the feed confirms it: by a later stamp, or by its own clock. A row
stamped inside the gap refutes it. Rows are judged in the order that they came in, for files and feeds alike.
"""

import numpy as np

from tickcast.data.bars.layout import LONG_AGO, Records, blank_rows, join_rows
from tickcast.data.options import MINUTE

MAX_HELD = 256  # more rows than this with one stamp confirm each other
REFUTED = "stamped ahead of the records that follow"
_NO_ROWS = blank_rows(0)


class StampScreen:
    """Screens one source's rows for a builder of `interval` ns. `clock` is the latest trusted stamp."""

    def __init__(self, interval: int) -> None:
        self.clock, self.held = LONG_AGO, _NO_ROWS
        self._least = min(interval, MINUTE)

    @property
    def reach(self) -> int:
        """The latest stamp, trusted or not."""
        return int(self.held["time"][0]) if len(self.held) else self.clock

    def sift(self, rows: Records) -> tuple[Records, Records]:
        """The rows that may go on, held ones among them, and those that `rows` refute."""
        rows = join_rows([self.held, rows]) if len(self.held) else rows
        times, leap = rows["time"], max(self._least, int(rows["span"][0]))
        start, last = 0, int(times[-1])
        if len(rows) == 1 or (times[:-1] <= times[1:]).all():
            # Rows in order confirm each other, so only those of the last stamp can be in doubt.
            if len(rows) > 1 and (start := int(np.searchsorted(times, last))):
                self.clock = max(self.clock, int(times[start - 1]))
            if last - leap <= self.clock:
                self.clock, self.held = max(self.clock, last), _NO_ROWS
                return rows, _NO_ROWS
        passed, held, refuted = self._judge(times[start:].tolist(), leap)
        head, tail = rows[:start], rows[start:]
        self.held = tail.take(held)
        return join_rows([head, tail.take(passed)]) if passed else head, tail.take(refuted)

    def confirm(self, time: int) -> Records:
        """Release the held rows if the feed's clock, at `time`, has passed them."""
        if not len(self.held) or time < self.reach:
            return _NO_ROWS
        self.clock, released, self.held = self.reach, self.held, _NO_ROWS
        return released

    def _judge(self, times: list[int], leap: int) -> tuple[list[int], list[int], list[int]]:
        passed, held, refuted, clock = list[int](), list[int](), list[int](), self.clock
        for i, time in enumerate(times):
            if held and time > clock:  # an older row, as in a replay, says nothing of the gap
                doubted = times[held[0]]
                if time < doubted - leap // 2:  # less than that is the jitter between a venue's channels
                    refuted += held
                    held = []
                elif time != doubted or len(held) == MAX_HELD:
                    passed += held
                    clock, held = doubted, []
            if time - leap > clock:
                held.append(i)
            else:
                passed.append(i)
                clock = max(clock, time)
        self.clock = clock
        return passed, held, refuted
