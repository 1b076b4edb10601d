"""Users' own inputs in compiled code: standardising them, and writing them beside the built-in ones.

A time with no known inputs of its own takes those of the row before. A flag instead would give away, ahead
of time, that no bar is going to come.
"""

import math
from collections.abc import Sequence

import numpy as np

from tickcast.compiled.jit import entry, inline, kernel
from tickcast.compiled.struct import F32, F64, I64, Struct, given, shifted
from tickcast.data.schedule import Timetable, count_until, period
from tickcast.features.rows import Rows, bounded

# How a time stands to the table of known inputs: it has a row, lies between two, or lies beyond them all.
LISTED, BETWEEN, OUTSIDE = range(3)

# A missing real input. The network takes it for the column's mean, and no number is standardised to it.
MISSING = -0.0

Known = tuple[I64, F32]  # stamps, and the encoded inputs at each


class Scales(Struct):
    """How to encode a group of columns: real ones, and then categorical ones that are codes already."""

    reals: int
    columns: int
    mean: F64  # [real], as the rest
    scale: F64
    flagged: I64
    logged: I64
    expected: I64  # whether a missing value is


@inline
def is_missing(encoded: float) -> bool:
    """Whether an encoded real input is `MISSING`."""
    return encoded == 0 and math.copysign(1.0, encoded) < 0


@entry
def standardize(scales: Scales, raw: F64, count: int, out: F32) -> int:
    """`raw[column, row]` to `out[row, input]`. Returns a column with an unexpected gap, or -1."""
    gap, at = -1, 0
    for row in range(count):
        for k in range(scales.columns):
            value = raw[k * count + row]
            if k >= scales.reals:
                out[at] = value
            elif math.isfinite(value) and (value > 0 or not scales.logged[k]):
                value = math.log(value) if scales.logged[k] else value
                out[at] = bounded((value - scales.mean[k]) / scales.scale[k]) + 0.0  # never -0.0
            else:
                out[at], gap = MISSING, gap if scales.expected[k] else k
            at += 1
            if k < scales.reals and scales.flagged[k]:
                out[at] = is_missing(out[at - 1])
                at += 1
    return gap


class Inputs(Struct):
    """One series' table of known inputs, and where all the user's inputs go in a past row."""

    table: Timetable
    observed: int  # how many inputs there are of each kind
    known: int
    order: I64  # see `Columns.order`
    count: int
    periods: I64  # [count], rising
    values: F32  # [count, known]
    nearest: int  # the best standing among the steps that were last written

    @classmethod
    def of(cls, table: Timetable, observed: int, order: I64) -> Inputs:
        """With an empty table."""
        known = len(order) - observed
        empty = {"count": 0, "periods": np.zeros(0, np.int64), "values": np.zeros((0, known), np.float32)}
        return cls(table=table, observed=observed, known=known, order=order, nearest=LISTED, **empty)

    def expect(self, parts: Sequence[Known], now: int) -> None:
        """Take these rows, of which the first for a bar wins. Those before them stay, back to `now`."""
        periods = np.concatenate([*(stamps for stamps, _ in parts), [now]])
        _to_periods(self.table.address, periods, len(periods))
        earliest = max(int(np.searchsorted(self.periods, periods[-1], "right")) - 1, 0)
        periods, first = np.unique(periods[:-1], return_index=True)
        kept = slice(earliest, np.searchsorted(self.periods, periods[0]))
        self.values = np.concatenate([self.values[kept], np.concatenate([own for _, own in parts])[first]])
        self.periods = np.concatenate([self.periods[kept], periods])
        self.count = len(self.periods)


@entry
def _to_periods(table: Timetable, times: I64, count: int) -> None:
    for i in range(count):
        times[i] = period(table, times[i])


@kernel
def _look_up(inputs: Inputs, time: int, out: F32) -> int:
    """Copy the known inputs at `time`, and tell how it stands to the table."""
    if not inputs.count:
        return OUTSIDE
    wanted = period(inputs.table, time)
    place = max(count_until(inputs.periods, inputs.count, wanted) - 1, 0)
    for k in range(inputs.known):
        out[k] = inputs.values[place * inputs.known + k]
    if inputs.periods[place] == wanted:
        return LISTED
    return BETWEEN if inputs.periods[0] < wanted < inputs.periods[inputs.count - 1] else OUTSIDE


@entry
def write_inputs(inputs: Inputs, rows: Rows, count: int, observed: F32, own: F32) -> int:
    """Write the inputs of `count` admitted rows, and return the worst standing of a time that was looked up.

    `observed` and `own` are [row, input]. `own` holds the known inputs at the rows' own times, or is None.
    """
    worst, inputs.nearest = LISTED, OUTSIDE
    for i in range(count):
        known = shifted(rows.known, i * inputs.known)
        if given(own):
            for k in range(inputs.known):
                known[k] = own[i * inputs.known + k]
        else:
            worst = max(worst, _look_up(inputs, rows.time[i], known))
        past = shifted(rows.historical, (i + 1) * rows.width - inputs.observed - inputs.known)
        for k in range(inputs.observed + inputs.known):
            source = inputs.order[k]
            is_known = source >= inputs.observed
            past[k] = known[source - inputs.observed] if is_known else observed[i * inputs.observed + source]
        for at in range(i * rows.horizon, (i + 1) * rows.horizon if inputs.known else 0):
            ahead = shifted(rows.future, (at + 1) * rows.known_width - inputs.known)
            rows.standing[at] = standing = _look_up(inputs, rows.times[at], ahead)
            worst, inputs.nearest = max(worst, standing), min(inputs.nearest, standing)
    return worst
