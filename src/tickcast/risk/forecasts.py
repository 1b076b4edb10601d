"""What `risk/` takes and gives: runs of price forecasts as plain arrays, and rows of results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from zlib import crc32

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickcast.compiled.jit import kernel
from tickcast.compiled.struct import F64, I64
from tickcast.config import check_axes
from tickcast.data.frames import UTC
from tickcast.errors import InputError
from tickcast.risk.distribution import checked_quantiles


@dataclass(frozen=True, eq=False)
class PriceForecasts:
    """The forecasts from some consecutive origins of one series. Times are nanoseconds."""

    series: str
    levels: tuple[float, ...]
    tick: float  # 0 where there is none
    origin: I64
    known_at: I64
    last: F64  # [origin]: the close
    contract: I64  # [origin]: any number that changes at a roll, as `contract_code` does
    suspect: NDArray[np.bool_]  # [origin]
    next_bar: I64  # [origin]: the stamp of the next scheduled bar; with consecutive steps, `times[:, 0]`
    times: I64  # [origin, step]: in any order
    price: F64  # [origin, step, level]
    low: F64 | None = None  # as `price`, if the model has the target
    high: F64 | None = None

    def __post_init__(self) -> None:
        """Compiled code checks nothing, so every shape and type is settled here."""
        own = vars(self)
        check_axes("times", np.shape(self.times), {"origin": len(self.origin), "step": None})
        count, steps = np.shape(self.times)
        for name, kind in _BY_ORIGIN.items():
            own[name] = np.ascontiguousarray(own[name], kind)
            check_axes(name, own[name].shape, {"origin": count})
        own["times"], own["levels"] = np.ascontiguousarray(self.times, np.int64), tuple(self.levels)
        for name in ("price", "low", "high"):
            if own[name] is not None:
                own[name] = checked_quantiles(own[name], len(self.levels))
                check_axes(name, own[name].shape, {"origin": count, "step": steps, "level": None})
        if not (steps and np.isfinite(self.last).all() and (self.origin[1:] > self.origin[:-1]).all()):
            raise InputError(f"the forecasts of {self.series} need steps, finite closes and rising origins")


_BY_ORIGIN = {
    "origin": np.int64,
    "known_at": np.int64,
    "last": np.float64,
    "contract": np.int64,
    "suspect": np.bool_,
    "next_bar": np.int64,
}


def contract_code(name: str | None) -> int:
    """A number for a contract's name, the same in every process."""
    return crc32((name or "").encode())


def contract_codes(names: pl.Series) -> I64:
    """`contract_code` of each name."""
    runs = names.rle().struct.unnest()
    return np.repeat(np.array([contract_code(name) for name in runs["value"]], np.int64), runs["len"])


@dataclass(frozen=True, eq=False)
class Figures:
    """Some named figures for each origin and step of one series, or of the portfolio."""

    series: str
    origin: I64
    known_at: I64
    suspect: NDArray[np.bool_]
    times: I64  # [origin, step]
    names: tuple[str, ...]
    values: F64  # [origin, step, name]

    def __getitem__(self, name: str) -> F64:
        return self.values[..., self.names.index(name)]

    def since(self, start: int) -> Figures:
        """The origins at or after `start`."""
        return self.between(start, np.iinfo(np.int64).max)

    def between(self, start: int, stop: int) -> Figures:
        """The origins from `start` up to `stop`, exclusive."""
        rows = slice(*self.origin.searchsorted([start, stop]))
        return replace(self, **{name: getattr(self, name)[rows] for name in _ARRAYS})

    def table(self) -> pl.DataFrame:
        """A row for each origin and step."""
        count, steps = self.times.shape
        columns: Mapping[str, object] = {
            "series": pl.repeat(self.series, count * steps, eager=True),
            "origin": pl.Series(self.origin.repeat(steps)).cast(UTC),
            "known_at": pl.Series(self.known_at.repeat(steps)).cast(UTC),
            "step": np.tile(np.arange(1, steps + 1, dtype=np.int32), count),
            "time": pl.Series(self.times.ravel()).cast(UTC),
            **{name: self[name].ravel() for name in self.names},
            "suspect": self.suspect.repeat(steps),
        }
        return pl.DataFrame(columns)


_ARRAYS = ("origin", "known_at", "suspect", "times", "values")


def joined(parts: Sequence[Figures]) -> Figures:
    """Successive parts of one series as one."""
    arrays: dict[str, Any] = {name: np.concatenate([getattr(p, name) for p in parts]) for name in _ARRAYS}
    return replace(parts[0], **arrays)


def as_table(parts: Sequence[Figures]) -> pl.DataFrame:
    """The parts' tables, one after another."""
    return pl.concat([part.table() for part in parts], rechunk=False)


@kernel
def order_steps(times: I64, steps: int, order: I64) -> None:
    """Write the steps' indexes in order of time: late in the day, `close` comes before `1h`."""
    for step in range(steps):
        at = step
        while at and times[order[at - 1]] > times[step]:
            order[at] = order[at - 1]
            at -= 1
        order[at] = step
