"""VaR and expected shortfall of a book of positions, for a whole history or a bar at a time."""

from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tickcast.compiled.struct import Struct
from tickcast.data.calendars import zone_offsets
from tickcast.data.options import MINUTE
from tickcast.errors import InputError, ModelError
from tickcast.files import Tensors, checked
from tickcast.risk.correlation import POINTS, Correlations
from tickcast.risk.forecasts import Figures, PriceForecasts
from tickcast.risk.measures import NAMES, WIDTH, unit_risk
from tickcast.risk.portfolio import HEAD, Bars, Latest, Portfolio, advance
from tickcast.risk.positions import PORTFOLIO, Positions, read_positions
from tickcast.risk.tracking import Tracking

_AS_GIVEN = ("origin", "known_at", "next_bar", "contract", "last", "times")


class Book:
    """Positions, and the running state that their portfolio's risk needs. A loss is positive.

    `positions` is whatever `read_positions` takes. Forecasts have `steps` steps, and bars last
    `interval` nanoseconds. Correlations have their time of day on the clocks of `zone`.
    Not for use by several threads at once.
    """

    def __init__(self, positions: Any, steps: int, interval: int, zone: str = "UTC") -> None:
        self.positions: Positions = read_positions(positions)
        self.steps, self.interval = steps, interval
        self._zones = np.ascontiguousarray(zone_offsets(zone).T, np.int64) * MINUTE
        self._codes = {series: code for code, series in enumerate(self.positions.series)}
        self._portfolio = self._start()

    def update(self, forecasts: Iterable[PriceForecasts], *, wait: bool = False) -> list[Figures]:
        """The figures of each position for these forecasts, then the portfolio's, which may have no rows.

        Each series' origins must come in order. Series that are not held are passed over. The portfolio
        has a row for each stamp at which any position has a bar, once all that are held have a forecast.

        A stream gives each bar as it comes, with `wait`: the portfolio's row then comes with the last bar
        that is due at its stamp, or with the first later bar, or from `update([])`. A bar that comes after
        its stamp's row counts from the next row on.
        """
        parts, newest = [], self._portfolio.latest.origin.copy()
        for run in forecasts:
            if (code := self._codes.get(run.series)) is None or not len(run.origin):
                continue
            if run.times.shape[1] != self.steps or run.origin[0] <= newest[code]:
                raise InputError(f"forecasts of {run.series} must have {self.steps} steps, and new origins")
            newest[code] = run.origin[-1]
            exposure = self.positions.exposure(run.series, run.known_at)
            losses, scale = unit_risk(run, exposure)
            own = {"series": np.full(len(scale), code), "suspect": run.suspect.astype(np.int64)}
            own |= {"scale": scale, "losses": losses, "exposure": exposure}
            parts.append(own | {name: getattr(run, name) for name in _AS_GIVEN})
        if not parts:
            return [self._advance(None, wait)]
        edges = list(accumulate((len(part["origin"]) for part in parts), initial=0))
        # A column at a time, so that each part's copy is freed as it goes.
        columns = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
        exposure = columns.pop("exposure")
        bars = Bars(
            order=columns["origin"].argsort(kind="stable"), side=np.where(exposure < 0, -1.0, 1.0), **columns
        )
        portfolio = self._advance(bars, wait)
        bars.losses *= np.abs(exposure)[:, None, None]
        return [*(self._position(bars, slice(*rows)) for rows in pairwise(edges)), portfolio]

    def state(self) -> Tensors:
        """A copy of the running state, as named arrays for a snapshot."""
        fields = {
            f"{group}/{name}": np.array(getattr(struct, name))
            for group, struct in _groups(self._portfolio).items()
            for name in struct.numba_type.fields
        }
        return fields | {"series": self._names()}

    def restore(self, tensors: Mapping[str, Any]) -> None:
        """Take up an untrusted `state` of a book of the same series. Their quantities may differ."""
        if not np.array_equal(tensors.get("series", ()), self._names()):
            raise ModelError("the saved risk state is of a book with other series")
        portfolio = self._start()
        for group, tracking in _rings(portfolio).items():
            while tracking.capacity < len(checked(tensors, f"{group}/stamp", np.int64, (None,))):
                tracking.grow()
        for group, struct in _groups(portfolio).items():
            for name in struct.numba_type.fields:
                blank = np.asarray(getattr(struct, name))
                saved = checked(tensors, f"{group}/{name}", blank.dtype, blank.shape)
                setattr(struct, name, saved.copy() if blank.ndim else saved.item())
        if not all(tracking.is_consistent() for tracking in _rings(portfolio).values()):
            raise ModelError("the saved risk state is not consistent")
        self._portfolio = portfolio

    def _names(self) -> Any:
        return np.frombuffer("\n".join(self.positions.series).encode(), np.uint8).copy()

    def _start(self) -> Portfolio:
        positions, count, steps = self.positions, len(self._codes), self.steps
        times = np.concatenate(list(positions.start.values()))
        owner = np.repeat(np.arange(count), [len(own) for own in positions.start.values()])
        order = times.argsort(kind="stable")
        return Portfolio(
            count=count,
            steps=steps,
            interval=self.interval,
            zones=self._zones.shape[1],
            zone_start=self._zones[0],
            zone_offset=self._zones[1],
            latest=Latest.start(count, steps),
            correlations=Correlations.start(count),
            tracking=Tracking.start(count, steps, corrects_var=True),
            position_tracking=[Tracking.start(1, steps, corrects_var=False) for _ in range(count)],
            changes=len(times),
            change_time=times[order],
            change_series=owner[order],
            change_exposure=np.concatenate(list(positions.exposures.values()))[order],
            applied=0,
            exposure=np.zeros(count),
            order=np.zeros(steps, np.int64),
            slots=np.zeros((steps, POINTS), np.int64),
            weight=np.zeros((count, steps)),
            variance=np.zeros(steps),
            gross=np.zeros(steps),
            moving=np.zeros(steps, np.int64),
            written=0,
        )

    def _position(self, bars: Bars, rows: slice) -> Figures:
        series, suspect = self.positions.series[bars.series[rows.start]], bars.suspect[rows] != 0
        return Figures(
            series,
            bars.origin[rows],
            bars.known_at[rows],
            suspect,
            bars.times[rows],
            NAMES,
            bars.losses[rows],
        )

    def _advance(self, bars: Bars | None, wait: bool) -> Figures:
        portfolio, count, rows, address = self._portfolio, 0, 1, 0
        if bars:
            stamps, address = bars.origin[bars.order], bars.address
            count, rows = len(stamps), 2 + int(np.count_nonzero(stamps[1:] != stamps[:-1]))
        heads, times = np.empty((rows, HEAD), np.int64), np.empty((rows, self.steps), np.int64)
        values = np.empty((rows, self.steps, WIDTH))
        portfolio.written = at = 0
        while (at := advance(portfolio.address, address, at, count, wait, heads, times, values)) >= 0:
            for tracking in _rings(portfolio).values():
                if tracking.rows - tracking.waiting.min() >= tracking.capacity:
                    tracking.grow()
        done = portfolio.written
        origin, known_at, suspect = heads[:done].T.copy()
        return Figures(PORTFOLIO, origin, known_at, suspect != 0, times[:done], NAMES, values[:done])


def _rings(portfolio: Portfolio) -> dict[str, Tracking]:
    own = {f"position{code}": tracking for code, tracking in enumerate(portfolio.position_tracking)}
    return {"tracking": portfolio.tracking, **own}


def _groups(portfolio: Portfolio) -> dict[str, Struct]:
    return {"latest": portfolio.latest, "correlations": portfolio.correlations, **_rings(portfolio)}
