"""Series whose rows, forecasts and outcomes are noted, as a user's stream needs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from tickcast.data.options import format_time
from tickcast.serving.batch import Forecasts
from tickcast.serving.health import FAILURES, Counts, Monitor, Scoring
from tickcast.serving.pipeline import Pipeline
from tickcast.serving.series import SeriesState
from tickcast.serving.stopwatch import Stopwatch
from tickcast.serving.stream import SeriesSet, log


class MonitoredSeries(SeriesSet):
    """Gives each series a `Monitor`, times some pushes, and logs alarms."""

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        config = pipeline.network.config
        self.levels, self.stopwatch = config.levels, Stopwatch.start()
        self._scoring = Scoring.of(pipeline.featurizer, config.levels, config.lookback, pipeline.until)
        self._pusher.stopwatch = self.stopwatch

    def latest(self, series: str) -> Forecasts | None:
        """The forecast from the series' last row, if it had one."""
        state, times = self[series], self.times(series)
        if not (
            state.monitor.health.latest_due == times[0] if state.schedule else self._forecast_now(series)
        ):
            return None
        quantiles, origin = state.monitor.health.latest[:, None].copy(), np.array([state.clock.time])
        return Forecasts(
            *(series, pl.Series([state.contract], dtype=pl.String), origin, state.known_at(origin)),
            *(np.array([state.struct.pending.state.last]), times[None]),
            *(quantiles if len(quantiles) > 1 else quantiles[0], np.array([self.suspect(series)])),
            extras=np.empty((1, len(times), 0)) if state.schedule else self._run.extras[:1].copy(),
        )

    def become(self, other: MonitoredSeries) -> None:
        """Be `other` from now on, so that whoever holds one of the methods is served by its model."""
        for name in self.states.keys() & other.states.keys():
            other[name].monitor.counts = self[name].monitor.counts
        vars(self).update(vars(other))

    def _adopt(self, state: SeriesState) -> SeriesState:
        state.struct.monitor = Monitor.start(self._scoring, state.featurizer)
        return super()._adopt(state)

    def _warm(self, state: SeriesState, *arguments: Any, **options: Any) -> Iterator[Forecasts]:
        """A history adds nothing to the counts, and only an alarm that it leaves standing is news."""
        monitor = state.monitor
        counts, monitor.counts = monitor.counts, Counts.blank()
        try:
            yield from super()._warm(state, *arguments, **options)
        finally:
            monitor.counts = counts
        monitor.news &= bool(monitor.health.failing.any())
        self._tell(state)

    def _tell(self, state: SeriesState) -> None:
        if not (monitor := state.monitor).news:
            return
        targets = state.featurizer.targets
        monitor.news, time = 0, format_time(state.clock.time)
        if failures := [f"{targets[t]} are {FAILURES[k]}" for t, k in np.argwhere(monitor.health.failing)]:
            log.warning(
                "%s: calibration alarm at %s: the bands of %s", state.name, time, ", of ".join(failures)
            )
        else:
            log.info("%s: the bands hold again at %s", state.name, time)
