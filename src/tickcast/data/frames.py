"""What `read` gives: frames of bars or of a panel, sorted by series and time."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

PRICES = ("open", "high", "low", "close")
BOOK = ("spread", "imbalance", "signed_volume")  # what bars that are built from ticks may bring
BAR_COLUMNS = ("series", "time", *PRICES, "volume", "contract")
PANEL_COLUMNS = ("series", "time", "value")

UTC = pl.Datetime("ns", "UTC")
STAMP = pl.col("time").cast(pl.Int64)  # in nanoseconds


def starts_with(columns: Sequence[str], layout: Sequence[str]) -> bool:
    """Whether these are the columns of `layout`, perhaps followed by inputs."""
    return tuple(columns[: len(layout)]) == tuple(layout)


def is_market(frame: pl.DataFrame) -> bool:
    """Whether a frame holds bars rather than a panel."""
    return not starts_with(frame.columns, PANEL_COLUMNS)


def stamps_of(frame: pl.DataFrame) -> NDArray[np.int64]:
    """A frame's times in nanoseconds."""
    return frame["time"].to_physical().to_numpy()


def split_series(frame: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """A frame's rows by series, without copying."""
    lengths, names = frame["series"].rle().struct.unnest().iter_columns()
    starts = lengths.cum_sum() - lengths
    return {name: frame.slice(start, n) for name, start, n in zip(names, starts, lengths, strict=True)}


def future_of(future: pl.DataFrame | None) -> Callable[[str], pl.DataFrame | None]:
    """Looks up a series' rows in a table of known inputs. With no `series` column, they hold for all."""
    if future is None or "series" not in future:
        return lambda _: future
    groups = split_series(future.sort("series", "time"))
    # A panel with several targets has a series `group/target` for each.
    return lambda name: groups.get(name, groups.get(name.rpartition("/")[0]))
