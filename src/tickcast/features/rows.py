"""One row of a series on its way through the stages, and what can become of it."""

from dataclasses import dataclass

from tickcast.compiled.jit import inline
from tickcast.compiled.struct import F32, F64, I64, Struct

INPUT_LIMIT = 8.0  # no input goes past this, so that one outlier cannot use up a row's INT8 range
LARGEST = 1e100  # of any value: beyond it, a square overflows

# A row's status. It was taken in if this is not negative.
OK, NOT_READY, SUSPECT = range(3)
NOT_FINITE, NOT_POSITIVE, INVERTED, BAD_SIZE, BAD_TIME = range(-1, -6, -1)
DUPLICATE, LATE, OFF_GRID, FINER, COARSER, UNCOVERED = range(-6, -12, -1)

# What a row is to the network, as bits: it has a value to forecast from, the encoder takes it, and online
# calibration follows its forecast. Every bar is all three; most ticks are only the first.
ORIGIN, ENCODED, TRACKED = 1, 2, 4
TIGHT = 8  # a book that is one tick wide, where calibration neither learns a width nor applies one

# The measures of a row that outcomes are made of.
LAST, LOW, HIGH, SQUARED_RETURN, VOLUME = range(5)
MEASURES = 5
# The scales that a kind of data gives each step: of the move, of the step's volume, and of all up to it.
MOVE_SCALE, VOLUME_SCALE, TOTAL_VOLUME_SCALE = range(3)
SCALES = 3


class Row(Struct):
    """The row in hand. Each stage fills in its part. Local times count from a Monday 00:00."""

    horizon: int
    # As given.
    time: int
    contract: int  # any number that changes with the contract
    values: F64  # the kind's fields, then the user's observed and known inputs
    # From the kind's `screen`.
    last: float  # the close, the mid or the panel's value; NaN if there is none
    # From the clock.
    rolled: int  # 1 on a new contract's first row
    elapsed: int  # since the row before; 0 on the first
    skipped: int  # of that, the time in which rows were due
    due: int  # when the next row is
    local: int
    times: I64  # [step]
    local_times: I64  # [step]
    # Every input that there is. A model takes those that it was fitted with.
    past: F32  # the kind's, then `observed`
    observed: F32  # the user's, then `known`
    known: F32  # the user's, at the row's own time
    ahead: F32  # [step, ahead_width]: the kind's, then the user's known ones
    ahead_width: int
    coverage: I64  # [step]: how the table of known inputs covers the step
    # From the kind's `update` and `look_ahead`.
    measures: F64  # [measure]
    center: F64  # [step]
    scales: F64  # [scale, step], positive
    released: F64  # [step], for ticks: the share of the move's variance that releases add
    least: float  # no forecast goes below it
    tick: float  # the grid that `last` lies on, or 0
    nearest: float  # for ticks: how far the next price on that grid is
    origin: int  # the row's place among the origins of its run


@inline
def bounded(value: float) -> float:
    """`value`, held within the limit of an input."""
    return min(max(value, -INPUT_LIMIT), INPUT_LIMIT)


@dataclass(frozen=True)
class InputNames:
    """The name of each column of the network's three inputs."""

    static: tuple[str, ...]
    historical: tuple[str, ...]
    known: tuple[str, ...]
