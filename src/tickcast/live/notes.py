"""What the series' monitors have noted, as copies for snapshots and successors, and back."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from tickcast.errors import ModelError
from tickcast.files import Tensors, checked, prefixed
from tickcast.serving.batch import Forecasts
from tickcast.serving.health import Counts, Monitor
from tickcast.serving.monitored import MonitoredSeries
from tickcast.serving.recent import Recent, RecentSeries, target_names


def rows_seen(series: MonitoredSeries) -> dict[str, int]:
    """How many rows each series' ring has had."""
    return {name: state.monitor.ring.count for name, state in series.states.items()}


def holds_all_since(series: MonitoredSeries, seen: Mapping[str, int]) -> bool:
    """Whether the rings still have every row that came after `rows_seen` gave `seen`."""
    rings = {name: state.monitor.ring for name, state in series.states.items()}
    return all(0 <= ring.count - seen.get(name, 0) <= ring.room for name, ring in rings.items())


def recent_rows(series: MonitoredSeries, seen: Mapping[str, int] | None = None) -> Recent:
    """A copy of the rings' rows, or of those after the ones that were `seen`."""
    featurizer, parts = series.pipeline.featurizer, []
    static = slice(len(featurizer.places["static"]), -1)
    for name, state in series.states.items():
        ring = state.monitor.ring
        words = ring.last(None if seen is None else ring.count - seen.get(name, 0))
        parts.append(RecentSeries(name, list(state.contracts), state.static[static], state.is_warm, words))
    targets = target_names(series.pipeline)
    return Recent(featurizer.kind.name, featurizer.interval, targets, featurizer.columns, parts)


def replay(series: MonitoredSeries, recent: Recent, watched: Collection[str] = ()) -> Iterator[Forecasts]:
    """Feed recent rows, and yield the forecasts of the `watched` series."""
    series.pipeline.check_series(own.name for own in recent.series if own.name not in series.states)
    rows = (recent.rows(own, series.pipeline.featurizer) for own in recent.series)
    return series.take_rows(rows, {own.name: len(own.time) for own in recent.series}, watched)


def health_state(series: MonitoredSeries) -> Tensors:
    """A copy of every series' counts and scores."""
    parts = [_views(state.monitor) for state in series.states.values()]
    return {key: np.stack([own[key] for own in parts]) for key in (parts[0] if parts else ())}


def restore_notes(series: MonitoredSeries, recent: Recent, health: Tensors) -> None:
    """Give a model's restored series their rows and `health_state` back. Neither is trusted."""
    if [own.name for own in recent.series] != list(series.states):
        raise ModelError("the snapshot's recent rows are not those of its series")
    for own, state in zip(recent.series, series.states.values(), strict=True):
        monitor = state.monitor
        if own.contracts != state.contracts or (len(own.words) and own.words.shape[1] != monitor.ring.width):
            raise ModelError("the snapshot's recent rows are damaged")
        monitor.ring.fill(own.words.reshape(-1, monitor.ring.width))
    views = [_views(state.monitor) for state in series.states.values()]
    for key, first in views[0].items() if views else ():
        saved = checked(health, key, first.dtype, (len(views), *first.shape))
        for arrays, value in zip(views, saved, strict=True):
            arrays[key][...] = value
    if views and health["health/scored"].min() < 0:
        raise ModelError("the snapshot's scores are damaged")


def restore_counts(series: MonitoredSeries, recent: Recent, health: Tensors) -> None:
    """Only the totals, from another model's `health_state`."""
    for key in Counts.blank().views() if recent.series else ():
        totals = checked(health, f"counts/{key}", np.int64, (len(recent.series),))
        for own, total in zip(recent.series, totals, strict=True):
            if own.name in series.states:
                setattr(series[own.name].monitor.counts, key, total)


def _views(monitor: Monitor) -> Tensors:
    return prefixed("counts", monitor.counts.views()) | prefixed("health", monitor.health.views())
