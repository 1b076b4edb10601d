"""One series' way through a pipeline."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tickcast.calibration.online import Tracker
from tickcast.compiled.struct import F32, I64, Struct
from tickcast.features.series import Series
from tickcast.features.track import Track
from tickcast.features.units import Units
from tickcast.serving.finish import Buffers, Finisher, finish
from tickcast.serving.pipeline import Pipeline


class Lane:
    """One series' whole running state. `runner` makes a network's stream to use in place of the INT8 one."""

    def __init__(
        self,
        pipeline: Pipeline,
        track: Track,
        runner: Callable[[F32], Any] | None = None,
    ) -> None:
        config = pipeline.network.config
        self.track, self.lookback = track, config.lookback
        self.network = (runner or pipeline.network.stream)(track.static)
        self.finisher = Finisher(
            until=pipeline.until,
            pending=track.pending,
            tracker=Tracker.start(pipeline.calibration, track.pending.size),
            units=Units.of(
                track.featurizer.target, config.prediction_horizon, config.num_quantiles, track.tick
            ),
        )
        self.times: I64 = np.zeros(config.prediction_horizon, np.int64)  # the last origin's steps

    @property
    def states(self) -> Mapping[str, Struct]:
        """The state that lies in structs."""
        return self.track.states | {"tracker": self.finisher.tracker.state}

    def runs(self, series: Series, buffers: Buffers, wanted: int) -> Iterator[tuple[int, int, int]]:
        """Feed `series`, and forecast at least its rows from `wanted` on that are past the warm-up.

        Yields, while `buffers` hold a run: its start in `series`, its first row with a forecast, its length.
        """
        rows, track = buffers.rows, self.track
        unseen = int(np.searchsorted(series.time, self.finisher.until))  # calibration learns from these
        begin = max(min(wanted, unseen), self.lookback - 1 - track.clock.state.count)
        for start, count in track.runs(series, rows, buffers.outcomes):
            first = min(max(begin - start, 0), count)
            self.network.run(rows.historical[:count], rows.future[first:count], buffers.raw[first:count])
            finish(self.finisher.address, buffers.address, count, first)
            self.times[:] = rows.times[count - 1]
            yield start, first, count
