"""A book's VaR on unseen origins, beside what it then made or lost."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from tickcast.data.frames import split_series, stamps_of
from tickcast.data.options import MAX_TIME
from tickcast.evaluation.frames import for_scoring, until_resolved
from tickcast.evaluation.value_at_risk import RiskTest, backtest_risk
from tickcast.forecaster.forecaster import Forecaster
from tickcast.forecaster.risk import measure_book
from tickcast.risk.forecasts import Figures, contract_codes, joined
from tickcast.risk.positions import PORTFOLIO, Positions
from tickcast.risk.realised import Closes, realised_profit


@dataclass(frozen=True)
class Realised:
    """Some origins of a position or of the portfolio."""

    figures: Figures
    profit: np.ndarray  # [origin, step]; NaN where it is not scored


def realise(
    model: Forecaster, frame: pl.DataFrame, positions: Positions, since: int, stop: int | None = None
) -> list[Realised]:
    """The origins from `since` up to `stop`, exclusive. Suspect ones are not scored."""
    model, frame = for_scoring(model), until_resolved(model, frame, stop)
    parts, bars = measure_book(model.pipeline, frame, positions), split_series(frame)
    closes = {name: _closes(model, bars[name]) for name in positions.series}
    tested = (part.between(since, stop or MAX_TIME) for part in parts)
    return [
        Realised(part, np.where(part.suspect[:, None], np.nan, realised_profit(part, positions, closes)))
        for part in tested
        if len(part.origin)
    ]


def backtest_book(parts: Sequence[Realised], positions: Positions) -> list[RiskTest]:
    """The tests of the portfolio and then of each position, given the parts in order of time."""
    tests = []
    for name in (PORTFOLIO, *positions.series):
        if own := [part for part in parts if part.figures.series == name]:
            figures, profit = joined([part.figures for part in own]), [part.profit for part in own]
            tests.append(backtest_risk(figures, np.concatenate(profit), positions.currency))
    return tests


def _closes(model: Forecaster, bars: pl.DataFrame) -> Closes:
    """The closes as the model's outcomes have them: a real jump stands, and a refuted print is mended."""
    (rows,) = model.outcomes(bars, target="price").values()
    close, reached = rows.last.copy(), np.isin(rows.times, rows.origin[rows.suspect]) & (rows.outcome > 0)
    close[rows.origin.searchsorted(rows.times[reached])] = rows.outcome[reached]
    contract = contract_codes(bars["contract"])[stamps_of(bars).searchsorted(rows.origin)]
    return Closes(rows.origin, close, contract)
