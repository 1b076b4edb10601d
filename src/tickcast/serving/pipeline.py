"""Everything that serving needs of a model."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from tickcast.calibration.heldout import Correction
from tickcast.calibration.online import Calibration
from tickcast.data.frames import BOOK, IS_HISTORY, is_dated, is_market, spans, stamps_of
from tickcast.data.identity import check_hours, check_instrument
from tickcast.data.options import ReadOptions, format_time, is_step
from tickcast.engine.network import QuantizedTemporalFusionTransformer
from tickcast.errors import ConfigError, DataError, TickcastWarning, listed
from tickcast.features.featurizer import Featurizer
from tickcast.features.kind import kind_of
from tickcast.features.ticks.state import STAMPS_PER_ROW
from tickcast.serving.faults import check_bar_size
from tickcast.serving.series import SeriesFactory

if TYPE_CHECKING:
    from tickcast.data.read import Loaded
    from tickcast.data.ticks.events import Events


@dataclass(frozen=True, eq=False)
class Pipeline:
    """Fitted constants only: all running state is in a `SeriesState`."""

    featurizer: Featurizer
    network: QuantizedTemporalFusionTransformer
    correction: Correction
    pace: int  # of online calibration, in tracked origins
    until: int
    targets: tuple[str, ...]  # as the fit was given them, for reading data
    span: tuple[int, int]  # the first and last stamp of training
    any_series: bool = False
    needs_known: bool = True  # whether each step must have known inputs of its own

    @property
    def interval(self) -> int:
        """The bar size in nanoseconds."""
        return self.featurizer.interval

    @property
    def series(self) -> tuple[str, ...]:
        """The series that were fitted on."""
        return self.featurizer.series

    @property
    def target(self) -> str:
        """What is forecast: a market target, or `column`; the first, if there are several."""
        return self.featurizer.targets[0]

    @property
    def dated(self) -> bool:
        """Whether times are stamps, rather than a panel's step numbers."""
        return self.featurizer.kind.market or not is_step(self.until)

    @property
    def book(self) -> tuple[str, ...]:
        """The order-book columns among the inputs."""
        return tuple(name for name in BOOK if name in self.featurizer.columns.observed.names)

    @cached_property
    def factory(self) -> SeriesFactory:
        """What makes each series' running state."""
        featurizer = self.featurizer
        overlap = np.repeat(featurizer.overlaps, len(featurizer.targets))
        calibration = Calibration.of(
            self.correction,
            self.network.config.levels,
            self.pace,
            overlap,
            featurizer.drifts,
            widths=not featurizer.kind.scheduled,
        )
        return SeriesFactory(featurizer, self.network, calibration, self.until)

    @property
    def warm_up(self) -> int:
        """Rows before the first forecast; for ticks, stamps that have a mid."""
        lookback = self.network.config.lookback
        return lookback if self.featurizer.kind.scheduled else (lookback - 1) * STAMPS_PER_ROW + 1

    def read_events(self, data: Any, options: ReadOptions) -> Iterator[Events]:
        """A tick model's data, under the name of its only series if all it has for a name is its file's."""
        from tickcast.data.ticks.read import read_events

        reader, name = read_events(data, options), None
        for events in reader:
            if (
                name is None
                and len(self.series) == len(reader.unnamed) == 1
                and events.series in reader.unnamed
            ):
                quotes = events.to_frame().select("time", close="bid")
                name = self.series[0] if self._is_own(events.series, quotes, options) else events.series
            yield replace(events, series=name) if name and events.series in reader.unnamed else events

    def read_future(self, future: Any, options: ReadOptions) -> pl.DataFrame | None:
        """The table of known inputs in a file or a frame, if one is given."""
        if future is None:
            return None
        if not options.known:
            raise ConfigError("future holds known columns, but this model was fitted with none")
        from tickcast.data.read import load_future  # here, so that a stream's restart does not wait for it

        frame = load_future(future, options, panel=not self.featurizer.kind.market, interval=self.interval)
        self.check_times(frame)
        for real in self.featurizer.columns.known.reals:
            gap = pl.col(real.name).is_nan() | ((pl.col(real.name) <= 0) & real.logged)
            if (
                not real.flagged
                and frame.schema.get(real.name) == pl.Float64
                and len(empty := frame.filter(gap))
            ):
                raise DataError(
                    f"the known input {real.name} is {real.gaps} at {format_time(stamps_of(empty)[0])}, "
                    "and training had no such gap to learn from"
                )
        return frame

    def warn_of_calendar(self, series: str, time: int) -> bool:
        """Say so, if a series' forecast for `time` lies past the end of the calendar of events."""
        return self.featurizer.kind.events.warn_if_run_out(self.featurizer.codes.get(series, 0), time)

    def check_times(self, frame: pl.DataFrame) -> None:
        """Refuse dates where the model has step numbers, or the reverse."""
        if is_dated(frame) != self.dated:
            kinds = ("step numbers", "dates")
            raise DataError(
                f"the model was fitted on {kinds[self.dated]}, but this table has {kinds[not self.dated]}: "
                "name the right column with --time"
            )

    def check_series(self, names: Iterable[str]) -> None:
        """Refuse another instrument. A panel's new series takes the unknown slot."""
        if unknown := [name for name in names if name not in self.featurizer.codes]:
            if self.featurizer.kind.market and not self.any_series:
                raise DataError(
                    f"the model was fitted on {listed(self.series)}, not on {listed(map(str, unknown))}; "
                    "keep to its own with --only (only=), or serve any with --any-series (any_series=True)"
                )
            text = f"forecasting {listed(unknown)} as unknown series: the model was not fitted on them"
            warnings.warn(text, TickcastWarning, stacklevel=2)

    def named(self, loaded: Loaded, options: ReadOptions) -> pl.DataFrame:
        """The frame under the name of this model's only series, if all it has for a name is its file's."""
        frame, unnamed, kind = loaded.frame, set(loaded.report.unnamed), self.featurizer.kind
        self.check_times(frame)
        if not (len(self.series) == len(unnamed) == 1 and frame["series"].is_in(unnamed).all()):
            return frame
        if kind.market and is_market(frame) and not self._is_own(unnamed.pop(), frame, options):
            return frame
        return frame.with_columns(series=pl.lit(self.series[0]))

    def _is_own(self, name: str, prices: pl.DataFrame, options: ReadOptions) -> bool:
        """Whether a file's prices may be of the only series. If not, only `any_series` serves them."""
        kind = self.featurizer.kind
        try:
            if not options.name:
                check_instrument(name, prices, self.series[0], kind.tick(1), kind.price(1), self.span)
        except DataError:
            if not self.any_series:
                raise
            return False
        return True

    def check(self, frame: pl.DataFrame, shortest: int = 0) -> dict[str, int]:
        """Each series' length, once those of at least `shortest` rows are known to suit this model."""
        featurizer, given = self.featurizer, kind_of(frame)
        if not isinstance(featurizer.kind, given):
            raise DataError(f"the model was fitted on {featurizer.kind.noun}, but this data is {given.noun}")
        self.check_times(frame)
        rows, stamps = spans(frame), stamps_of(frame)
        lengths = {name: own.stop - own.start for name, own in rows.items()}
        self.check_series(name for name, length in lengths.items() if length >= shortest)
        for name, own in rows.items():
            check_bar_size(featurizer, name, stamps[own])
            if featurizer.kind.market:
                check_hours(name, featurizer.schedules[featurizer.codes.get(name, 0)], stamps[own])
        return lengths

    def without_blanks(
        self, frame: pl.DataFrame, lengths: dict[str, int]
    ) -> tuple[pl.DataFrame, dict[str, int]]:
        """Shorter lengths, if all series that reach a panel's end have a horizon of empty rows there.

        Those rows are the steps to forecast, and not history. Nothing is observed in them yet, so they are
        filled: no warning is due.
        """
        if self.featurizer.kind.market or frame.is_empty():
            return frame, lengths
        blank, stamps = np.isnan(frame["value"].to_numpy()), stamps_of(frame)
        end, horizon = stamps.max(), self.featurizer.horizon
        if not all(
            blank[own][-horizon:].all() for own in spans(frame).values() if stamps[own.stop - 1] == end
        ):
            return frame, lengths
        kept = {name: own.stop - own.start for name, own in spans(frame.filter(IS_HISTORY)).items()}
        filled = (
            pl.when(IS_HISTORY).then(real.name).otherwise(real.typical)
            for real in self.featurizer.columns.observed.reals
            if frame.schema.get(real.name) == pl.Float64
        )
        return frame.with_columns(filled), dict.fromkeys(lengths, 0) | kept
