"""A tick model's forecasts and inputs at a sample of the origins, from one pass over the events."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tickcast.data.options import MAX_TIME, ReadOptions
from tickcast.data.ticks.events import Events
from tickcast.data.ticks.read import read_events
from tickcast.evaluation.ticks.sample import is_sampled
from tickcast.features.rows import SUSPECT
from tickcast.features.ticks.scale import MEAN, P_UP
from tickcast.forecaster.forecaster import Forecaster
from tickcast.serving.batch import feed
from tickcast.serving.faults import Rejections
from tickcast.serving.run import DOUBTED, FORECAST
from tickcast.serving.series import SeriesState
from tickcast.serving.ticks import RUN_EVENTS, origins_of, rows_of


@dataclass(frozen=True, eq=False)
class Source:
    """Data that can be read many times over."""

    data: Any
    options: ReadOptions
    until: int = MAX_TIME

    def events(self, model: Forecaster | None) -> Iterator[Events]:
        """The events before `until`, under the names that `model` knows them by."""
        for events in (model.pipeline.read_events if model else read_events)(self.data, self.options):
            if count := int(events.time.searchsorted(self.until)):
                yield events[:count]


@dataclass(frozen=True, eq=False)
class Served:
    """n origins of one series. The forecasts are those that `predict` gives."""

    origin: np.ndarray  # [n]
    inputs: np.ndarray  # [n, step, input] of the moment
    scale: np.ndarray  # [n, step], as the last two
    quantiles: np.ndarray  # [n, step, level]
    mean: np.ndarray
    p_up: np.ndarray


def gather(
    model: Forecaster, source: Source, since: int, stop: int, past_share: float, test_share: float
) -> tuple[dict[str, Served], dict[str, np.ndarray]]:
    """A share of the origins before `since`, and of those from then up to `stop`, by series.

    Also each series' stamps that the guard doubted. None of those is among the origins.
    """
    pipeline, rejections = model.pipeline, Rejections(model.pipeline.featurizer)
    run, states = pipeline.factory.run(RUN_EVENTS), dict[str, SeriesState]()
    parts, doubted = dict[str, list[tuple[np.ndarray, ...]]](), dict[str, list[int]]()
    for events in source.events(model):
        if (name := events.series) not in states:
            pipeline.check_series([name])
            states[name], doubted[name] = SeriesState(pipeline.factory, name), []
        at, wanted = origins_of(events), np.zeros(len(events), bool)
        stamps = events.time[at]
        wanted[at] = is_sampled(stamps, np.where(stamps < since, past_share, test_share)) & (stamps < stop)
        for part in feed(states[name], rows_of(events), run, wanted, rejections):
            time = events.time[part]
            doubted[name] += time[run.status[: len(time)] == SUSPECT].tolist()
            own = run.flagged(FORECAST)
            if len(own := own[wanted[run.source[own]] & (run.flags[own] & DOUBTED == 0)]):
                inputs = events.time[run.source[own]], run.future[own], run.origins.scale[own, :, 0]
                forecasts = run.quantiles[own, 0], run.extras[own, :, MEAN], run.extras[own, :, P_UP]
                parts.setdefault(name, []).append((*inputs, *forecasts))
    rejections.warn()
    served = {
        name: Served(*map(np.concatenate, zip(*parts.pop(name), strict=True))) for name in sorted(parts)
    }
    return served, {name: np.unique(np.array(stamps, np.int64)) for name, stamps in doubted.items()}
