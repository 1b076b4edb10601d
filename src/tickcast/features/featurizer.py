"""All the fitted constants that turn bars into network inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tickcast.config import check_size
from tickcast.data.schedule import MAX_INTERVAL, Schedule
from tickcast.errors import ModelError
from tickcast.features.columns import Columns
from tickcast.features.market_source import MarketSource
from tickcast.features.rows import COLUMN, TARGETS, InputNames, Rows, Source
from tickcast.files import Tensors, prefixed, under


@dataclass(frozen=True, eq=False)
class Featurizer:
    """A series' code is its place in `series`, from 1. Code 0 stands for any other series."""

    target: int
    horizon: int
    series: tuple[str, ...]
    schedules: tuple[Schedule, ...]  # by code
    min_gap: int  # bars closer than this are of another size
    source: Source
    columns: Columns

    @property
    def market(self) -> bool:
        """Whether the data is bars rather than a panel."""
        return self.target != COLUMN

    @cached_property
    def codes(self) -> dict[str, int]:
        """The code of each fitted series."""
        return {name: code for code, name in enumerate(self.series, 1)}

    @cached_property
    def names(self) -> InputNames:
        """Every input: the built-in ones, then the user's."""
        own, columns = self.source.names, self.columns
        return InputNames(
            (*own.static, *columns.static.names, "series"),
            (*own.historical, *columns.past_names),
            (*own.known, *columns.known.names),
        )

    @property
    def network_sizes(self) -> dict[str, Any]:
        """The fields of `TFTConfig` that the inputs decide."""
        return {
            "prediction_horizon": self.horizon,
            **{f"num_{kind}_features": len(names) for kind, names in vars(self.names).items()},
            "static_categories": (*self.columns.static.sizes, len(self.series) + 1),
            "historical_categories": (*self.columns.observed.sizes, *self.columns.known.sizes),
            "known_categories": self.columns.known.sizes,
        }

    def rows(self, count: int) -> Rows:
        """Buffers for `count` bars."""
        return Rows.allocate(
            count,
            self.horizon,
            len(self.names.historical),
            len(self.names.known),
            len(self.columns.known.names),
        )

    def save(self) -> tuple[dict[str, Any], Tensors]:
        """Metadata and tensors for a model file."""
        source, tensors = self.source.save()
        tensors = prefixed("source", tensors)
        distinct = {schedule: i for i, schedule in enumerate(dict.fromkeys(self.schedules))}
        saved = [schedule.save() for schedule in distinct]
        for i, (_, tables) in enumerate(saved):
            tensors |= prefixed(f"schedule/{i}", tables)
        meta = {
            "target": TARGETS[self.target],
            "series": self.series,
            "schedules": [schedule for schedule, _ in saved],
            "schedule_of": [distinct[schedule] for schedule in self.schedules],
            "min_gap": self.min_gap,
            "source": source,
            "columns": self.columns.save(),
        }
        return meta, tensors

    @classmethod
    def load(cls, meta: Mapping[str, Any], tensors: Tensors, horizon: int) -> Featurizer:
        """The inverse of `save`, for untrusted input."""
        target, series = TARGETS.index(meta["target"]), tuple(map(str, meta["series"]))
        distinct = [
            Schedule.load(schedule, {n: tensors[f"schedule/{i}/{n}"] for n in Schedule.TABLES})
            for i, schedule in enumerate(meta["schedules"])
        ]
        schedules = tuple(distinct[i] for i in meta["schedule_of"])
        if len(schedules) != len(series) + 1 or len({(s.interval, s.months) for s in schedules}) != 1:
            raise ModelError("its schedules do not match its series")
        saved = meta["source"], under("source", tensors)
        sizes: dict[str, Any] = {"horizon": horizon, "codes": len(schedules)}
        columns = Columns.load(meta["columns"])
        source: Source
        if target == COLUMN:
            from tickcast.features.panel_source import PanelSource

            source = PanelSource.load(*saved, schedule=schedules[0], known=columns.known, **sizes)
        else:
            source = MarketSource.load(*saved, target=target, interval=schedules[0].interval, **sizes)
        min_gap = check_size("min_gap", meta["min_gap"], 1, MAX_INTERVAL)
        return cls(target, horizon, series, schedules, min_gap, source, columns)
