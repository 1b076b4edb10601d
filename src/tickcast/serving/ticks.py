"""Forecasts and features from chunks of events, in flat memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tickcast.compiled.jit import entry
from tickcast.compiled.struct import F64, I64, shifted
from tickcast.data.options import MAX_TIME, format_time
from tickcast.data.ticks.events import FIELDS, Events
from tickcast.errors import DataError
from tickcast.features.featurizer import Featurizer
from tickcast.features.rows import ENCODED
from tickcast.features.series import SeriesRows
from tickcast.features.ticks.stages import has_mid
from tickcast.serving.batch import Forecasts, feed, forecasts_of
from tickcast.serving.faults import Rejections
from tickcast.serving.features import Features
from tickcast.serving.pipeline import Pipeline
from tickcast.serving.run import DOUBTED, FORECAST, REPLAYED, Run
from tickcast.serving.series import SeriesFactory, SeriesState

RUN_EVENTS = 8192
_TABULATED_WAITING = 1 << 16  # origins within the longest horizon
_WIDTH = len(FIELDS)


@entry
def _find_origins(time: I64, values: F64, count: int, previous: int, every: int, out: I64) -> int:
    found, priced = 0, False
    for i in range(count):
        priced |= has_mid(shifted(values, i * _WIDTH))
        if priced and (i + 1 == count or time[i + 1] != time[i]):
            if every == 1 or time[i] // every != previous // every:
                out[found], found = i, found + 1
            previous, priced = time[i], False
    return found


def origins_of(events: Events, every: int | None = None, previous: int = -MAX_TIME) -> I64:
    """The last event of each stamp that has a mid.

    With `every`, only the first such stamp in each span of that length on the clock. `previous` is the last
    one before these events.
    """
    found, values = np.empty(len(events), np.int64), np.ascontiguousarray(events.values, np.float64)
    time = np.ascontiguousarray(events.time, np.int64)
    return found[: _find_origins(time, values, len(found), previous, every or 1, found)]


def rows_of(events: Events) -> SeriesRows:
    """Events as a series' state takes them."""
    none, contract = np.empty((len(events), 0), np.float32), np.broadcast_to(np.int64(0), len(events))
    static = np.empty(0, np.float32)
    return SeriesRows(
        events.series, events.time, list(events.values.T), contract, [events.contract], static, none, none
    )


def wanted_origins(state: SeriesState, events: Events, every: int | None, since: int) -> I64:
    """`origins_of` the next events of a series, from `since` on."""
    inputs = state.struct.inputs.state
    origins = origins_of(events, every, inputs.mid_time if inputs.stamps else -MAX_TIME)
    return origins[events.time[origins] >= since]


def forecast_events(
    state: SeriesState, events: Events, run: Run, origins: I64, rejections: Rejections
) -> Iterator[Forecasts]:
    """Take a chunk of events, and forecast after these ones."""
    rows, wanted = rows_of(events), np.zeros(len(events), bool)
    wanted[origins] = True
    for _ in feed(state, rows, run, wanted, rejections):
        source = run.source[served := run.flagged(FORECAST)]
        if len(served := served[wanted[source] & (source != REPLAYED)]):
            yield forecasts_of(state, rows, run, served)


def forecast_ticks(
    pipeline: Pipeline, chunks: Iterable[Events], since: int | None, every: int | None, runner: Any = None
) -> Iterator[Forecasts]:
    """Forecast from every origin at or after `since`, or else from each series' last."""
    run, rejections = pipeline.factory.run(RUN_EVENTS), Rejections(pipeline.featurizer)
    states, latest, served = dict[str, SeriesState](), dict[str, Forecasts](), False
    warned = False
    for events in chunks:
        if (name := events.series) not in states:
            pipeline.check_series([name])
            states[name] = SeriesState(pipeline.factory, name, runner=runner)
        origins = (
            origins_of(events)[-1:] if since is None else wanted_origins(states[name], events, every, since)
        )
        for forecasts in forecast_events(states[name], events, run, origins, rejections):
            served, warned = True, warned or pipeline.warn_of_calendar(name, forecasts.times[-1, -1])
            if since is None:
                latest[name] = forecasts
            else:
                yield forecasts
    if not served:
        end = max((state.clock.time for state in states.values()), default=since or 0)
        if since is not None and since > end:
            raise DataError(f"the data ends at {format_time(end)}, before {format_time(since)}")
        raise DataError(
            f"too little history: the model needs about {pipeline.warm_up} stamps with a bid and an ask"
        )
    yield from (latest[name] for name in sorted(latest))
    rejections.warn()


class _Table:
    """One series' features, as they come."""

    def __init__(self, state: SeriesState) -> None:
        self.state, self.taken = state, 0
        self.row = np.zeros((1, len(state.featurizer.names.historical)), np.float32)  # the encoder's latest
        self.parts: list[dict[str, Any]] = []
        self.outcomes: list[tuple[Any, ...]] = []

    def add(self, events: Events, run: Run, origins: I64, dtype: Any) -> None:
        wanted = np.zeros(len(events), bool)
        wanted[origins] = True
        for _ in self.state.feed(rows_of(events), run, wanted, self.taken):
            own, encoded, outcomes = run.flagged(FORECAST), run.flagged(ENCODED), run.outcomes
            rows = np.concatenate([self.row, run.historical[encoded]])
            self.row = rows[-1:]
            if len(own):
                self.parts.append(
                    {
                        "source": run.source[own],
                        "origin": events.time[run.source[own] - self.taken],
                        "last": run.last[own],
                        "suspect": run.flags[own] & DOUBTED > 0,
                        **{name: getattr(run.origins, name)[own] for name in ("tick", "least", "times")},
                        **{name: getattr(run.origins, name)[own, :, 0] for name in ("center", "scale")},
                        "historical": rows[np.searchsorted(encoded, own, "right")].astype(dtype),
                        "future": run.future[own].astype(dtype),
                    }
                )
            names = "source", "column", "value", "standardized"
            self.outcomes.append(tuple(getattr(outcomes, name)[: outcomes.count].copy() for name in names))
        self.taken += len(events)

    def features(self) -> Features:
        arrays = {
            name: np.concatenate([part.pop(name) for part in self.parts]) for name in list(self.parts[0])
        }
        sources, (source, column, *values) = (
            arrays.pop("source"),
            map(np.concatenate, zip(*self.outcomes, strict=True)),
        )
        row = np.searchsorted(sources, source).clip(max=len(sources) - 1)
        own = sources[row] == source
        outcome, standardized = np.full((2, *arrays["times"].shape), np.nan)
        outcome[row[own], column[own]], standardized[row[own], column[own]] = (x[own] for x in values)
        return Features("mid", self.state.static, outcome=outcome, standardized=standardized, **arrays)


class Tabulator:
    """Collects the features of chosen origins. An origin's `historical` is the encoder's latest row."""

    def __init__(self, featurizer: Featurizer, dtype: Any = np.float32) -> None:
        self._factory, self._dtype = SeriesFactory(featurizer, waiting=_TABULATED_WAITING), dtype
        self._run, self._tables = self._factory.run(RUN_EVENTS), dict[str, _Table]()

    def add(self, events: Events, choose: Callable[[SeriesState], I64]) -> None:
        """Take a chunk of events. `choose` gives the origins among them, from their series' state."""
        if events.series not in self._tables:
            self._tables[events.series] = _Table(SeriesState(self._factory, events.series))
        table = self._tables[events.series]
        table.add(events, self._run, choose(table.state), self._dtype)

    def features(self) -> dict[str, Features]:
        """By series, for those that have an origin. The tabulator is then empty."""
        tables, self._tables = self._tables, {}
        return {name: table.features() for name, table in sorted(tables.items()) if table.parts}
