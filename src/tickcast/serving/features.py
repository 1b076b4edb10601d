"""A series' inputs and outcomes as whole arrays, for baselines, other runtimes and users' own models."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tickcast.compiled.struct import F32, F64, I64
from tickcast.features.series import SeriesRows
from tickcast.features.units import to_units
from tickcast.serving.faults import Rejections
from tickcast.serving.run import DOUBTED, FORECAST, Run
from tickcast.serving.series import SeriesState


@dataclass(frozen=True, eq=False)
class Features:
    """A row for each origin, for one target. Index it with rows, as an array, to get a part."""

    target: str
    static: F32  # [input]
    origin: I64  # [row]
    last: F64  # [row]: the close, or the panel's value
    suspect: NDArray[np.bool_]  # [row]
    tick: F64  # [row]
    least: F64  # [row]: what no forecast goes below
    historical: F32  # [row, input]
    future: F32  # [row, step, input]
    times: I64  # [row, step]
    center: F64  # [row, step]
    scale: F64  # [row, step]
    outcome: F64  # [row, step], in the target's units; NaN where masked or not yet known
    standardized: F64  # [row, step]: the outcome in the network's units

    def __getitem__(self, rows: Any) -> Features:
        shared = ("target", "static")
        return replace(self, **{name: x[rows] for name, x in vars(self).items() if name not in shared})

    def to_units(self, standardized: F64) -> F64:
        """Quantiles [row, step, level] in the network's units, as the model would serve them."""
        origins = {name: getattr(self, name) for name in ("times", "center", "scale", "least", "tick")}
        return to_units(standardized, self.target, **origins)


def tabulate(
    state: SeriesState, series: SeriesRows, run: Run, first: int, target: int, *, inputs: bool
) -> Features:
    """The features of the rows from `first` on. Without `inputs`, those two arrays have no columns."""
    featurizer, total, origins = state.featurizer, len(series) - first, run.origins
    sources = {
        "last": run.last,
        **{name: getattr(origins, name) for name in ("tick", "least", "times")},
        **{name: getattr(origins, name)[..., target] for name in ("center", "scale")},
        **{name: getattr(run, name)[..., : None if inputs else 0] for name in ("historical", "future")},
    }
    arrays = {name: np.empty((total, *source.shape[1:]), source.dtype) for name, source in sources.items()}
    flags, rejections = np.zeros(total, np.int64), Rejections(featurizer)
    outcome, standardized = np.full((2, total, featurizer.horizon * len(featurizer.targets)), np.nan)
    for part in state.feed(series, run, np.arange(len(series)) >= first):
        rejections.note(series, part, run.status)
        forecast = run.flagged(FORECAST)
        at, own = compact(run.source[forecast] - first), compact(forecast)
        flags[at] = run.flags[own]
        for name, source in sources.items():
            arrays[name][at] = source[own]
        run.outcomes.scatter(outcome, first, run.outcomes.value)
        run.outcomes.scatter(standardized, first, run.outcomes.standardized)
    columns = slice(target, None, len(featurizer.targets))
    table = Features(
        target=featurizer.targets[target],
        static=state.static,
        origin=series.time[first:],
        suspect=flags & DOUBTED > 0,
        outcome=outcome[:, columns],
        standardized=standardized[:, columns],
        **arrays,
    )
    return table if flags.all() else table[flags > 0]


def compact(rows: I64) -> I64 | slice:
    """Rising indexes as a slice, if they are consecutive: that spares a copy."""
    return slice(rows[0], rows[-1] + 1) if len(rows) and rows[-1] - rows[0] == len(rows) - 1 else rows
