"""A series' inputs and outcomes as whole arrays, for baselines, other runtimes and users' own models."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tickcast.compiled.struct import F32, F64, I64
from tickcast.features.outcomes import Outcomes
from tickcast.features.series import Series
from tickcast.features.track import Track, run_length
from tickcast.features.units import to_units

_FROM_ROWS = {
    "origin": "time",
    "last": "close",
    **{name: name for name in ("times", "center", "scale", "least")},
}


@dataclass(frozen=True, eq=False)
class Features:
    """A row for each bar. Index it with rows, as an array, to get a part."""

    target: int
    tick: float
    static: F32  # [input]
    origin: I64  # [row]
    last: F64  # [row]: the close, or the panel's value
    historical: F32  # [row, input]
    future: F32  # [row, step, input]
    times: I64  # [row, step]
    center: F64  # [row, step]
    scale: F64  # [row, step]
    least: F64  # [row]: 0 where a panel is held above it, else -Inf
    outcome: F64  # [row, step], in the target's units; NaN where masked or not yet known
    standardized: F64  # [row, step]: the outcome in the network's units

    def __getitem__(self, rows: Any) -> Features:
        shared = ("target", "tick", "static")
        return replace(
            self, **{name: value[rows] for name, value in vars(self).items() if name not in shared}
        )

    def to_units(self, standardized: F64) -> F64:
        """Quantiles [row, step, level] in the network's units, as the model would serve them."""
        return to_units(standardized, self.center, self.scale, self.target, self.tick, self.least)


def tabulate(track: Track, series: Series, first: int, *, inputs: bool) -> Features:
    """The features of the rows from `first` on. Without `inputs`, those two arrays have no columns."""
    featurizer, total = track.featurizer, len(series) - first
    rows = featurizer.rows(run_length(featurizer, len(series)))
    outcomes = Outcomes.allocate(len(rows.time), featurizer.horizon)
    sources = {name: getattr(rows, field) for name, field in _FROM_ROWS.items()}
    sources |= {name: getattr(rows, name)[..., : None if inputs else 0] for name in ("historical", "future")}
    arrays = {name: np.empty((total, *source.shape[1:]), source.dtype) for name, source in sources.items()}
    outcome, standardized = np.full((2, total, featurizer.horizon), np.nan)
    for start, count in track.runs(series, rows, outcomes):
        for name, source in sources.items():
            copy_rows(arrays[name], first, source[:count], start)
        outcomes.scatter(outcome, first, outcomes.value)
        outcomes.scatter(standardized, first, outcomes.standardized)
    return Features(
        featurizer.target, track.tick, track.static, outcome=outcome, standardized=standardized, **arrays
    )


def copy_rows(target: Any, first: int, run: Any, start: int) -> None:
    """Copy where they overlap: `target` holds a series' rows from `first`, and `run` those from `start`."""
    low, high = max(first, start), min(first + len(target), start + len(run))
    if low < high:
        target[low - first : high - first] = run[low - start : high - start]
