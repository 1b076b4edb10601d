"""The fitted model, as users hold it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickcast.calibration.heldout import Correction
from tickcast.calibration.online import tracking_memory
from tickcast.compiled.struct import I64
from tickcast.config import TFTConfig, check_options
from tickcast.data import read as reading
from tickcast.data.frames import parse_bound
from tickcast.data.options import DAY, MAX_TIME, ReadOptions, parse_interval, parse_time
from tickcast.engine.network import QuantizedTemporalFusionTransformer
from tickcast.errors import ConfigError, ModelError
from tickcast.features.releases import covers
from tickcast.features.rows import InputNames
from tickcast.features.series import future_covariates
from tickcast.files import PathLike, Tensors, checksum, load_tensors, save_tensors
from tickcast.forecaster import file
from tickcast.forecaster.migrations import MIGRATIONS
from tickcast.serving.batch import Forecasts, forecast
from tickcast.serving.features import Features, tabulate
from tickcast.serving.pipeline import Pipeline
from tickcast.serving.series import SeriesFactory, SeriesState
from tickcast.serving.table import as_frames
from tickcast.serving.ticks import Tabulator, forecast_ticks, wanted_origins

if TYPE_CHECKING:
    from tickcast.forecaster.explain import Explanation
    from tickcast.live.stream import Stream
    from tickcast.model.tft import TemporalFusionTransformer

Time = str | date | int | None


@dataclass(frozen=True, eq=False, repr=False)
class Forecaster:
    """A fitted model. It holds constants only, so threads may share it.

    `data` is whatever `tickcast.read` takes. It is read as the training data was, but for any reading
    options given. `future` is a table of the known columns at times beyond the data.
    """

    pipeline: Pipeline
    read_options: ReadOptions
    training: file.TrainingRecord
    weights: Tensors  # FP32; empty in a serving-only model
    former_checksum: str | None = None  # in an earlier format version, by which its snapshots name it

    def __reduce__(self) -> Any:
        return _from_contents, (*self._contents(self.weights), self.pipeline.any_series)

    def __repr__(self) -> str:
        return f"<Forecaster of {', '.join(self.targets)}: {len(self.series)} series, horizon {self.horizon}>"

    @property
    def config(self) -> TFTConfig:
        """The network's sizes."""
        return self.int8.config

    @property
    def levels(self) -> tuple[float, ...]:
        """The quantile levels."""
        return self.config.levels

    @property
    def horizon(self) -> int:
        """Steps in each forecast."""
        return self.config.prediction_horizon

    @property
    def target(self) -> str:
        """A market target such as `price`, or `column` for a panel; the first, if there are several."""
        return self.pipeline.target

    @property
    def targets(self) -> tuple[str, ...]:
        """Every target, in the order of the forecasts' leading axis."""
        return self.pipeline.featurizer.targets

    @property
    def interval(self) -> int:
        """The bar size in nanoseconds, or 0 for ticks."""
        return self.pipeline.interval

    @property
    def until(self) -> int:
        """Origins before this time, in nanoseconds, are in sample."""
        return self.pipeline.until

    @property
    def series(self) -> tuple[str, ...]:
        """The series that were fitted on."""
        return self.pipeline.series

    @property
    def history(self) -> int:
        """The recommended history, in rows: a longer one changes forecasts by under 2% of the 90% band."""
        featurizer = self.pipeline.featurizer
        memory = featurizer.kind.memory, tracking_memory(self.pipeline.pace, featurizer.overlaps.max())
        return max(*memory, 10 * self.config.lookback)

    @property
    def validation(self) -> dict[str, float | None]:
        """Held-out scores, before calibration."""
        return self.training.validation

    @property
    def input_names(self) -> InputNames:
        """The name of each of the network's inputs."""
        return self.pipeline.featurizer.names

    @property
    def int8(self) -> QuantizedTemporalFusionTransformer:
        """The network that serves."""
        return self.pipeline.network

    @property
    def correction(self) -> Correction:
        """The held-out calibration."""
        return self.pipeline.correction

    @cached_property
    def checksum(self) -> str:
        """SHA-256 of all that was fitted for INT8: a serving-only copy or a new calendar keeps it."""
        featurizer = self.pipeline.featurizer
        if featurizer.kind.market:
            featurizer = featurizer.with_events(featurizer.kind.events.without_dates())
        return checksum(*file.pack_pipeline(replace(self.pipeline, featurizer=featurizer)))

    def tick(self, series: str) -> float:
        """The grid that a series' prices lay on in training, or 0."""
        featurizer = self.pipeline.featurizer
        return featurizer.kind.tick(featurizer.codes.get(series, 0))

    def zone(self, series: str) -> str:
        """The time zone whose clocks a series' schedule follows."""
        featurizer = self.pipeline.featurizer
        return featurizer.schedules[featurizer.codes.get(series, 0)].zone if self.interval else "UTC"

    def releases(self, series: str) -> I64:
        """The times of the events in a series' calendar, in nanoseconds."""
        featurizer = self.pipeline.featurizer
        return np.unique(featurizer.kind.events.listed(featurizer.codes.get(series, 0))[0])

    def crosses_release(self, series: str, origin: I64, times: I64) -> NDArray[np.bool_]:
        """Whether a release lies between each `origin[row]` and each of its steps `times[row, step]`."""
        releases, end = self.releases(series), covers(self.interval)
        return releases.searchsorted(times + end) > releases.searchsorted(origin + end)[..., None]

    def with_events(self, events: Any) -> Forecaster:
        """This model with more dates in its calendar: files, frames, `us`, or `none` to drop the rest."""
        featurizer, daily = self.pipeline.featurizer, self.interval >= DAY
        renewed = featurizer.kind.events.renewed(events, self.series, self.read_options.tz, daily=daily)
        return replace(self, pipeline=replace(self.pipeline, featurizer=featurizer.with_events(renewed)))

    def fp32(self) -> TemporalFusionTransformer:
        """The network in PyTorch."""
        if not self.weights:
            raise ModelError(
                "this is a serving-only model, without FP32 weights: use the file that fit wrote"
            )
        from tickcast.model.tft import TemporalFusionTransformer

        return TemporalFusionTransformer.from_tensors(self.config, self.weights)

    def save(self, path: PathLike, *, fp32: bool = True) -> None:
        """Write the model's one file, atomically. Without `fp32` it only serves, and is far smaller."""
        save_tensors(path, "model", *self._contents(self.weights if fp32 else {}))

    def read(self, data: Any, **options: Any) -> pl.DataFrame:
        """`data` as this model sees it."""
        read = self._reading(options)
        if not self.interval:
            return pl.concat(events.to_frame() for events in self.pipeline.read_events(data, read))
        return self.pipeline.named(reading.load(data, read, self.pipeline.targets), read)

    def predict(
        self,
        data: Any,
        since: Time = None,
        *,
        precision: str = "int8",
        returns: bool = False,
        future: Any = None,
        every: str | None = None,
        **options: Any,
    ) -> pl.DataFrame:
        """A row for each step of each origin from `since` on, or else of each series' last.

        Quantiles are in the target's units, or with `returns` in cumulative log returns. For ticks,
        `every`, such as "100ms", keeps only the first origin in each span of that length.
        """
        chunks = self.predict_chunks(
            data, since, precision=precision, returns=returns, future=future, every=every, **options
        )
        table = pl.concat(chunks, rechunk=False)
        return table if table["series"].is_sorted() else table.sort("series", maintain_order=True)

    def predict_chunks(
        self, data: Any, since: Time = None, *, returns: bool = False, **options: Any
    ) -> Iterator[pl.DataFrame]:
        """`predict`'s table a part at a time, for one too large to hold."""
        table = self.pipeline.featurizer.target_table
        if returns and (
            others := [name for name, own in zip(self.targets, table, strict=True) if not own.logs]
        ):
            raise ConfigError(f"returns are for price, low and high models; this one forecasts {others[0]}")
        return as_frames(self.forecasts(data, since, **options), self.pipeline, returns=returns)

    def forecasts(
        self,
        data: Any,
        since: Time = None,
        precision: str = "int8",
        future: Any = None,
        every: str | None = None,
        **options: Any,
    ) -> Iterator[Forecasts]:
        """`predict`'s numbers as arrays, a run of origins at a time."""
        if precision not in ("int8", "fp32"):
            raise ConfigError(f"precision must be int8 or fp32, not {precision!r}")
        runner = None
        if precision == "fp32":
            network = self.fp32()
            from tickcast.forecaster.fp32 import TorchStream

            runner = partial(TorchStream, network)
        known, span = self.pipeline.read_future(future, self._reading(options)), self._every(every)
        if not self.interval:
            chunks = self.pipeline.read_events(data, self._reading(options))
            return forecast_ticks(
                self.pipeline, chunks, None if since is None else parse_time(since), span, runner
            )
        frame = self.read(data, **options)
        return forecast(
            self.pipeline, frame, None if since is None else parse_bound(frame, since), known, runner
        )

    def stream(
        self,
        history: Any = None,
        state: PathLike | None = None,
        *,
        future: Any = None,
        positions: Any = None,
        every: str | None = None,
        **options: Any,
    ) -> Stream:
        """A stream, taken up from the snapshot `state` if it exists, or else warmed up on `history`.

        With `positions` it also gives their risk. `every` thins a tick model's updates, as in `predict`.
        """
        from tickcast.live.stream import Stream

        stream = Stream(
            self.pipeline,
            (self.checksum, self.former_checksum),
            self._reading(options),
            history,
            state,
            future,
            positions=positions,
            every=every,
        )
        for name, own in stream.series.states.items():
            if self.pipeline.warn_of_calendar(name, own.clock.due):
                break
        return stream

    def features(
        self,
        data: Any,
        since: Time = None,
        future: Any = None,
        target: str | None = None,
        every: str | None = None,
    ) -> dict[str, Features]:
        """Each series' network inputs, scales and outcomes, for every origin from `since` on.

        `target` chooses among several; the default is the first. `every` thins ticks, as in `predict`.
        """
        if (span := self._every(every)) or not self.interval:
            return self._tabulate_ticks(data, since, partial(wanted_origins, every=span))
        return self._tabulate(self.read(data), since, future, target, inputs=True)

    def outcomes(self, data: Any, since: Time = None, target: str | None = None) -> dict[str, Features]:
        """`features` without the inputs of bars or a panel, which take most of the room."""
        if not self.interval:
            return self.features(data, since)
        return self._tabulate(self.read(data), since, None, target, inputs=False)

    def explain(self, data: Any, since: Time = None, future: Any = None) -> Explanation:
        """Variable importance and attention by lag, averaged over origins from `since` on, and effects."""
        network, lookback = self.fp32(), self.config.lookback
        from tickcast.forecaster.explain import explain, one_for_each_row, sample

        if self.interval:
            frame = sample(self.read(data), since, lookback)
            tables = self._tabulate(frame, since, future, None, inputs=True, warm_up=lookback - 1)
        else:
            tables = self._tabulate_ticks(data, since, one_for_each_row)
        return explain(network, list(tables.values()), self.pipeline.featurizer)

    def risk(self, data: Any, positions: Any, since: Time = None, **options: Any) -> pl.DataFrame:
        """VaR and expected shortfall in currency, of each position and of `portfolio`."""
        from tickcast.forecaster.risk import risk

        return risk(self, data, positions, since, **options)

    def touch(
        self, data: Any, below: float, above: float, since: Time = None, **options: Any
    ) -> pl.DataFrame:
        """The chances that prices these distances from the origin's close are touched, and which is first."""
        from tickcast.forecaster.risk import touch

        return touch(self, data, below, above, since, **options)

    def _every(self, every: str | None) -> int | None:
        if every is not None and self.interval:
            raise ConfigError("every thins the forecasts of a tick model, and this one is not")
        return None if every is None else parse_interval(every)

    def _tabulate_ticks(self, data: Any, since: Time, choose: Callable[..., I64]) -> dict[str, Features]:
        tabulator, start = (
            Tabulator(self.pipeline.featurizer),
            -MAX_TIME if since is None else parse_time(since),
        )
        for events in self.pipeline.read_events(data, self.read_options):
            self.pipeline.check_series([events.series])
            tabulator.add(events, partial(choose, events=events, since=start))
        return tabulator.features()

    def _tabulate(
        self,
        frame: pl.DataFrame,
        since: Time,
        future: Any,
        target: str | None,
        *,
        inputs: bool,
        warm_up: int = 0,
    ) -> dict[str, Features]:
        pipeline, featurizer, tables = self.pipeline, self.pipeline.featurizer, {}
        if target not in (None, *self.targets):
            raise ConfigError(f"the model forecasts {', '.join(self.targets)}, not {target!r}")
        factory, place = SeriesFactory(featurizer), self.targets.index(target or self.target)
        run = factory.run(max(pipeline.check(frame).values(), default=1))
        known = future_covariates(pipeline.read_future(future, self.read_options), featurizer.columns.known)
        start = -MAX_TIME if since is None else parse_bound(frame, since)
        for series in featurizer.split(frame):
            state = SeriesState(factory, series.name, series.static)
            state.expect(known(series.name), series.known_inputs)
            first = max(int(np.searchsorted(series.time, start)) - warm_up, 0)
            tables[series.name] = tabulate(state, series, run, first, place, inputs=inputs)
        return tables

    def _contents(self, weights: Tensors) -> tuple[dict[str, Any], Tensors]:
        meta, tensors = file.pack(self.pipeline, self.read_options, self.training, weights)
        return meta | {"former_checksum": self.former_checksum}, tensors

    def _reading(self, options: dict[str, Any]) -> ReadOptions:
        check_options(options, ReadOptions)
        return replace(self.read_options, **options)


def load(path: PathLike, *, any_series: bool = False, events: Any = None) -> Forecaster:
    """Open a model file. With `any_series`, a market model also serves instruments that it never saw.

    `events` renews its calendar, as `Forecaster.with_events` does.
    """
    meta, tensors = load_tensors(path, "model", MIGRATIONS)
    try:
        model = _from_contents(meta, tensors, any_series)
    except ModelError as error:
        raise ModelError(f"{path} is not a valid model: {error}") from error
    return model if events is None else model.with_events(events)


def _from_contents(meta: dict[str, Any], tensors: Tensors, any_series: bool) -> Forecaster:
    pipeline, read, record, weights = file.unpack(meta, tensors)
    return Forecaster(
        replace(pipeline, any_series=any_series), read, record, weights, meta.get("former_checksum")
    )
