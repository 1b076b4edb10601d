"""What `predict_horizons` returns, for NumPy arrays and torch tensors alike."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from math import isclose, log
from typing import Any, NamedTuple

from tickcast.config import TFTConfig
from tickcast.errors import ConfigError


class Interval(NamedTuple):
    """The two edges of a band, each [batch, horizon]."""

    lower: Any
    upper: Any


@dataclass(frozen=True)
class Horizons:
    """Forecasts [batch, horizon, levels] and their usual summaries, each [batch, horizon].

    Between trained levels, values are linear in logit(level). A summary that needs a level outside
    them raises `ConfigError`. The one exception is the 90% band, which is extrapolated when the
    levels reach at least from 0.1 to 0.9, as those of `num_quantiles=9` do.
    """

    quantiles: Any
    levels: tuple[float, ...]

    @classmethod
    def of(cls, outputs: Any, config: TFTConfig) -> Horizons:
        """The quantiles among a network's `outputs`. Several targets add an axis after the horizon."""
        quantiles = outputs[..., : config.num_targets * config.num_quantiles]
        if config.num_targets > 1:
            quantiles = quantiles.reshape(*outputs.shape[:-1], config.num_targets, config.num_quantiles)
        return cls(quantiles, config.levels)

    def at(self, level: float) -> Any:
        """The forecast at one level."""
        return interpolate(self.quantiles, self.levels, level)

    @property
    def predictions(self) -> Any:
        """The median."""
        return self.at(0.5)

    @property
    def confidence_intervals(self) -> Interval:
        """The 90% band, from level 0.05 to level 0.95."""
        read = _along_logit if _covers(self.levels, 0.1) and _covers(self.levels, 0.9) else interpolate
        return Interval(read(self.quantiles, self.levels, 0.05), read(self.quantiles, self.levels, 0.95))

    @property
    def uncertainty(self) -> Any:
        """The interquartile range."""
        return self.at(0.75) - self.at(0.25)


def interpolate(quantiles: Any, levels: Sequence[float], level: float) -> Any:
    """The value at `level` of `quantiles[..., levels]`, linear in logit(level) between trained levels."""
    if not _covers(levels, level):
        raise ConfigError(f"level {level:g} is outside the trained levels, {levels[0]:g} to {levels[-1]:g}")
    return _along_logit(quantiles, levels, level)


def _covers(levels: Sequence[float], level: float) -> bool:
    return levels[0] <= level <= levels[-1] or isclose(level, levels[0]) or isclose(level, levels[-1])


def _along_logit(quantiles: Any, levels: Sequence[float], level: float) -> Any:
    for index, trained in enumerate(levels):
        if isclose(level, trained):
            return quantiles[..., index]
    above = min(max(bisect_left(levels, level), 1), len(levels) - 1)
    low, high, wanted = (log(p / (1 - p)) for p in (levels[above - 1], levels[above], level))
    below = quantiles[..., above - 1]
    return below + (quantiles[..., above] - below) * ((wanted - low) / (high - low))
