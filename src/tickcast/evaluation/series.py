"""One series as a backtest sees it: its bars and their outcomes, in the units that are scored."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from tickcast.data.frames import UTC
from tickcast.data.options import DAY, HOUR, is_step
from tickcast.features.clock import is_closure

BASIS_POINTS = 1e4
PRICE_TARGETS = ("price", "low", "high")


def unit_name(target: str) -> str:
    """What the losses and widths of `target` are measured in."""
    return {"volume": "units of volume", "column": "the target's units"}.get(target, "basis points")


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


def observe(target: str, bars: pl.DataFrame) -> np.ndarray:
    """What baselines learn from each bar of one series: its return in basis points, volume or value."""
    if target == "column":
        return bars["value"].fill_nan(None).forward_fill().to_numpy()
    if target == "volume":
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
    least: np.ndarray | None = None  # [N] what a panel cannot fall below, or -Inf
    cycle: int = 0  # in the units of `origin`, where rows are numbered and so have no calendar
    releases: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # their times, sorted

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
        gap = np.diff(self.times[rows], prepend=self.origin[rows, None])
        return np.logical_or.accumulate(self.is_closure(gap), axis=1)

    def across_release(self, rows: np.ndarray) -> np.ndarray:
        """[n, H] whether a release falls between the end of the origin's bar and the end of the step's."""
        before = self.releases.searchsorted(self.origin[rows, None] + self.interval)
        return self.releases.searchsorted(self.times[rows] + self.interval) > before

    @property
    def is_intraday(self) -> bool:
        """Whether its stamps have times of day."""
        return self.interval < DAY and not is_step(self.origin[-1])

    @cached_property
    def turbulence(self) -> np.ndarray:
        """[N] the recent size of the series' moves, over long enough to leave out the time of day."""
        moves = np.diff(self.observed, prepend=np.nan) if self.target == "column" else self.observed
        return trailing_mean(np.abs(moves), 20 if is_step(self.origin[-1]) else max(DAY // self.interval, 20))
