"""Takes the bar builder back when a record's stamp proves to have leapt ahead by mistake.

Left alone, the builder would drop every later record as late. `serving.leaps` does the same for the model.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tickcast.data.bars.builder import BarBuilder
from tickcast.data.bars.layout import LONG_AGO, Fate, Records
from tickcast.files import Tensors, checked, prefixed, under
from tickcast.serving.leaps import DOUBTED_BARS, least_leap


class _Leap(NamedTuple):
    before: Tensors  # the builder's state
    start: int  # the last stamp before it
    end: int  # its own


class Rewinder:
    """Watches the rows on their way to `builder`."""

    def __init__(self, builder: BarBuilder) -> None:
        self._builder, self._least = builder, least_leap(builder.interval)
        self._leap: _Leap | None = None
        self._reach: int | None = None

    def first_new(self, rows: Records) -> int | None:
        """The time of the first row that is no replay. The builder may move on before `rows` are fed."""
        held = self._leap.start if self._leap else self._builder.latest
        if not len(new := rows["time"][(rows["contract"] >= 0) & (rows["time"] > held)]):
            return None
        self._undo(int(new[0]))
        self._reach = None
        return int(new[0])

    def parts(self, rows: Records) -> Iterator[Records]:
        """`rows`, cut where their stamps jump. The builder must be fed each part before the next is taken."""
        times = rows["time"]
        reach = self._builder.latest if self._reach is None else self._reach
        if len(rows) == 1 and not self._leap and times[0] - self._least <= reach:  # the usual live record
            self._reach = max(reach, int(times[0]))
            yield rows
            return
        for part in np.split(rows, np.flatnonzero(np.abs(np.diff(times)) > self._least) + 1):
            first = int(part["time"][0])
            if part["contract"][0] != -Fate.UNDEFINED:
                if leap := self._undo(first):
                    reach = leap.start
                if not self._leap and reach != LONG_AGO and first - reach > self._least:
                    self._leap = _Leap(self._builder.state(), reach, first)
            self._reach = reach = max(reach, int(part["time"].max()))
            if self._leap and reach - self._leap.end > DOUBTED_BARS * self._builder.interval:
                self._leap = None
            yield part

    def _undo(self, time: int) -> _Leap | None:
        """Take back the leap, and return it, if it passed over `time`."""
        leap = self._leap
        if not (leap and leap.start <= time < leap.end - self._least // 2):
            return None
        self._builder.restore(leap.before)
        self._leap = None
        return leap

    def state(self) -> Tensors:
        """The leap that is in doubt, if any."""
        leap = self._leap
        return (
            prefixed("before", leap.before) | {"gap": np.array([leap.start, leap.end], np.int64)}
            if leap
            else {}
        )

    def restore(self, state: Tensors) -> None:
        """The inverse of `state`, for untrusted input."""
        if state:
            BarBuilder(self._builder.interval).restore(before := under("before", state))  # refuses damage now
            self._leap = _Leap(before, *checked(state, "gap", np.int64, (2,)).tolist())
