"""The two usual baselines for ticks: past moves of the mid, in bins of the state of the book."""

from dataclasses import dataclass

import numpy as np

from tickcast.evaluation.ticks.quotes import Quotes

_ACTIVITY_BINS, _IMBALANCE_BINS = 8, 10
_LEAST_IN_BIN = 100  # with no more, a bin takes the moves of all bins
_DIGITS = 9  # spreads that differ by rounding alone are equal


@dataclass(frozen=True, eq=False)
class Moves:
    """Forecasts of the mid's move over one horizon from n origins, in ticks."""

    quantiles: np.ndarray  # [n, Q]
    mean: np.ndarray  # [n]
    p_up: np.ndarray  # [n]


def binned_baselines(past: Quotes, moves: np.ndarray, test: Quotes, levels: np.ndarray) -> dict[str, Moves]:
    """Forecasts for `test`, from the `moves` that followed `past`.

    `activity` bins by running volatility and by spread, so it knows nothing of direction. `imbalance` also
    bins by the sizes at the best bid and ask, as a microprice does.
    """

    def bins(name: str, count: int) -> np.ndarray:
        before, after = (getattr(quotes, name).round(_DIGITS) for quotes in (past, test))
        return np.quantile(before, np.arange(1, count) / count).searchsorted(np.r_[before, after])

    activity = 2 * bins("activity", _ACTIVITY_BINS) + bins("spread", 2)
    keys = {
        "activity": activity,
        "imbalance": _IMBALANCE_BINS * activity + bins("imbalance", _IMBALANCE_BINS),
    }
    return {name: _by_bin(key[: len(moves)], key[len(moves) :], moves, levels) for name, key in keys.items()}


def _by_bin(past: np.ndarray, test: np.ndarray, moves: np.ndarray, levels: np.ndarray) -> Moves:
    def figures(own: np.ndarray) -> np.ndarray:
        return np.r_[own.mean(), (own > 0).mean(), np.quantile(own, levels, method="inverted_cdf")]

    table = np.tile(figures(moves), (max(past.max(), test.max()) + 1, 1))
    for key in np.flatnonzero(np.bincount(past) > _LEAST_IN_BIN):
        table[key] = figures(moves[past == key])
    return Moves(table[test, 2:], table[test, 0], table[test, 1])
