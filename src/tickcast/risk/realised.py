"""The profit and loss that each row of VaR is judged on."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tickcast.compiled.struct import F64, I64
from tickcast.risk.forecasts import Figures
from tickcast.risk.positions import PORTFOLIO, Positions


@dataclass(frozen=True, eq=False)
class Closes:
    """All the bars of one series."""

    time: I64
    close: F64
    contract: I64  # any number that changes at a roll


def realised_profit(figures: Figures, positions: Positions, closes: Mapping[str, Closes]) -> F64:
    """[origin, step] what the positions at each origin had made by the step, had they been left alone.

    Each is marked at its last close up to either time, so a closed market makes nothing until it opens.
    NaN across a roll, and where the data ends before the step.
    """
    names = positions.series if figures.series == PORTFOLIO else (figures.series,)
    profit = np.zeros(figures.times.shape)
    for name in names:
        bars, exposure = closes[name], positions.exposure(name, figures.known_at)[:, None]
        start, end = (
            bars.time.searchsorted(t, "right") - 1 for t in (figures.origin[:, None], figures.times)
        )
        rolls = np.cumsum(np.diff(bars.contract, prepend=bars.contract[0]) != 0)
        known = (start >= 0) & (rolls[start] == rolls[end])
        move = np.where(known, bars.close[end] - bars.close[start], np.nan)
        profit += np.where(exposure != 0, exposure * move, 0.0)
    return np.where(figures.times <= max(closes[name].time[-1] for name in names), profit, np.nan)
