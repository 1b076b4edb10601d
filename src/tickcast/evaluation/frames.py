"""From a loaded frame to `BacktestSeries`, a few series at a time, so that memory stays flat."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from tickcast.data.frames import STAMP, split_series
from tickcast.evaluation.series import BacktestSeries, observe, to_score_units
from tickcast.features.panel.kind import Panel
from tickcast.forecaster.forecaster import Forecaster

_TRAINING_ROWS = 400_000  # per series: over a year of minutes


def for_scoring(model: Forecaster) -> Forecaster:
    """The model, also forecasting the last origins, whose steps run past the known inputs.

    No step's forecast depends on a later step's inputs, and those steps have no outcome.
    """
    return replace(model, pipeline=replace(model.pipeline, needs_known=False))


def training_start(batch: pl.DataFrame, since: int) -> int:
    """The earliest origin of a batch that baselines learn from."""
    earlier = batch.select(STAMP.filter(since > STAMP).tail(_TRAINING_ROWS).min()).item()
    return since if earlier is None else earlier


def backtest_series(model: Forecaster, batch: pl.DataFrame, since: int) -> Iterator[BacktestSeries]:
    """Each series of a batch, with the test span starting at `since`."""
    bars = split_series(batch)
    for name, rows in model.outcomes(batch, since=training_start(batch, since)).items():
        skipped = len(bars[name]) - len(rows.origin)
        yield BacktestSeries(
            name=name,
            target=model.target,
            interval=model.interval,
            zone=model.zone(name),
            tick=model.tick(name),
            since=since,
            origin=rows.origin,
            last=rows.last,
            observed=observe(model.target, bars[name])[skipped:],
            times=rows.times,
            outcome=to_score_units(model.target, rows.outcome, rows.last),
            least=rows.least if np.isfinite(rows.least).any() else None,
            cycle=_cycle(model),
        )


def _cycle(model: Forecaster) -> int:
    source = model.pipeline.featurizer.kind
    if model.pipeline.dated or not isinstance(source, Panel):
        return 0
    return model.interval * max((season.slots for season in source.seasons), default=1)
