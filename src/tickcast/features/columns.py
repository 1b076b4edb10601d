"""Users' own input columns, as numbers that the network can take.

A real column is standardised and bounded; one like a price, positive and of another size in each series,
in logs, where zero counts as missing. A missing value becomes the mean, and a flag says so if the training
data had any.
A category becomes its code, or 0 if it is missing or was never seen.
"""

import math
import warnings
from collections.abc import Mapping, Sequence, Sized
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from tickcast.compiled.jit import entry, inline
from tickcast.compiled.struct import F32, F64, I64, Struct
from tickcast.config import MAX_CATEGORIES
from tickcast.data.frames import BOOK
from tickcast.data.options import ReadOptions
from tickcast.errors import DataError, ModelError, TickcastWarning
from tickcast.features.rows import INPUT_LIMIT, bounded

RARE = 0.02  # of a column's rows: too few to decide its kind
_UNEVEN = 2.0  # series' means this far apart make a positive column count in logs
# A missing real input. The network takes it for the column's mean, and no number is standardised to it.
MISSING = -0.0


class Scales(Struct):
    """How to encode a group of columns: real ones, and then categorical ones that are codes already."""

    reals: int
    columns: int
    mean: F64  # [real], as the rest
    scale: F64
    flagged: I64
    logged: I64
    expected: I64  # whether a missing value is


@inline
def is_missing(encoded: float) -> bool:
    """Whether an encoded real input is `MISSING`."""
    return encoded == 0 and math.copysign(1.0, encoded) < 0


@entry
def standardize(scales: Scales, raw: F64, count: int, out: F32) -> int:
    """`raw[column, row]` to `out[row, input]`. Returns a column with an unexpected gap, or -1."""
    gap, at = -1, 0
    for row in range(count):
        for k in range(scales.columns):
            value = raw[k * count + row]
            if k >= scales.reals:
                out[at] = value
            elif math.isfinite(value) and (value > 0 or not scales.logged[k]):
                value = math.log(value) if scales.logged[k] else value
                out[at] = bounded((value - scales.mean[k]) / scales.scale[k]) + 0.0  # never -0.0
            else:
                out[at], gap = MISSING, gap if scales.expected[k] else k
            at += 1
            if k < scales.reals and scales.flagged[k]:
                out[at] = is_missing(out[at - 1])
                at += 1
    return gap


@dataclass(frozen=True)
class Real:
    """A column of numbers."""

    name: str
    mean: float
    scale: float
    flagged: bool
    logged: bool

    @classmethod
    def fit(cls, frame: pl.DataFrame, name: str) -> Real:
        """Learn the column's scale."""
        seen = frame.select("series", name).filter(pl.col(name).is_finite())
        values = seen[name].to_numpy()
        levels = seen.group_by("series").agg(pl.col(name).mean())[name].to_numpy()
        positive = len(values) and values.min() >= 0 and (values == 0).mean() < RARE
        logged = bool(positive and levels.max() > _UNEVEN * levels.min())
        values = np.log(values[values > 0]) if logged else values
        mean, scale = (float(values.mean()), float(values.std())) if len(values) else (0.0, 0.0)
        if len(values) and np.isin(values, (values.min(), values.max())).all():
            scale = max(scale, float(np.ptp(values)) / INPUT_LIMIT)  # so that a rare flag is not cut short
        return cls(name, mean, scale if scale > 1e-12 * abs(mean) else 1.0, len(values) < len(frame), logged)

    @property
    def gaps(self) -> str:
        """What counts as missing, for a message."""
        return "empty or not positive" if self.logged else "empty"

    @property
    def typical(self) -> float:
        """A value in the middle of those of training."""
        return math.exp(min(self.mean, 700)) if self.logged else self.mean

    def number(self, value: Any, *, column: bool) -> Any:
        """A value, or a column of them, as floats. A missing one is NaN."""
        try:
            if column:
                return np.asarray(value, np.float64)
            return math.nan if value is None else float(value)
        except TypeError, ValueError:
            raise DataError(
                f"the input {self.name} must hold one number a row, as it did in training"
            ) from None


@dataclass(frozen=True)
class Category:
    """A column of labels."""

    name: str
    labels: tuple[str, ...]

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        return {None: 0} | {label: code for code, label in enumerate(self.labels, 1)}

    def number(self, value: Any, *, column: bool) -> Any:
        """The code of a value, or those of a column."""
        if not column:
            if isinstance(value, Sized) and not isinstance(value, str):
                raise DataError(f"the input {self.name} must be one label, not a {type(value).__name__}")
            return self._codes.get(_label(value)) or self._coded([value])[0]
        distinct = value.unique()
        return value.replace_strict(distinct, self._coded(distinct), return_dtype=pl.Float64).to_numpy()

    def _coded(self, values: Any) -> list[int]:
        labels = [_label(value) for value in values]
        if unseen := sorted(set(labels) - self._codes.keys(), key=str):
            text = f"{self.name} has categories that training never saw, treated as unknown: {unseen[:5]}"
            warnings.warn(text, TickcastWarning, stacklevel=2)
        return [self._codes.get(label, 0) for label in labels]


def _label(value: Any) -> str | None:
    if isinstance(value, float):  # labels that look like numbers may be read as numbers
        return None if value != value else f"{value:.15g}"
    return None if value is None else str(value)


@dataclass(frozen=True)
class Group:
    """The columns of one role: the real ones, then the categorical ones."""

    reals: tuple[Real, ...] = ()
    categories: tuple[Category, ...] = ()

    @classmethod
    def fit(cls, frame: pl.DataFrame, names: Sequence[str]) -> Group:
        """Learn the scales and labels of `names`."""
        reals, categories = [], []
        for column in (frame[name] for name in names):
            if column.dtype == pl.String:
                labels = column.drop_nulls().unique().sort()
                if len(labels) >= MAX_CATEGORIES:
                    raise DataError(
                        f"{column.name} has {len(labels):,} categories; the limit is {MAX_CATEGORIES:,}"
                    )
                categories.append(Category(column.name, tuple(labels)))
            else:
                reals.append(Real.fit(frame, column.name))
        return cls(tuple(reals), tuple(categories))

    @classmethod
    def load(cls, meta: Mapping[str, Any]) -> Group:
        """The inverse of `asdict`, for untrusted input."""
        reals = tuple(
            Real(str(r["name"]), float(r["mean"]), float(r["scale"]), bool(r["flagged"]), bool(r["logged"]))
            for r in meta["reals"]
        )
        if not all(real.scale > 0 and np.isfinite(real.mean) for real in reals):
            raise ModelError("the scale of an input column is out of range")
        return cls(
            reals, tuple(Category(str(c["name"]), tuple(map(str, c["labels"]))) for c in meta["categories"])
        )

    @cached_property
    def columns(self) -> tuple[Real | Category, ...]:
        """All the columns, in the order of their inputs."""
        return (*self.reals, *self.categories)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each input."""
        reals = [name for r in self.reals for name in (r.name, f"{r.name}_missing")[: 1 + r.flagged]]
        return (*reals, *(category.name for category in self.categories))

    @property
    def real_inputs(self) -> int:
        """How many of the inputs are not codes."""
        return len(self.names) - len(self.categories)

    @property
    def sizes(self) -> tuple[int, ...]:
        """How many codes each categorical input has."""
        return tuple(len(category.labels) + 1 for category in self.categories)

    def encode(self, table: pl.DataFrame | Mapping[str, Any]) -> F32:
        """The inputs [row, input] of a frame, or of one row given as a mapping."""
        column = isinstance(table, pl.DataFrame)
        count = len(table) if column else 1
        raw, out = np.empty((len(self.columns), count)), np.empty((count, len(self.names)), np.float32)
        for k, own in enumerate(self.columns):
            raw[k] = own.number(table[own.name], column=column) if own.name in table else _absent(own.name)
        if self.columns and (gap := standardize.native(self._scales.address, raw, count, out)) >= 0:
            real = self.reals[gap]
            text = f"{real.name} is {real.gaps} in places, as it never was in training: its mean stands in"
            warnings.warn(text, TickcastWarning, stacklevel=2)
        return out

    @cached_property
    def _scales(self) -> Scales:
        return Scales(
            reals=len(self.reals),
            columns=len(self.columns),
            **{n: np.array([getattr(real, n) for real in self.reals], np.float64) for n in ("mean", "scale")},
            **{
                n: np.array([getattr(real, n) for real in self.reals], np.int64)
                for n in ("flagged", "logged")
            },
            expected=np.array([real.flagged or real.name in BOOK for real in self.reals], np.int64),
        )


def _absent(name: str) -> float:
    if name not in BOOK:
        raise DataError(f"the model needs the input {name}, which is not there")
    text = f"the model was fitted with {name}, which these bars lack: it is masked"
    warnings.warn(text, TickcastWarning, stacklevel=2)
    return math.nan


@dataclass(frozen=True)
class Columns:
    """A model's input columns in their three roles."""

    static: Group
    observed: Group
    known: Group

    @classmethod
    def fit(cls, frame: pl.DataFrame, options: ReadOptions) -> Columns:
        """The columns that `options` name, and those of the order book that `frame` has."""
        book = [
            n for n in BOOK if n in frame and n not in options.input_columns and frame[n].is_finite().any()
        ]
        for name in options.static:
            given = pl.col(name).fill_nan(None) if frame.schema[name].is_float() else pl.col(name)
            moving = frame.group_by("series").agg(given.drop_nulls().n_unique()).filter(pl.col(name) > 1)
            if len(moving):
                raise DataError(
                    f"{name} changes within {min(moving['series'])}, so it is not static: "
                    "name it under --observed or --known"
                )
        return cls(
            Group.fit(frame.unique("series", keep="first", maintain_order=True), options.static),
            Group.fit(frame, [*book, *options.observed]),
            Group.fit(frame, options.known),
        )

    @cached_property
    def order(self) -> I64:
        """How the observed inputs and then the known ones line up in a past row, where codes come last."""
        is_code = [np.arange(len(group.names)) >= group.real_inputs for group in (self.observed, self.known)]
        return np.argsort(np.concatenate(is_code), kind="stable")

    @property
    def past_names(self) -> tuple[str, ...]:
        """The name of each of a past row's inputs."""
        names = (*self.observed.names, *self.known.names)
        return tuple(names[i] for i in self.order)

    def save(self) -> dict[str, Any]:
        """Metadata for a model file."""
        return asdict(self)

    @classmethod
    def load(cls, meta: Mapping[str, Any]) -> Columns:
        """The inverse of `save`, for untrusted input."""
        return cls(*(Group.load(meta[role]) for role in ("static", "observed", "known")))
