"""Single forecasts beside what came before and after them, for fan charts."""

from dataclasses import dataclass, field

import numpy as np

from tickcast.data.options import format_time, is_step
from tickcast.evaluation.series import PRICE_TARGETS, BacktestSeries, to_price

_HISTORY_HORIZONS = 4
_SERIES_SHOWN = 2


@dataclass(frozen=True)
class Fan:
    """One forecast, in the units that a chart shows: prices, basis points of volatility, or as given."""

    series: str
    origin: str  # the stamp of the last bar seen, in UTC
    known_at: str  # that bar's end: when the forecast was made
    history: list[float]  # up to the origin
    quantiles: list[list[float]]  # [H, Q]
    outcome: list[float]  # [H], NaN where not known
    bars_ahead: list[int]  # [H]


def fan_at(series: BacktestSeries, row: int, known_at: int, quantiles: np.ndarray) -> Fan:
    """The forecast `quantiles`, [H, Q] in score units, that was made at `row` of the series."""
    outcome, ahead = series.outcome[row], series.bars_ahead(row)
    recent = slice(max(row + 1 - max(_HISTORY_HORIZONS * len(outcome), ahead.max()), 0), row + 1)
    if series.target in PRICE_TARGETS:
        # Chained from returns, so that a roll does not look like a move.
        path = np.cumsum(series.observed[recent])
        history, quantiles, outcome = (
            to_price(values, series.last[row]) for values in (path - path[-1], quantiles, outcome)
        )
    elif series.target == "cumulative_volume":
        history = (path := np.cumsum(series.observed[recent])) - path[-1]
    else:
        history = (
            np.abs(series.observed[recent]) if series.target == "volatility" else series.observed[recent]
        )
    origin = series.origin[row]
    times = format_time(origin), format_time(origin if is_step(origin) else known_at)
    return Fan(series.name, *times, history.tolist(), quantiles.tolist(), outcome.tolist(), ahead.tolist())


@dataclass
class Gallery:
    """The forecasts that a report shows, picked by rule and not by eye."""

    latest: dict[str, Fan] = field(default_factory=dict)  # by series: the last with every outcome known
    worst: Fan | None = None
    worst_loss: float = -np.inf

    def offer(
        self,
        series: BacktestSeries,
        rows: np.ndarray,
        known_at: np.ndarray,
        quantiles: np.ndarray,
        loss: np.ndarray,
    ) -> None:
        """Considers a series' next forecasts [n, H, Q], given the `loss` of each."""
        whole = np.flatnonzero(~np.isnan(series.outcome[rows]).any(1))
        if len(whole) and (series.name in self.latest or len(self.latest) < _SERIES_SHOWN):
            self.latest[series.name] = fan_at(
                series, rows[whole[-1]], known_at[whole[-1]], quantiles[whole[-1]]
            )
        worst = loss.argmax()
        if loss[worst] > self.worst_loss:
            self.worst, self.worst_loss = (
                fan_at(series, rows[worst], known_at[worst], quantiles[worst]),
                loss[worst],
            )
