"""All the fitted constants that turn rows into network inputs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from tickcast.compiled.struct import F32, F64, I64
from tickcast.config import MAX_WAITING, check_size
from tickcast.data.options import SECOND
from tickcast.data.schedule import MAX_INTERVAL, Schedule
from tickcast.errors import ConfigError, ModelError, listed
from tickcast.features.columns import Columns
from tickcast.features.events import Events
from tickcast.features.kind import Kind, Setting, kind_named
from tickcast.features.rows import InputNames
from tickcast.features.series import SeriesRows, each_series
from tickcast.features.steps import in_order, typical_offsets
from tickcast.features.targets import Target
from tickcast.files import Tensors, prefixed, under

_QUICKEST_TICK_STEP = 10 * SECOND


@dataclass(frozen=True, eq=False)
class Featurizer:
    """A series' code is its place in `series`, from 1. Code 0 stands for any other series."""

    kind: Kind
    targets: tuple[str, ...]
    offsets: tuple[int, ...]  # of the steps
    series: tuple[str, ...]
    schedules: Sequence[Schedule]  # by code; none for ticks
    min_gap: int  # rows closer than this are of another size
    inputs: InputNames  # the built-in ones that the network takes
    columns: Columns

    @property
    def horizon(self) -> int:
        """How many steps there are."""
        return len(self.offsets)

    @property
    def interval(self) -> int:
        """The bar size in nanoseconds; 0 for ticks."""
        return self.schedules[0].interval if self.schedules else 0

    @property
    def width(self) -> int:
        """How many values a row has: the kind's fields, then the user's observed and known inputs."""
        return len(self.kind.layout.fields) + len(self.columns.order)

    @property
    def waiting(self) -> int:
        """How many of a series' origins can wait for their outcomes at once."""
        return self.kind.waiting(self.offsets)

    @property
    def overlaps(self) -> F64:
        """For each step, the square of how much more slowly than the quickest online calibration moves.

        Outcomes of far bars overlap, so each says less. A tick's near steps need little correction.
        """
        if self.schedules:
            return typical_offsets(self.offsets)
        return np.maximum(_QUICKEST_TICK_STEP / np.array(self.offsets), 1.0)

    @property
    def drifts(self) -> I64:
        """For each target of each step, whether its trends do not last."""
        return np.tile([target.drifts for target in self.target_table], self.horizon)

    @cached_property
    def codes(self) -> dict[str, int]:
        """The code of each fitted series."""
        return {name: code for code, name in enumerate(self.series, 1)}

    @cached_property
    def target_table(self) -> list[Target]:
        """The targets for compiled code."""
        return [Target.of(name, self.targets) for name in self.targets]

    @cached_property
    def names(self) -> InputNames:
        """Every input: the built-in ones, then the user's."""
        own, columns = self.inputs, self.columns
        return InputNames(
            (*own.static, *columns.static.names, "series"),
            (*own.historical, *columns.past_names),
            (*own.known, *columns.known.names),
        )

    @cached_property
    def places(self) -> dict[str, I64]:
        """For each role, where the network's inputs stand among all that a row has."""
        users: dict[str, Iterable[int]] = {
            "static": [],
            "historical": self.columns.order,
            "known": range(len(self.columns.known.names)),
        }
        places = {}
        for role, catalog in vars(self.kind.catalog).items():
            if unknown := [name for name in getattr(self.inputs, role) if name not in catalog]:
                raise ModelError(f"it takes inputs that this tickcast lacks: {listed(unknown)}")
            own = map(catalog.index, getattr(self.inputs, role))
            places[role] = np.array([*own, *(len(catalog) + k for k in users[role])], np.int64)
        return places

    @property
    def network_sizes(self) -> dict[str, Any]:
        """The fields of `TFTConfig` that the inputs and targets decide."""
        return {
            "prediction_horizon": self.horizon,
            "num_targets": len(self.targets),
            "num_extra_outputs": len(self.kind.extras),
            **{f"num_{role}_features": len(names) for role, names in vars(self.names).items()},
            "static_categories": (*self.columns.static.sizes, len(self.series) + 1),
            "historical_categories": (*self.columns.observed.sizes, *self.columns.known.sizes),
            "known_categories": self.columns.known.sizes,
        }

    def static(self, name: str, own: F32 | None) -> F32:
        """A series' static inputs. `own` are its static columns, encoded; by default at their means."""
        code = self.codes.get(name, 0)
        own = np.zeros(len(self.columns.static.names), np.float32) if own is None else own
        return np.concatenate([self.kind.static(code)[self.places["static"]], own, [code]], dtype=np.float32)

    def with_events(self, events: Events) -> Featurizer:
        """The same constants with another calendar."""
        if not self.kind.market:
            raise ConfigError("events are for market data. Give a panel's events as --known")
        kind: Any = self.kind
        return replace(self, kind=replace(kind, events=events))

    def split(self, frame: pl.DataFrame) -> Iterator[SeriesRows]:
        """The series of a loaded frame."""
        return each_series(frame, self.kind.layout.fields, self.columns)

    def save(self) -> tuple[dict[str, Any], Tensors]:
        """Metadata and tensors for a model file."""
        constants, tensors = self.kind.save()
        tensors = prefixed("source", tensors)
        distinct = {schedule: i for i, schedule in enumerate(dict.fromkeys(self.schedules))}
        saved = [schedule.save() for schedule in distinct]
        for i, (_, tables) in enumerate(saved):
            tensors |= prefixed(f"schedule/{i}", tables)
        meta = {
            "kind": self.kind.name,
            "source": constants,
            **{name: getattr(self, name) for name in ("targets", "offsets", "series", "min_gap")},
            "schedules": [schedule for schedule, _ in saved],
            "schedule_of": [distinct[schedule] for schedule in self.schedules],
            "inputs": asdict(self.inputs),
            "columns": self.columns.save(),
        }
        return meta, tensors

    @classmethod
    def load(cls, meta: Mapping[str, Any], tensors: Tensors) -> Featurizer:
        """The inverse of `save`, for untrusted input."""
        kind, series = kind_named(meta["kind"]), tuple(map(str, meta["series"]))
        targets, columns = tuple(meta["targets"]), Columns.load(meta["columns"])
        offsets = tuple(
            check_size("a step's offset", offset, -MAX_WAITING, MAX_INTERVAL) for offset in meta["offsets"]
        )
        if not set(targets) <= set(kind.targets) or not in_order(offsets):
            raise ModelError("its targets or steps are not valid")
        distinct = [
            Schedule.load(own, under(f"schedule/{i}", tensors)) for i, own in enumerate(meta["schedules"])
        ]
        schedules = tuple(distinct[i] for i in meta["schedule_of"])
        scheduled = kind.scheduled
        if (len(schedules), len({(s.interval, s.months) for s in schedules})) != (
            scheduled * (len(series) + 1),
            scheduled,
        ):
            raise ModelError("its schedules do not match its series")
        featurizer = cls(
            kind.load(
                meta["source"],
                under("source", tensors),
                Setting(offsets, len(series) + 1, schedules, columns),
            ),
            *(targets, offsets, series, schedules),
            check_size("min_gap", meta["min_gap"], 1, MAX_INTERVAL),
            InputNames(**{role: tuple(map(str, names)) for role, names in meta["inputs"].items()}),
            columns,
        )
        check_size("its waiting outcomes", featurizer.waiting * len(offsets), 1, MAX_WAITING)
        featurizer.places  # noqa: B018  # refuses an input that this version lacks
        return featurizer
