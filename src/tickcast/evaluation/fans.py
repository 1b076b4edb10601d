"""Single forecasts beside what came before and after them, for fan charts."""

from dataclasses import dataclass, field

import numpy as np

from tickcast.data.options import format_time
from tickcast.evaluation.tape import PRICE_TARGETS, Tape, to_price

_HISTORY_HORIZONS = 4
_SERIES_SHOWN = 2


@dataclass(frozen=True)
class Fan:
    """One forecast, in the units that a chart shows: prices, basis points of volatility, or as given."""

    series: str
    origin: str  # UTC
    history: list[float]  # up to the origin
    quantiles: list[list[float]]  # [H, Q]
    outcome: list[float]  # [H], NaN where not known


def fan_at(tape: Tape, row: int, quantiles: np.ndarray) -> Fan:
    """The forecast `quantiles`, [H, Q] in score units, that was made at `row` of the tape."""
    outcome = tape.outcome[row]
    recent = slice(max(row + 1 - _HISTORY_HORIZONS * len(outcome), 0), row + 1)
    if tape.target in PRICE_TARGETS:
        # Chained from returns, so that a roll does not look like a move.
        path = np.cumsum(tape.observed[recent])
        history, quantiles, outcome = (
            to_price(values, tape.last[row]) for values in (path - path[-1], quantiles, outcome)
        )
    else:
        history = np.abs(tape.observed[recent]) if tape.target == "volatility" else tape.observed[recent]
    origin = format_time(tape.origin[row])
    return Fan(tape.series, origin, history.tolist(), quantiles.tolist(), outcome.tolist())


@dataclass
class Gallery:
    """The forecasts that a report shows, picked by rule and not by eye."""

    latest: dict[str, Fan] = field(default_factory=dict)  # by series: the last with every outcome known
    worst: Fan | None = None
    worst_loss: float = -np.inf

    def offer(self, tape: Tape, rows: np.ndarray, quantiles: np.ndarray, loss: np.ndarray) -> None:
        """Considers a series' next forecasts [n, H, Q], given the `loss` of each."""
        whole = np.flatnonzero(~np.isnan(tape.outcome[rows]).any(1))
        if len(whole) and (tape.series in self.latest or len(self.latest) < _SERIES_SHOWN):
            self.latest[tape.series] = fan_at(tape, rows[whole[-1]], quantiles[whole[-1]])
        worst = loss.argmax()
        if loss[worst] > self.worst_loss:
            self.worst, self.worst_loss = fan_at(tape, rows[worst], quantiles[worst]), loss[worst]
