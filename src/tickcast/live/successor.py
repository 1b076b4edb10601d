"""Another model for a running stream, warmed on the stream's recent rows while the old one serves."""

from collections.abc import Sequence
from typing import Protocol

import polars as pl

from tickcast.data.options import ReadOptions, format_interval
from tickcast.errors import DataError, ModelError, listed
from tickcast.live.notes import replay
from tickcast.serving.monitored import MonitoredSeries
from tickcast.serving.pipeline import Pipeline
from tickcast.serving.recent import Recent, target_names


class Model(Protocol):
    """What a stream needs of a `Forecaster`."""

    @property
    def pipeline(self) -> Pipeline: ...
    @property
    def read_options(self) -> ReadOptions: ...
    @property
    def checksum(self) -> str: ...


def warmed(pipeline: Pipeline, recent: Recent, future: pl.DataFrame | None) -> MonitoredSeries:
    """The model's state after `recent`. Raises `ModelError` if it cannot go on from there with no gap."""
    series = MonitoredSeries(pipeline)
    try:
        _check_model(pipeline, recent)
        series.expect(future)
    except DataError as error:
        raise ModelError(str(error)) from None
    catch_up(series, recent)
    return series


def catch_up(series: MonitoredSeries, recent: Recent) -> None:
    """Feed a successor more rows. It must end where the stream does, and be as ready."""
    try:
        for _ in replay(series, recent):
            pass
    except DataError as error:
        raise ModelError(str(error)) from None
    for own in recent.series:
        if len(own.time) and series.last_time(own.name) != own.time[-1]:
            raise ModelError(f"it rejects the latest row of {own.name}")
        if own.ready and not (own.name in series.states and series[own.name].is_warm):
            raise ModelError(f"its warm-up needs more rows of {own.name} than the stream has kept")


def _check_model(pipeline: Pipeline, recent: Recent) -> None:
    featurizer, names = pipeline.featurizer, [own.name for own in recent.series]
    if featurizer.kind.name != recent.kind:
        raise ModelError(f"it was fitted on {featurizer.kind.noun}, and the stream is of another kind")
    if featurizer.interval != recent.interval:
        sizes = map(format_interval, (featurizer.interval, recent.interval))
        raise ModelError("it was fitted on rows {} apart, not {}".format(*sizes))
    if (targets := target_names(pipeline)) != recent.targets:
        raise ModelError(f"it forecasts {listed(targets)}, not {listed(recent.targets)}")
    if _are_strangers(pipeline, names):
        raise ModelError(f"it was fitted on {listed(pipeline.series)}, and on none of {listed(names)}")


def _are_strangers(pipeline: Pipeline, names: Sequence[str]) -> bool:
    return bool(names) and not pipeline.any_series and pipeline.featurizer.codes.keys().isdisjoint(names)
