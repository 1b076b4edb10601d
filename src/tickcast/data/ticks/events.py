"""What a tick model reads: top-of-book events."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import polars as pl

FIELDS = ("bid", "ask", "bid_size", "ask_size", "price", "size", "side")
BID, ASK, BID_SIZE, ASK_SIZE, PRICE, SIZE, SIDE = range(len(FIELDS))
CHUNK_EVENTS = 1 << 16


@dataclass(frozen=True, slots=True)
class Events:
    """Consecutive events of one contract of one series. Both arrays are C-contiguous.

    `time` is in nanoseconds and never decreases. `values` has a column for each of `FIELDS`. Every event
    has the quote in force; a missing side is NaN with size 0, and so is the `price` of an event that is
    no trade. `side` is 1 for a buy aggressor, -1 for a sell and 0 where unknown. The book may be locked,
    crossed or one-sided.
    """

    series: str
    contract: str | None
    time: NDArray[np.int64]
    values: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice) -> Events:
        """A run of these events, not copied."""
        return Events(self.series, self.contract, self.time[rows], self.values[rows])

    def to_frame(self) -> pl.DataFrame:
        """`series`, `time`, `FIELDS` and `contract`: a table that reads back as these events."""
        import polars as pl

        return pl.DataFrame(self.values, FIELDS, orient="row").select(
            pl.lit(self.series).alias("series"),
            pl.Series("time", self.time).cast(pl.Datetime("ns", "UTC")),
            pl.all(),
            pl.lit(self.contract, pl.String).alias("contract"),
        )
