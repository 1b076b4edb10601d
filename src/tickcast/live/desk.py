"""A stream's positions: their VaR and shortfall after each bar, through the batch's own `Book`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from tickcast.errors import DataError, ModelError
from tickcast.files import Tensors, checked, prefixed, under
from tickcast.live.messages import log
from tickcast.live.notes import recent_rows, replay
from tickcast.risk.adapter import open_book, price_forecasts
from tickcast.risk.forecasts import Figures, as_table
from tickcast.risk.measures import NAMES
from tickcast.risk.positions import PORTFOLIO, read_positions
from tickcast.serving.batch import Forecasts
from tickcast.serving.monitored import MonitoredSeries

_ARRAYS = ("origin", "known_at", "suspect", "times", "values")


class Desk:
    """`positions` is whatever `read_positions` takes."""

    _latest: dict[str, Figures]

    def __init__(self, series: MonitoredSeries, positions: Any, tz: str | None) -> None:
        self._series, self.positions = series, read_positions(positions, tz)
        self.held = frozenset(self.positions.series)
        series.pipeline.check_series(self.held)
        self._start()

    def follow(self, name: str) -> list[Figures]:
        """After a series' bar: its own figures, then each row of the portfolio's that this completes."""
        if name not in self.held or not (forecast := self._series.latest(name)):
            return []
        if name in self._latest and forecast.origin[0] <= self._latest[name].origin[0]:
            self._go_back(name)
        guard = self._series[name].guard.state
        if guard.chances and not guard.age:
            self._backups[name] = self.state()
        elif not guard.chances:
            self._backups.pop(name, None)
        return [row for part in self._update([forecast]) for row in _rows(part)]

    def learn(self, forecasts: Iterable[Forecasts]) -> None:
        """Take the forecasts of a history."""
        self._update(map(_unrefuted, forecasts))

    def advance(self, time: int | None) -> list[Figures]:
        """The portfolio's last row, if it still waits for bars that are over by `time`. None is the end."""
        if time is not None and any(row.known_at[0] > time for row in self._latest.values()):
            return []
        return [row for part in self._update([], wait=False) for row in _rows(part)]

    def table(self) -> pl.DataFrame:
        """The latest figures of each position, and of the portfolio."""
        if not self._latest:
            raise DataError("no position has had a forecast yet")
        names = *self.positions.series, PORTFOLIO
        return as_table([self._latest[name] for name in names if name in self._latest])

    def state(self) -> Tensors:
        """A copy of the running state."""
        state = prefixed("book", self._book.state())
        for place, name in enumerate((*self.positions.series, PORTFOLIO)):
            if row := self._latest.get(name):
                state |= prefixed(str(place), {key: getattr(row, key) for key in _ARRAYS})
        return state

    def restore(self, state: Tensors) -> None:
        """Go on from `state`, which is not trusted. Raises `ModelError` if it is of another book."""
        steps, latest = self._book.steps, {}
        kinds = np.int64, np.int64, np.bool_, np.int64, np.float64
        shapes = (1,), (1,), (1,), (1, steps), (1, steps, len(NAMES))
        for place, name in enumerate((*self.positions.series, PORTFOLIO)):
            if own := under(str(place), state):
                arrays = {
                    key: checked(own, key, kind, shape)
                    for key, kind, shape in zip(_ARRAYS, kinds, shapes, strict=True)
                }
                latest[name] = Figures(name, names=NAMES, **arrays)
        self._book.restore(under("book", state))
        self._latest = latest

    def resume(self, state: Tensors) -> None:
        """`restore`, or for a snapshot of another book or of none, learn from the stream's recent rows."""
        try:
            self.restore(state)
        except ModelError:
            log.info("the snapshot has no risk state of these positions: learning from its recent rows")
            scratch = MonitoredSeries(self._series.pipeline)
            scratch.expect(self._series.future)
            self.learn(replay(scratch, recent_rows(self._series), self.held))

    def _start(self) -> None:
        self._book = open_book(self._series.pipeline, self.positions)
        self._latest = {}
        self._backups: dict[str, Tensors] = {}  # from before a stamp that the guard may yet refute

    def _go_back(self, name: str) -> None:
        if backup := self._backups.pop(name, None):
            self.restore(backup)
        else:
            log.warning("%s: the risk state took a wrong stamp before the restart, so it starts anew", name)
            self._start()

    def _update(self, forecasts: Iterable[Forecasts], *, wait: bool = True) -> list[Figures]:
        runs = (price_forecasts(self._series.pipeline, run) for run in forecasts)
        parts = [part for part in self._book.update(runs, wait=wait) if len(part.origin)]
        for part in parts:
            self._latest[part.series] = _row(part, len(part.origin) - 1)
        return parts


def _row(part: Figures, place: int) -> Figures:
    return replace(part, **{key: getattr(part, key)[place : place + 1].copy() for key in _ARRAYS})


def _rows(part: Figures) -> Iterator[Figures]:
    return (_row(part, place) for place in range(len(part.origin)))


def _unrefuted(run: Forecasts) -> Forecasts:
    """Without the origins whose stamps a later row went back on."""
    kept = np.append(run.origin[:-1] < np.minimum.accumulate(run.origin[:0:-1])[::-1], True)
    if kept.all():
        return run
    arrays = {key: getattr(run, key)[kept] for key in ("origin", "known_at", "last", "times", "suspect")}
    return replace(
        run, contract=run.contract.filter(kept), quantiles=run.quantiles[..., kept, :, :], **arrays
    )
