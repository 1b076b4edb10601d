"""The records that the bar builder reads, keeps and writes."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tickcast.data.frames import BOOK, PRICES

VALUES = (*PRICES, "volume", *BOOK)
NEVER = np.iinfo(np.int64).max
LONG_AGO = np.iinfo(np.int64).min

Records = NDArray[np.void]


class Fate(IntEnum):
    """What became of a row. A row that arrives with a negative `contract` has the fate `-contract`."""

    TAKEN = 0
    QUOTE = 1  # it added to a bar's spread and imbalance, but has no price of its own
    SPREAD = 2
    UNMAPPED = 3
    UNDEFINED = 4
    REPLAYED = 5
    DUPLICATE = 6
    CONFLICT = 7
    LATE = 8
    OFF_GRID = 9
    OFF_MARKET = 10
    MERGED = 11  # it is part of the bar of another venue


def record_type(integers: str, floats: str = "") -> np.dtype[Any]:
    """A record of 64-bit fields with these names."""
    return np.dtype([(name, "<i8") for name in integers.split()] + [(name, "<f8") for name in floats.split()])


# A tick or a bar. It covers `span` ns from `time`: 0 for a trade, 1 for a quote sampled at the end
# of a period. `origin` tells downloads and replays apart, and `weight` is its vote for the front month.
# `venue` is 0 unless other venues may send a row for the same bar.
ROW = record_type("time span contract origin venue", " ".join(("weight", *VALUES)))

# `sibling` chains the contracts of a series. `last` is the time of the latest row, `ties` the rows
# taken at that time, `mark` a digest of the first of them, and `skip` how many a replay has yet to
# repeat. `traded` is the weight on `day`, and `largest` that of its heaviest row. The rest is the bar
# being built for `stamp`.
CONTRACT = record_type(
    "series sibling rank follow last origin ties skip day stamp rows quotes",
    " ".join(("mark", "traded", "weight", *VALUES, "largest")),
)

# `start` to `end` is the part of the bar `stamp` seen so far. `chosen` is the day's contract, and
# `front` the same unless a stand-in took over. `reference` is the chosen contract's weight on the
# day before, or -1, and `missed` what the others traded since `heard`, the front's latest trade.
# `latest` is the contract that traded last in this bar; `overlapped`, whether two ever shared a bar.
# `peak` is the weight of the heaviest row on the day before.
SERIES = record_type(
    "first size session parent origin stamp start end day waiting emitted chosen front heard "
    "latest overlapped",
    "reference missed peak",
)

# `due` is the earliest end among the `waiting` series. `first_day` is where the table of days starts,
# and `reach` how far the rows have come.
CLOCK = record_type("interval due waiting first_day reach emitted used")

_BLANK_ROW = np.array([(0, 0, 0, 0, 0, 0.0, *[np.nan] * len(VALUES))], ROW)


def blank_rows(count: int) -> Records:
    """Rows whose values are all NaN."""
    return _BLANK_ROW.repeat(count)


def join_rows(parts: list[Records]) -> Records:
    """`parts` end to end. NumPy's own concatenation copies records a field at a time."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([np.zeros(0, np.uint8), *(part.view(np.uint8) for part in parts)]).view(ROW)
