"""A forecast's whole distribution, from its quantiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from tickcast.compiled.jit import entry
from tickcast.compiled.struct import F64, I64, shifted
from tickcast.errors import InputError
from tickcast.risk.quantile_function import Side, integrate, levels_of, mass_below

_LEVEL_COLUMN = r"^q0\.\d+$"


@dataclass(frozen=True, eq=False, init=False)
class Distribution:
    """The distributions that `quantiles[..., level]` describe, with fitted tails beyond the outer levels.

    Each method broadcasts its argument against the leading axes. With a `tick`, outcomes lie on its
    multiples, so a price has a probability of its own.

    >>> Distribution([98.0, 100.0, 102.0], levels=[0.1, 0.5, 0.9]).cdf([99.0, 100.0])
    array([0.25, 0.5 ])
    """

    quantiles: F64
    levels: tuple[float, ...]
    tick: float

    def __init__(self, quantiles: ArrayLike, levels: Sequence[float], tick: float = 0.0) -> None:
        levels_of(levels := tuple(levels))
        if not 0 <= tick < np.inf:
            raise InputError(f"tick must be 0 or positive, not {tick!r}")
        vars(self).update(quantiles=checked_quantiles(quantiles, len(levels)), levels=levels, tick=tick)

    @classmethod
    def from_table(cls, table: pl.DataFrame, tick: float = 0.0) -> Distribution:
        """A distribution for each row of what `predict` gives."""
        columns = table.select(pl.col(_LEVEL_COLUMN))
        names = sorted(columns.columns, key=lambda name: float(name[1:]))
        if not names:
            raise InputError("the table has no columns of quantiles, such as q0.05")
        return cls(columns.select(names).to_numpy(), [float(name[1:]) for name in names], tick)

    @property
    def shape(self) -> tuple[int, ...]:
        """The leading axes."""
        return self.quantiles.shape[:-1]

    def __getitem__(self, index: Any) -> Distribution:
        axes = index if isinstance(index, tuple) else (index,)
        return Distribution(self.quantiles[*axes, :], self.levels, self.tick)

    def cdf(self, price: ArrayLike) -> F64:
        """The probability of an outcome at or below `price`."""
        return self._at_most(1, price)

    def at_least(self, price: ArrayLike) -> F64:
        """The probability of an outcome at or above `price`."""
        return self._at_most(-1, np.negative(price))

    def quantile(self, level: ArrayLike) -> F64:
        """The quantile at any level between 0 and 1. At one of `levels`, it is the one that was given."""
        return self._integrate(1, _shares(level))[0]

    def mean(self) -> F64:
        """The expected outcome."""
        return self._integrate(1, 1.0)[1]

    def shortfall(self, share: ArrayLike, *, upper: bool = False) -> F64:
        """The mean of the lowest `share` of outcomes, or with `upper` of the highest."""
        sign = -1 if upper else 1
        return sign * self._integrate(sign, _shares(share))[1] / share

    def _at_most(self, sign: int, value: ArrayLike) -> F64:
        if self.tick:  # a price on the grid stands for the whole tick around it
            value = (np.floor(np.divide(value, self.tick) + 1e-6) + 0.5) * self.tick
        return self._each(_masses, sign, value, outputs=1)[0]

    def _integrate(self, sign: int, level: ArrayLike) -> F64:
        return self._each(_integrals, sign, level, outputs=2)

    def _each(self, function: entry, sign: int, argument: ArrayLike, outputs: int) -> F64:
        rows = np.arange(self.quantiles.size // len(self.levels)).reshape(self.shape)
        try:
            rows, values = (part.copy() for part in np.broadcast_arrays(rows, np.asarray(argument, float)))
        except ValueError as error:
            raise InputError(
                f"the argument must be numbers that broadcast to {self.shape}: {error}"
            ) from None
        levels, out = levels_of(self.levels), np.empty((outputs, *rows.shape))
        side, other = (levels.lower, levels.upper)[::sign]
        function(side.address, other.address, self.quantiles, self.tick, rows.size, rows, values, out)
        return out


def checked_quantiles(quantiles: ArrayLike, count: int) -> F64:
    """`quantiles[..., count]` as compiled code needs them, if they are finite and in order."""
    array = np.ascontiguousarray(quantiles, np.float64)
    if array.shape[-1] != count:
        raise InputError(f"quantiles must have the {count} levels on their last axis, not {array.shape}")
    if not (np.isfinite(array).all() and (array[..., 1:] >= array[..., :-1]).all()):
        raise InputError("quantiles must be finite, and must not fall as the level rises")
    return array


def _shares(share: ArrayLike) -> F64:
    array = np.asarray(share, float)
    if not ((array > 0) & (array < 1)).all():
        raise InputError(f"a level must lie strictly between 0 and 1, not {share!r}")
    return array


@entry
def _masses(
    side: Side, other: Side, quantiles: F64, tick: float, count: int, rows: I64, values: F64, out: F64
) -> None:
    for i in range(count):
        out[i] = mass_below(side, other, shifted(quantiles, rows[i] * side.count), tick, values[i])


@entry
def _integrals(
    side: Side, other: Side, quantiles: F64, tick: float, count: int, rows: I64, levels: F64, out: F64
) -> None:
    for i in range(count):
        out[i], out[count + i] = integrate(
            side, other, shifted(quantiles, rows[i] * side.count), tick, levels[i]
        )
