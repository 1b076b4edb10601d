"""Events to training examples, in two passes and bounded memory.

The encoder takes a row for every 16 stamps, and an example has one origin for each row. So small data is
gone over in up to 16 *passes*, each of which gives every row another of its stamps, and once more in mirror
image. Of large data, evenly spread stretches are kept.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tickcast.compiled.struct import I64
from tickcast.config import FitOptions
from tickcast.data.intervals import main_span
from tickcast.data.options import MAX_TIME, ReadOptions, format_time, parse_time
from tickcast.data.ticks.events import Events
from tickcast.data.ticks.read import read_events
from tickcast.errors import ConfigError, DataError, TickcastWarning, listed
from tickcast.features.columns import Columns, Group
from tickcast.features.featurizer import Featurizer
from tickcast.features.kind import Setting
from tickcast.features.steps import parse_steps
from tickcast.features.ticks.kind import Ticks
from tickcast.features.ticks.state import STAMPS_PER_ROW, mirrored
from tickcast.forecaster.forecaster import Forecaster
from tickcast.serving.features import Features
from tickcast.serving.ticks import Tabulator, origins_of, rows_of
from tickcast.training.examples import MAX_TARGET, Split, weigh
from tickcast.training.prepared import Prepared
from tickcast.training.segments import ORIGINS, Examples

DEFAULTS: dict[str, Any] = {
    **{"horizon": ("100ms", "1s", "10s"), "hidden": 16, "layers": 1, "heads": 1, "lookback": 8},
    **{"learning_rate": 0.01, "direction_penalty": 0.0},
}
DEFAULT_SECONDS = 120.0
PACE = 100  # of the online width, in quantiles that were judged
_TRAINING_STEPS, _HELD_OUT_STEPS = 3_000_000, 120_000  # origins times steps, at most
_STRETCH = 256  # rows
_SAMPLED = 64  # one stamp in so many is kept for the split and the checks
_LEAST_STAMPS = 2000
_LITTLE_DATA = 500_000  # origins, under which dropout helps
_SMALLEST_SIZE = 0.02  # of a step's mean absolute target, by which its loss is divided


@dataclass
class _Census:
    """A series' origins, counted and sampled."""

    stamps: int = 0
    last: int = 0
    samples: list[Events] = field(default_factory=list)

    def add(self, events: Events) -> None:
        origins = origins_of(events)
        sampled = origins[-self.stamps % _SAMPLED :: _SAMPLED]
        self.samples.append(replace(events, time=events.time[sampled], values=events.values[sampled, :2]))
        self.stamps, self.last = self.stamps + len(origins), int(events.time[-1])

    @property
    def sample(self) -> Events:
        time, values = (np.concatenate([getattr(own, n) for own in self.samples]) for n in ("time", "values"))
        priced = np.isfinite(values).all(1)
        return replace(self.samples[0], time=time[priced], values=values[priced])


@dataclass(frozen=True)
class _Draw:
    """Which of a span's origins become examples."""

    passes: int
    share: float  # of the stretches

    @classmethod
    def of(cls, stamps: int, most: int) -> _Draw:
        rows = max(stamps / STAMPS_PER_ROW, 1)
        return cls(int(np.clip(most // rows, 1, STAMPS_PER_ROW)), min(most / rows, 1.0))

    def pass_of(self, ordinal: I64, side: int) -> I64:
        """The pass of each origin, given its number in its series, or -1 if it is not drawn."""
        row, place = np.divmod(ordinal, STAMPS_PER_ROW)
        turn = (place + (row * 2654435761 >> 13) + side * STAMPS_PER_ROW // 2) % STAMPS_PER_ROW
        kept = row // _STRETCH * self.share % 1 < self.share
        return np.where(kept & (turn < self.passes), turn, -1)


def with_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """A tick fit's options, but for those that the amount of data decides."""
    limit = {} if options.get("max_steps") else {"max_time": DEFAULT_SECONDS}
    return DEFAULTS | limit | {name: value for name, value in options.items() if value is not None}


def prepare_ticks(
    data: Any, fitting: FitOptions, read: ReadOptions, parent: Forecaster | None, given: Mapping[str, Any]
) -> Prepared:
    """`given` are the options that the user chose."""
    if unused := [*read.input_columns, *(set(fitting.target) - set(Ticks.targets))]:
        raise ConfigError(
            f"a tick model forecasts the mid from the book alone, so it takes no {listed(unused)}"
        )
    until = None if fitting.until is None else parse_time(fitting.until)

    def chunks() -> Iterator[Events]:
        for events in parent.pipeline.read_events(data, read) if parent else read_events(data, read):
            if count := int(np.searchsorted(events.time, MAX_TIME if until is None else until)):
                yield events[:count]

    census = _take_census(chunks, until)
    samples = [own.sample for own in census.values()]
    stamps = np.sort(np.concatenate([*(own.time for own in samples), [own.last for own in census.values()]]))
    stamps, total = stamps[main_span(stamps)], sum(own.stamps for own in census.values())
    split = int(np.quantile(stamps, 1 - fitting.validation, method="higher"))
    if parent:
        parent.pipeline.check_series(census)
    featurizer = parent.pipeline.featurizer if parent else _featurizer(samples, fitting)

    training, steps = round(total * (1 - fitting.validation)), featurizer.horizon
    sides = 2 if 2 * steps * training < STAMPS_PER_ROW * _TRAINING_STEPS else 1
    draws = (
        _Draw.of(training, _TRAINING_STEPS // (steps * sides)),
        _Draw.of(total - training, _HELD_OUT_STEPS // (steps * sides)),
    )
    with warnings.catch_warnings(action="ignore", category=TickcastWarning):  # the first pass gave them
        examples = _examples(featurizer, chunks(), census, split, draws, sides)
    # Weights are forgotten over about one epoch, so less data is regularised more.
    epoch = 2 * training / (fitting.batch_size * ORIGINS)
    chosen: dict[str, Any] = {
        "weight_decay": float(np.clip(1 / (fitting.learning_rate * epoch), 0.03, 2)),
        "dropout": 0.1 if 2 * training < _LITTLE_DATA else 0.0,
    }
    fitting = replace(fitting, **{name: value for name, value in chosen.items() if given.get(name) is None})
    return Prepared(
        featurizer, examples, fitting, read, until, int(stamps[0]), split, int(stamps[-1]), total, PACE
    )


def _take_census(chunks: Callable[[], Iterator[Events]], until: int | None) -> dict[str, _Census]:
    census: dict[str, _Census] = {}
    for events in chunks():
        census.setdefault(events.series, _Census()).add(events)
    where = "" if until is None else f" before {format_time(until)}"
    need = f"{_LEAST_STAMPS:,} stamps with a bid and an ask{where}"
    if not (long := {name: own for name, own in sorted(census.items()) if own.stamps >= _LEAST_STAMPS}):
        most = max((own.stamps for own in census.values()), default=0)
        raise DataError(f"too little history: a tick model needs {need}, and the longest series has {most:,}")
    if short := sorted(census.keys() - long.keys()):
        warnings.warn(
            f"left out of the fit, for having under {need}: {listed(short)}", TickcastWarning, stacklevel=2
        )
    return long


def _featurizer(samples: list[Events], fitting: FitOptions) -> Featurizer:
    offsets, columns = parse_steps(fitting.horizon, 0), Columns(Group(), Group(), Group())
    setting = Setting(offsets, len(samples) + 1, (), columns)
    kind = Ticks.fit([rows_of(own) for own in samples], setting, fitting)
    return Featurizer(
        kind, Ticks.targets, offsets, tuple(own.series for own in samples), (), 1, kind.catalog, columns
    )


def _examples(
    featurizer: Featurizer,
    chunks: Iterator[Events],
    census: Mapping[str, _Census],
    split: int,
    draws: tuple[_Draw, _Draw],
    sides: int,
) -> Split:
    tabulators, seen = [Tabulator(featurizer, np.float16) for _ in range(sides)], dict.fromkeys(census, 0)
    # By side and series: the times of the origins that were drawn, and their passes.
    drawn: dict[tuple[int, str], list[I64]] = {(side, name): [] for side in range(sides) for name in census}
    for events in (events for events in chunks if events.series in census):
        origins, name = origins_of(events), events.series
        ordinal, time = seen[name] + np.arange(len(origins)), events.time[origins]
        seen[name] += len(origins)
        for side, tabulator in enumerate(tabulators):
            early, late = (draw.pass_of(ordinal, side) for draw in draws)
            kept = (turn := np.where(time < split, early, late)) >= 0
            drawn[side, name].append(np.stack([time[kept], turn[kept]]))
            own = replace(events, values=mirrored(events.values)) if side else events
            tabulator.add(own, lambda _, chosen=origins[kept]: chosen)  # type: ignore[misc]

    training, held_out = list[list[Any]](), list[list[Any]]()
    for side, tabulator in enumerate(tabulators):
        for name, table in tabulator.features().items():
            times, turns = np.concatenate(drawn.pop((side, name)), 1)
            order = np.argsort(times, kind="stable")
            turn = turns[order[np.searchsorted(times, table.origin, sorter=order)]]
            weights = table.scale.mean(1)
            weigh(weights)
            purged = ((table.origin < split)[:, None] & (table.times >= split)) | table.suspect[:, None]
            targets = np.where(purged, np.nan, table.standardized.clip(-MAX_TARGET, MAX_TARGET))
            for parts, inside in ((training, table.origin < split), (held_out, table.origin >= split)):
                for rows in (np.flatnonzero(inside & (turn == k)) for k in range(STAMPS_PER_ROW)):
                    parts += [_series(table, targets, weights, rows)] * (len(rows) > 0)
    if not (training and held_out):
        raise DataError("too little history: the training or the held-out span has no origin")
    both = Split(_joined(training), _joined(held_out))
    # Long horizons overlap, so they teach less.
    size = np.nanmean(np.abs(np.concatenate([both.training.targets[::5], [np.ones(featurizer.horizon)]])), 0)
    by_step = (1 + np.array(featurizer.offsets) / 1e9) ** -0.25 / size.clip(_SMALLEST_SIZE)
    return Split(
        *(
            replace(own, weights=(own.weights[:, None] * by_step).astype(np.float32))
            for own in vars(both).values()
        )
    )


def _series(table: Features, targets: Any, weights: Any, rows: I64) -> list[Any]:
    arrays = table.historical[rows], table.future[rows], targets[rows].astype(np.float32), weights[rows]
    return [table.static[None], np.array([len(rows)]), *arrays]


def _joined(series: list[list[Any]]) -> Examples:
    static, lengths, *arrays = map(np.concatenate, zip(*series, strict=True))
    series.clear()
    return Examples(static, np.r_[0, lengths.cumsum()], *arrays)
