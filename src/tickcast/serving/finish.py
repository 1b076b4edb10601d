"""The last stage: learn from new outcomes, then calibrate the network's output and express it."""

import numpy as np

from tickcast.calibration.online import Tracker, calibrate, learn
from tickcast.compiled.jit import entry
from tickcast.compiled.struct import F32, F64, Struct, shifted
from tickcast.features.outcomes import Outcomes, Pending
from tickcast.features.rows import Rows
from tickcast.features.units import Units, express


class Buffers(Struct):
    """Room for a run of rows in every stage."""

    rows: Rows
    outcomes: Outcomes
    raw: F32  # [row, step, level], from the network
    quantiles: F64  # [row, step, level], as served

    @classmethod
    def around(cls, rows: Rows, levels: int) -> Buffers:
        """The other buffers for `rows`."""
        shape = len(rows.time), rows.horizon, levels
        outcomes = Outcomes.allocate(*shape[:2])
        return cls(rows=rows, outcomes=outcomes, raw=np.zeros(shape, np.float32), quantiles=np.zeros(shape))


class Finisher(Struct):
    """One series' last stage."""

    until: int  # origins before it were fitted on, so their outcomes teach nothing
    pending: Pending
    tracker: Tracker
    units: Units


@entry
def finish(finisher: Finisher, buffers: Buffers, count: int, first: int) -> None:
    """Finish `count` settled rows, of which those from `first` on have a forecast."""
    tracker, rows, outcomes = finisher.tracker, buffers.rows, buffers.outcomes
    size = rows.horizon * finisher.units.levels
    seen = finisher.pending.state.count - count
    k = 0
    for i in range(count):
        while k < outcomes.count and outcomes.row[k] == i:
            slot = outcomes.origin[k] % tracker.size
            learn(tracker, slot, outcomes.step[k], outcomes.standardized[k], outcomes.grain[k])
            k += 1
        slot = (seen + i) % tracker.size
        tracker.state.tracked[slot] = i >= first and rows.time[i] >= finisher.until
        if i >= first:
            out, at = shifted(buffers.quantiles, i * size), i * rows.horizon
            calibrate(tracker, slot, shifted(buffers.raw, i * size), out)
            express(finisher.units, out, shifted(rows.center, at), shifted(rows.scale, at), rows.least[i])
