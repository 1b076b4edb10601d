"""The one owner of a series' running state."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tickcast.calibration.online import Calibration, Tracker
from tickcast.compiled.backup import Backup, transfer_state
from tickcast.compiled.jit import entry
from tickcast.compiled.struct import F32, I64, Struct
from tickcast.config import check_size
from tickcast.data.options import MAX_TIME
from tickcast.engine.advance import advance
from tickcast.engine.network import QuantizedTemporalFusionTransformer
from tickcast.features.clock import Clock
from tickcast.features.covariates import Covariates, KnownInputs
from tickcast.features.featurizer import Featurizer
from tickcast.features.kind import Running
from tickcast.features.outcomes import Pending
from tickcast.features.rows import Row
from tickcast.features.series import SeriesRows
from tickcast.features.steps import Steps, stamp_steps
from tickcast.features.units import Units
from tickcast.files import Tensors, checked, prefixed, under
from tickcast.serving.guard import Guard
from tickcast.serving.health import Monitor
from tickcast.serving.run import Run
from tickcast.serving.step import Model, Progress, Series, step

# A row writes only its own place in these, which a rollback gives up. So they need no backup.
_RINGS = ("pending/due", "pending/center", "pending/scale", "tracker/served", "tracker/tracked")


class SeriesFactory:
    """Makes the states of a model's series. With no network, they give only inputs and outcomes."""

    def __init__(
        self,
        featurizer: Featurizer,
        network: QuantizedTemporalFusionTransformer | None = None,
        calibration: Calibration | None = None,
        until: int = MAX_TIME,
        waiting: int | None = None,
    ) -> None:
        self.featurizer, self.network, self.calibration = featurizer, network, calibration
        self.waiting = waiting or featurizer.waiting
        config, places = network and network.config, featurizer.places
        self.sizes = (config.num_quantiles, config.num_outputs) if config else (0, 0)
        self.model = Model(
            stages=featurizer.kind.stages(),
            past_inputs=len(places["historical"]),
            past_places=places["historical"],
            step_inputs=len(places["known"]),
            step_places=places["known"],
            lookback=config.lookback if config else 0,
            until=until,
            outputs=self.sizes[1],
            levels=calibration and calibration.level,
            advance=advance if network else None,
            engine=network and network._runner.engine,
            units=Units.of(featurizer.targets, featurizer.horizon, self.sizes[0]),
        )

    def run(self, rows: int) -> Run:
        """Buffers for up to `rows` rows at a time."""
        return Run.of(self.featurizer, rows, self.waiting, *self.sizes)


class SeriesState:
    """All that a series remembers, from the guard to calibration.

    `static` are its encoded static columns. `runner` is a network to use in place of the INT8 one.
    """

    def __init__(
        self,
        factory: SeriesFactory,
        name: str,
        static: F32 | None = None,
        *,
        running: Running | None = None,
        runner: Any = None,
    ) -> None:
        featurizer = self.featurizer = factory.featurizer
        kind, columns, code = featurizer.kind, featurizer.columns, featurizer.codes.get(name, 0)
        self.name, self.static = name, featurizer.static(name, static)
        self.contracts: list[str | None] = []  # the clock knows each by its place here
        self.schedule = featurizer.schedules[code] if featurizer.schedules else None
        self.network = factory.network and factory.network.stream(self.static)
        self.runner = runner and runner(self.static)

        table, running = self.schedule.timetable if self.schedule else None, running or kind.start(code)
        clock, progress = Clock.start(table, featurizer.min_gap), Progress(encoded=0, flags=0)
        pending = Pending.start(
            table, kind.market, featurizer.target_table, featurizer.horizon, factory.waiting
        )
        tracker = factory.calibration and Tracker.start(factory.calibration, pending.size)
        self.clock = clock.state
        self.guard = Guard.start(kind.layout, featurizer.width, featurizer.interval, kind.usual_move(code))
        parts = {
            "clock": clock.state,
            "inputs": running.state,
            "pending": pending.state,
            "progress": progress,
        }
        self._arrays = _views(parts | ({"tracker": tracker.state} if tracker else {}))
        network = self.network and self.network._state
        lasting = [array for key, array in self._arrays.items() if key not in _RINGS]
        lasting += self.runner.arrays if self.runner else []
        lasting += [network.floats, network.memory.views()["seen"]] if network else []
        inputs = len(kind.layout.fields), len(columns.observed.names), len(columns.known.names)
        self.struct = Series(
            model=factory.model,
            guard=self.guard,
            backup=Backup.of(lasting),
            clock=clock,
            steps=Steps.of(table, featurizer.offsets),
            covariates=Covariates.of(table, *inputs) if len(columns.order) else None,
            inputs=running.struct,
            pending=pending,
            progress=progress,
            network=network and [network],
            tracker=tracker,
            monitor=None,
        )
        self.address = self.struct.address

    @property
    def monitor(self) -> Monitor:
        """The notes on a series that is monitored."""
        return self.struct.monitor

    @property
    def is_warm(self) -> bool:
        """Whether the encoder has had its lookback."""
        return self.struct.progress.encoded >= self.struct.model.lookback

    @property
    def contract(self) -> str | None:
        """The contract of the last row."""
        return self.contracts[self.clock.contract] if self.clock.count else None

    @property
    def trusted_time(self) -> int:
        """The last stamp that the guard does not doubt."""
        guard = self.guard.state
        return guard.trusted if guard.chances and guard.suspect else self.clock.time

    def contract_code(self, contract: str | None) -> int:
        """The clock's number for a contract."""
        if contract not in self.contracts:
            self.contracts.append(contract)
        return self.contracts.index(contract)

    def times(self, row: Row) -> I64:
        """The time of each step after the last row. `row` is overwritten."""
        _stamp.native(self.address, row.address)
        return row.times.copy()

    def known_at(self, stamps: Any) -> Any:
        """When the rows with these stamps are complete."""
        return self.schedule.ends(stamps) if self.schedule else stamps

    def expect(self, future: KnownInputs | None, own: KnownInputs | None = None) -> None:
        """Take known inputs: a table of times to come, and those of rows that are about to be fed."""
        if (covariates := self.struct.covariates) and covariates.known:
            covariates.expect(future, own, self.clock.time, complete=not self.featurizer.kind.market)

    def feed(self, rows: SeriesRows, run: Run, wanted: Any, first: int = 0) -> Iterator[slice]:
        """Take `rows`, and forecast those that `wanted` marks. Yields each part while `run` holds it.

        Origins and outcomes number the rows from `first`.
        """
        low, high = (int(rows.contract[end]) for end in (0, -1)) if len(rows) else (0, 0)
        codes = np.array([self.contract_code(name) for name in rows.contracts[low : high + 1]])
        start, columns = 0, [*rows.values, *rows.observed.T, *rows.known.T]
        while count := min(len(run.time), len(rows) - start):
            part = slice(start, start + count)
            run.first, run.time[:count], run.wanted[:count] = first + start, rows.time[part], wanted[part]
            run.contract[:count] = codes[rows.contract[part] - low] if high > low else codes[0]
            for k, column in enumerate(columns):
                run.values[:count, k] = column[part]
            end = start + step(self.address, run.address, count)
            yield slice(start, end)
            start = end

    def state(self) -> Tensors:
        """A copy of all that changes, but for the table of known inputs and the backup."""
        own = {name: array.copy() for name, array in (self._arrays | _views(self.guard.parts)).items()}
        return (
            own | {"static": self.static} | prefixed("network", self.network.state() if self.network else {})
        )

    def backup(self) -> Tensors | None:
        """`state` as it was before the held row, if that may yet be refuted."""
        guard, backup = self.guard.state, self.struct.backup
        if not (guard.chances or guard.move or guard.size):
            return None
        now = np.empty_like(backup.copy)
        transfer_state(backup.address, now, True)
        transfer_state(backup.address, backup.copy, False)
        state = self.state()
        transfer_state(backup.address, now, False)
        return state

    def restore(self, state: Tensors, backup: Tensors | None) -> None:
        """Go on from what `state` and `backup` gave, which is not trusted."""
        for tensors in (backup or state, state):
            self.static = checked(tensors, "static", np.float32, self.static.shape)
            for name, array in (self._arrays | _views(self.guard.parts)).items():
                array[...] = checked(tensors, name, array.dtype, array.shape)
            if self.network:
                self.network.restore(under("network", tensors))
            check_size("a contract's number", self.clock.contract, 0, max(len(self.contracts) - 1, 0))
            if tensors is (backup or state):
                transfer_state(self.struct.backup.address, self.struct.backup.copy, True)
        check_size("a contract's number", self.guard.state.contract, 0, max(len(self.contracts) - 1, 0))


def _views(parts: dict[str, Struct]) -> Tensors:
    return {f"{part}/{name}": view for part, struct in parts.items() for name, view in struct.views().items()}


@entry
def _stamp(series: Series, row: Row) -> None:
    row.time = series.clock.state.time
    stamp_steps(series.steps, row)
