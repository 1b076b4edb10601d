"""The records that the sequencer reads and keeps."""

from enum import IntEnum
from typing import Any

import numpy as np
from numba import from_dtype, types

from tickcast.data.bars.layout import LONG_AGO, Records, record_type
from tickcast.data.ticks.events import FIELDS

NO_TIME = LONG_AGO
ALL_VENUES = 0  # the venue of a consolidated quote, and of a table's

# A row's flags. The first five have the values of DBN's own.
LAST, TOP_OF_BOOK, SNAPSHOT, BAD_TIME, BAD_BOOK = 128, 64, 32, 8, 4
BY_ORDER = 1 << 8  # one of a feed of orders, none of which may be lost
IF_CHANGED = 1 << 9  # it may concern a deeper level, so it is an event only if the top changed


class Kind(IntEnum):
    """What a row does to its book. A row of any kind is also a trade if it has a `price`."""

    QUOTE = 0  # sets each side whose size is not NaN
    ORDER = 1  # adds an order, or replaces it
    CANCEL = 2
    CLEAR = 3
    HALT = 4
    RESUME = 5


class Status(IntEnum):
    """What became of a row. A row that arrives with a negative `contract` has the status `-contract`."""

    TAKEN = 0
    UNCHANGED = 1
    SPREAD = 2
    UNMAPPED = 3
    UNDEFINED = 4
    REPLAYED = 5
    LATE = 6
    BACK_MONTH = 7
    UNWANTED = 8
    PARTIAL_BOOK = 9
    OFF_MARKET = 10


# A record of any source. `origin` tells downloads and replays apart, and `weight` is its vote for the
# front month, or NaN. An order has an id, a fixed-point `limit`, and its `size` and `side`.
ROW = np.dtype(
    [
        *((name, "<i8") for name in ("time", "order", "limit", "origin")),
        ("contract", "<i4"),
        *((name, "<u2") for name in ("venue", "flags")),
        *((name, "<f8") for name in FIELDS),
        ("weight", "<f4"),
        ("kind", "<i4"),
    ]
)

# One contract's quote on one venue. `sibling` chains the venues. `seen` is the latest stamp, `ties` the
# rows taken since, `mark` a digest of the first of them, and `skip` how many a replay has yet to repeat.
# `complete` says that its orders began with a clear, and `partial` that some are known to be missing.
BOOK = record_type(
    "contract venue sibling seen origin ties skip quoted halted doubtful complete partial in_snapshot",
    "mark bid ask bid_size ask_size",
)

# A series' time and its latest event. `leapt` says that `last` came long after `before`, and that no later
# stamp has borne it out yet; `leaper` is the contract that brought it.
CLOCK = record_type("wanted last before leapt leaper shown_at shown", "bid ask bid_size ask_size")


def array_of(dtype: Any, dimensions: int = 1, *, strided: bool = False) -> Any:
    """An annotation that `entry` reads as an array: contiguous, or `strided` and read-only."""
    kind = types.Array(from_dtype(np.dtype(dtype)), dimensions, "A" if strided else "C", readonly=strided)
    return type("Array", (), {"numba_type": kind})


def join_rows(parts: list[Records]) -> Records:
    """`parts` end to end. NumPy's own concatenation copies records a field at a time."""
    return parts[0] if len(parts) == 1 else np.concatenate([part.view(np.uint8) for part in parts]).view(ROW)
