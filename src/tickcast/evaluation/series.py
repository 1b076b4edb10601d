"""One series as a backtest sees it: its bars and their outcomes, in the units that are scored."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy.signal import lfilter

from tickcast.data.frames import UTC
from tickcast.data.options import DAY, HOUR, is_step
from tickcast.features.clock import is_closure

BASIS_POINTS = 1e4
PRICE_TARGETS = ("price", "low", "high")
VOLUME_TARGETS = ("volume", "cumulative_volume")


def unit_name(target: str) -> str:
    """What the losses and widths of `target` are measured in."""
    if target in VOLUME_TARGETS:
        return "units of volume"
    return "the target's units" if target == "column" else "basis points"


def to_score_units(target: str, values: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Values of the target, a row per origin, as they are scored.

    Prices become log returns from the origin's close `last`. Those and volatility are in basis
    points, so that series at different prices pool.
    """
    if target in PRICE_TARGETS:
        return BASIS_POINTS * np.log(values / last.reshape(-1, *[1] * (values.ndim - 1)))
    return BASIS_POINTS * values if target == "volatility" else values


def to_price(returns: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The prices at log returns, in basis points, from `last`."""
    return last * np.exp(returns / BASIS_POINTS)


def observe(target: str, bars: pl.DataFrame, suspect: np.ndarray | None = None) -> np.ndarray:
    """What baselines learn from each bar of one series: its return in basis points, volume or value.

    A `suspect` bar repeats the one before, so a bad print leaves no mark and a real jump comes a bar late.
    """
    if suspect is not None and suspect[1:].any():
        bars = bars[np.maximum.accumulate(np.where(suspect, 0, np.arange(len(bars))))]
    if target == "column":
        return bars["value"].fill_nan(None).forward_fill().to_numpy()
    if target in VOLUME_TARGETS:
        return bars["volume"].fill_nan(0).fill_null(0).to_numpy()
    same_contract = pl.col("contract").eq_missing(pl.col("contract").shift())
    before = pl.when(same_contract).then(pl.col("close").shift()).fill_null(pl.col("open"))
    return bars.select(BASIS_POINTS * (pl.col("close") / before).log()).to_series().to_numpy()


def running_mean(values: np.ndarray, half_life: float) -> np.ndarray:
    """The exponentially weighted mean of the values up to each row."""
    return pl.Series(values).ewm_mean(half_life=half_life).to_numpy()


def trailing_mean(values: np.ndarray, window: int) -> np.ndarray:
    """The mean of the last `window` values at each row, or of as many as there are."""
    return pl.Series(values, nan_to_null=True).rolling_mean(window, min_samples=1).to_numpy()


def time_of_day(stamps: np.ndarray, zone: str) -> np.ndarray:
    """Nanoseconds since midnight on the clocks of `zone`."""
    hour = stamps // HOUR
    hours = np.arange(hour.min(), hour.max() + 1) * HOUR
    local = pl.Series(hours).cast(UTC).dt.convert_time_zone(zone)
    offset = local.dt.replace_time_zone(None).dt.epoch("ns").to_numpy() - hours
    return (stamps + offset[hour - hour.min()]) % DAY


@dataclass(frozen=True)
class BacktestSeries:
    """N bars of one series, with H steps after each. Those from `since` on are the test span."""

    name: str
    target: str
    interval: int
    zone: str  # whose clocks the trading day follows
    tick: float  # 0 where there is none
    since: int
    origin: np.ndarray  # [N] ns
    last: np.ndarray  # [N] close or value
    observed: np.ndarray  # [N], see `observe`
    times: np.ndarray  # [N, H] ns
    outcome: np.ndarray  # [N, H] in score units; NaN where masked or not yet known
    suspect: np.ndarray | None = None  # [N] origins that the model's guard doubts, which have no outcomes
    least: np.ndarray | None = None  # [N] what a panel cannot fall below, or -Inf
    cycle: int = 0  # in the units of `origin`, where rows are numbered and so have no calendar
    # Where steps skip bars: their offsets, as the model has them, and every stamp at which a bar is due.
    offsets: tuple[int, ...] = ()
    scheduled: np.ndarray | None = None
    releases: np.ndarray | None = None  # [N, H] whether one lies between the origin and the step

    @property
    def start(self) -> int:
        """The first row of the test span."""
        return int(np.searchsorted(self.origin, self.since))

    @cached_property
    def training(self) -> np.ndarray:
        """[start, H] outcomes that a baseline may fit: purged of those that reach into the test span."""
        usable = (self.times[: self.start] < self.since) & ~np.isnan(self.observed[: self.start, None])
        return np.where(usable, self.outcome[: self.start], np.nan)

    def is_closure(self, gap: np.ndarray) -> np.ndarray:
        """Whether intraday bars this many nanoseconds apart have a closure between them."""
        return is_closure(gap, self.interval) & (self.interval < DAY)

    def beyond_closure(self, rows: np.ndarray) -> np.ndarray:
        """[n, H] whether a scheduled closure lies between the origin and the step."""
        return self._closures[rows]

    @cached_property
    def _closures(self) -> np.ndarray:
        at_steps, between = map(self.is_closure, self.gaps())
        return self.total(at_steps, between) > 0.5

    def gaps(self) -> tuple[np.ndarray, np.ndarray]:
        """The time since the bar before: of each step's bar [N, H], and of each of `scheduled`."""
        if self.scheduled is None:
            return np.diff(self.times, prepend=self.origin[:, None]), np.empty(0, np.int64)
        stamps = np.r_[self.origin[0], self.scheduled]
        before = np.maximum(stamps[self.scheduled.searchsorted(self.times)], self.origin[:, None])
        gap = np.where(self._unscheduled() > 0, self.interval, self.times - before)
        return gap, np.diff(stamps)

    def total(self, at_steps: np.ndarray, between: np.ndarray, decay: float = 1.0) -> np.ndarray:
        """[N, H] the sum over the bars after the origin, up to the step, the k-th weighing decay^(k - 1).

        `at_steps` [N, H] has the values of the steps' own bars, and `between` those of `scheduled`.
        """
        if self.scheduled is None:
            return np.cumsum(at_steps * decay ** np.arange(at_steps.shape[1]), axis=1)
        first, stop = self._skipped()
        onward = lfilter([1], [1, -decay], np.r_[0, between[::-1]])[::-1]
        left = decay ** (stop - first)
        return onward[first] + left * (at_steps * (1 + self._unscheduled()) - onward[stop])

    def bars_ahead(self, row: int) -> np.ndarray:
        """[H] how many scheduled bars after a row each of its steps is."""
        if self.scheduled is None:
            return np.arange(1, self.times.shape[1] + 1)
        passed = self.scheduled.searchsorted(np.append(self.origin[row], self.times[row]), "right")
        return np.maximum(passed[1:] - passed[0], np.maximum(self.offsets, 1))

    def _skipped(self) -> tuple[np.ndarray, np.ndarray]:
        """The span of `scheduled` that lies between each origin and step."""
        assert self.scheduled is not None
        return self.scheduled.searchsorted(self.origin[:, None], "right"), self.scheduled.searchsorted(
            self.times
        )

    def _unscheduled(self) -> np.ndarray:
        """[N, H] skipped bars that `scheduled` lacks, as on a holiday. Each counts as the step."""
        first, stop = self._skipped()
        return np.maximum(np.array(self.offsets) - 1 - (stop - first), 0)

    def across_release(self, rows: np.ndarray) -> np.ndarray:
        """[n, H] whether a release falls between the end of the origin's bar and the end of the step's."""
        return np.zeros(self.times[rows].shape, bool) if self.releases is None else self.releases[rows]

    @property
    def is_intraday(self) -> bool:
        """Whether its stamps have times of day."""
        return self.interval < DAY and not is_step(self.origin[-1])

    @cached_property
    def turbulence(self) -> np.ndarray:
        """[N] the recent size of the series' moves, over long enough to leave out the time of day."""
        moves = np.diff(self.observed, prepend=np.nan) if self.target == "column" else self.observed
        return trailing_mean(np.abs(moves), 20 if is_step(self.origin[-1]) else max(DAY // self.interval, 20))
