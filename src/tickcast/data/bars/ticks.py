"""Trades and quotes as the builder's rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tickcast.data.bars.layout import Fate, Records
from tickcast.data.frames import PRICES

Column = NDArray[Any]


def set_prices(rows: Records, price: Column, volume: Column | float) -> None:
    """Make each row a tick at `price`. Where that is NaN, the row carries no price."""
    for name in PRICES:
        rows[name] = price
    rows["volume"] = rows["weight"] = volume


def set_book(rows: Records, bid: Column, ask: Column, bid_size: Column, ask_size: Column) -> Column:
    """Fill in spread and imbalance, and return the mid price: all NaN if the book is one-sided or crossed."""
    spread = np.where(ask >= bid, ask - bid, np.nan)
    depth = np.add(bid_size, ask_size, dtype=np.float64)
    rows["spread"] = spread
    rows["imbalance"] = np.subtract(bid_size, ask_size, dtype=np.float64) / np.maximum(depth, 1e-300)
    return np.where(np.isnan(spread), np.nan, (bid + ask) / 2)


def mark_undefined(rows: Records, undefined: Column, fate: Fate = Fate.UNDEFINED) -> None:
    """Have the builder drop these rows, unless it would anyway."""
    if undefined.any():
        rows["contract"][undefined & (rows["contract"] >= 0)] = -fate
