"""Everything that serving needs of a model, and one series' way through it."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from tickcast.calibration.heldout import Correction
from tickcast.calibration.online import Calibration, Tracker
from tickcast.compiled.struct import F32, I64, Struct
from tickcast.engine.network import QuantizedTemporalFusionTransformer
from tickcast.errors import DataError, TickcastWarning
from tickcast.features.columns import BOOK
from tickcast.features.featurizer import Featurizer
from tickcast.features.rows import PRICE, TARGETS
from tickcast.features.track import Track, run_length, split_series, stamps_of
from tickcast.features.units import Units
from tickcast.serving.finish import Buffers, Finisher, finish


def listed(names: Iterable[str], most: int = 8) -> str:
    """Names for a message."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


@dataclass(frozen=True, eq=False)
class Pipeline:
    """Fitted constants only: all running state is in a `Lane`."""

    featurizer: Featurizer
    network: QuantizedTemporalFusionTransformer
    correction: Correction
    pace: int  # of online calibration, in bars
    until: int
    targets: tuple[str, ...]  # as the fit was given them, for reading data
    any_series: bool = False

    @property
    def interval(self) -> int:
        """The bar size in nanoseconds."""
        return self.featurizer.schedules[0].interval

    @property
    def series(self) -> tuple[str, ...]:
        """The series that were fitted on."""
        return self.featurizer.series

    @property
    def target(self) -> str:
        """What is forecast: a market target, or `column`."""
        return TARGETS[self.featurizer.target]

    @property
    def book(self) -> tuple[str, ...]:
        """The order-book columns among the inputs."""
        return tuple(name for name in BOOK if name in self.featurizer.columns.observed.names)

    @cached_property
    def calibration(self) -> Calibration:
        """The calibration's constants for compiled code."""
        drifts = self.featurizer.target == PRICE
        return Calibration.of(self.correction, self.network.config.levels, self.pace, drifts=drifts)

    def buffers(self, longest: int) -> Buffers:
        """Buffers for series of up to `longest` rows."""
        levels = self.network.config.num_quantiles
        return Buffers.around(self.featurizer.rows(run_length(self.featurizer, longest, levels)), levels)

    def check_series(self, names: Iterable[str]) -> None:
        """Refuse another instrument. A panel's new series takes the unknown slot."""
        if unknown := [name for name in names if name not in self.featurizer.codes]:
            if self.featurizer.market and not self.any_series:
                raise DataError(
                    f"the model was fitted on {listed(self.series)}, not on {listed(map(str, unknown))}; "
                    "to use it anyway, load it with any_series=True (--any-series)"
                )
            text = f"forecasting {listed(unknown)} as unknown series: the model was not fitted on them"
            warnings.warn(text, TickcastWarning, stacklevel=2)

    def named(self, frame: pl.DataFrame, unnamed: Iterable[str]) -> pl.DataFrame:
        """`frame` under the name of this model's only series, if all it has for a name is its file's."""
        unnamed = set(unnamed)
        if len(self.series) == len(unnamed) == 1 and frame["series"].is_in(unnamed).all():
            return frame.with_columns(series=pl.lit(self.series[0]))
        return frame

    def split(self, frame: pl.DataFrame, shortest: int = 0) -> dict[str, pl.DataFrame]:
        """A loaded frame by series, once those of at least `shortest` rows are known to suit this model."""
        if (frame.columns[2] != "value") != self.featurizer.market:
            kinds = ("a panel", "market bars")
            fitted = self.featurizer.market
            raise DataError(f"the model was fitted on {kinds[fitted]}, but this data is {kinds[not fitted]}")
        frames = split_series(frame)
        self.check_series(name for name, rows in frames.items() if len(rows) >= shortest)
        return frames


def future_of(future: pl.DataFrame | None) -> Callable[[str], pl.DataFrame | None]:
    """Looks up a series' rows in a table of known inputs. With no `series` column, they hold for all."""
    if future is None or "series" not in future:
        return lambda _: future
    groups = split_series(future.sort("series", "time"))
    # A panel with several targets has a series `group/target` for each.
    return lambda name: groups.get(name, groups.get(name.rpartition("/")[0]))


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

    def runs(self, frame: pl.DataFrame, buffers: Buffers, wanted: int) -> Iterator[tuple[int, int, int]]:
        """Feed `frame`, and forecast at least its rows from `wanted` on that are past the warm-up.

        Yields, while `buffers` hold a run: its start in `frame`, its first row with a forecast, its length.
        """
        rows, track = buffers.rows, self.track
        unseen = int(np.searchsorted(stamps_of(frame), self.finisher.until))  # calibration learns from these
        begin = max(min(wanted, unseen), self.lookback - 1 - track.clock.state.count)
        for start, count in track.runs(frame, rows, buffers.outcomes):
            first = min(max(begin - start, 0), count)
            self.network.run(rows.historical[:count], rows.future[first:count], buffers.raw[first:count])
            finish(self.finisher.address, buffers.address, count, first)
            self.times[:] = rows.times[count - 1]
            yield start, first, count
