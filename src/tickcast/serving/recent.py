"""The last rows that a stream took, in a ring, so that another model can be warmed on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson
import polars as pl

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F32, F64, I64, Struct, shifted
from tickcast.data.schedule import CLOSURE
from tickcast.data.ticks.events import ASK, BID
from tickcast.errors import DataError, ModelError, listed
from tickcast.features.columns import Columns, Group
from tickcast.features.featurizer import Featurizer
from tickcast.features.rows import Row
from tickcast.features.series import SeriesRows
from tickcast.files import Tensors, checked

if TYPE_CHECKING:
    from tickcast.serving.pipeline import Pipeline

_TIME, _CONTRACT, _VALUES = range(3)
_FEWEST_ROWS, _MOST_ROWS = 1 << 14, 1 << 16
_BUDGET = 64 << 20  # bytes, for all the series that were fitted on


def ring_rows(featurizer: Featurizer, lookback: int) -> int:
    """As many as the inputs remember, or fewer if the series are many."""
    share = _BUDGET // (8 * (_VALUES + featurizer.width) * len(featurizer.series))
    return max(min(max(featurizer.kind.memory, _FEWEST_ROWS), _MOST_ROWS, share), 4 * lookback)


def target_names(pipeline: Pipeline) -> tuple[str, ...]:
    """What a model forecasts: a market's targets, or a panel's columns."""
    return pipeline.featurizer.targets if pipeline.featurizer.kind.market else pipeline.targets


class Ring(Struct):
    """One series' rows: a stamp, a contract's number, the kind's fields, and the user's encoded inputs."""

    count: int  # rows so far
    next: int
    room: int
    fields: int
    width: int
    words: I64  # [row, width]
    values: F64  # `words`

    @classmethod
    def start(cls, featurizer: Featurizer, room: int) -> Ring:
        """With no row yet."""
        words = np.empty((room, _VALUES + featurizer.width), np.int64)
        sizes = {"room": room, "fields": len(featurizer.kind.layout.fields), "width": words.shape[1]}
        return cls.blank(words=words, values=words.view(np.float64), **sizes)

    def last(self, count: int | None = None) -> I64:
        """A copy of the last rows, oldest first: all that it holds, or at most `count`."""
        count = min(self.count, self.room, self.room if count is None else count)
        wrapped = self.words[self.room - max(count - self.next, 0) :]
        return np.concatenate([wrapped, self.words[max(self.next - count, 0) : self.next]])

    def fill(self, words: I64) -> None:
        """Hold these rows instead."""
        self.count = min(len(words), self.room)
        self.words[: self.count], self.next = words[len(words) - self.count :], self.count % self.room


@inline
def keep_row(ring: Ring, row: Row) -> None:
    """Write the row in hand over the oldest."""
    at, fields, width = ring.next * ring.width, ring.fields, ring.width
    ring.words[at + _TIME], ring.words[at + _CONTRACT] = row.time, row.contract
    values, given = shifted(ring.values, at + _VALUES), row.values
    for k in range(fields):
        values[k] = given[k]
    for k in range(width - _VALUES - fields):  # known inputs may have come from the table
        values[fields + k] = row.observed[k]
    ring.count, ring.next = ring.count + 1, ring.next + 1 if ring.next + 1 < ring.room else 0


@inline
def _back(ring: Ring, age: int) -> int:
    """Where the row starts that came so many before the latest."""
    return (ring.next - 1 - age) % ring.room * ring.width


@kernel
def mid_at(ring: Ring, origin: int, time: int) -> float:
    """In a ring of events, the mid in force at `time`. NaN across a roll or a closure, or if too old."""
    words, held = ring.words, min(ring.count, ring.room)
    low, age = 0, held
    while low < age:
        middle = (low + age) // 2
        low, age = (low, middle) if words[_back(ring, middle) + _TIME] <= time else (middle + 1, age)
    later = _back(ring, max(age - 1, 0))
    while age < held and words[_back(ring, age) + _TIME] >= origin:
        at = _back(ring, age)
        if words[at + _CONTRACT] != words[later + _CONTRACT] or words[later + _TIME] - origin > CLOSURE:
            break
        values = shifted(ring.values, at + _VALUES)
        if values[ASK] > values[BID]:
            return (values[BID] + values[ASK]) / 2
        age += 1
    return math.nan


@dataclass(frozen=True, eq=False)
class RecentSeries:
    """A copy of one series' ring, with all else that gives its rows a meaning."""

    name: str
    contracts: Sequence[str | None]
    static: F32  # the user's static columns, encoded
    ready: bool  # whether its warm-up was over
    words: I64

    @property
    def time(self) -> I64:
        """The rows' stamps."""
        return self.words[:, _TIME]

    @property
    def values(self) -> F64:
        """The rows' values."""
        return self.words.view(np.float64)[:, _VALUES:]


@dataclass(frozen=True, eq=False)
class Recent:
    """A stream's recent rows, which no longer depend on its model."""

    kind: str
    interval: int
    targets: tuple[str, ...]
    columns: Columns  # how the user's inputs were encoded
    series: Sequence[RecentSeries]

    def rows(self, own: RecentSeries, featurizer: Featurizer) -> SeriesRows:
        """A series' rows for a model of the same kind, whose inputs may be scaled in another way."""
        old, new, fields = self.columns, featurizer.columns, len(featurizer.kind.layout.fields)
        values, numbers = own.values, own.words[:, _CONTRACT]
        if values.shape[1] != fields + len(old.order):
            raise ModelError("the recent rows are damaged")
        rolls = np.diff(numbers, prepend=-1) != 0
        observed, known = np.split(values[:, fields:].astype(np.float32), [len(old.observed.names)], 1)
        rows = SeriesRows(
            *(own.name, own.time.copy(), list(values[:, :fields].T)),
            *(rolls.cumsum() - 1, [own.contracts[number] for number in numbers[rolls]]),
            *(own.static, observed, known),
        )
        if new == old:
            return rows
        fixed, moving = _decoded(old.static, own.static[None]), _decoded(old.observed, observed)
        moving |= _decoded(old.known, known)
        return replace(
            rows,
            static=_encoded(new.static, fixed, 1)[0],
            observed=_encoded(new.observed, moving, len(rows)),
            known=_encoded(new.known, moving, len(rows)),
        )

    def save(self) -> Tensors:
        """Arrays for a snapshot."""
        series = [(own.name, own.contracts, own.ready, len(own.words)) for own in self.series]
        meta = self.kind, self.interval, self.targets, self.columns.save(), series
        words = [own.words for own in self.series] or [np.zeros((0, _VALUES), np.int64)]
        static = np.array([own.static for own in self.series], np.float32)
        return {
            "meta": np.frombuffer(orjson.dumps(meta), np.uint8),
            "static": static.reshape(len(series), len(self.columns.static.names)),
            "words": np.concatenate(words),
        }

    @classmethod
    def load(cls, tensors: Tensors) -> Recent:
        """The inverse of `save`, for untrusted input."""
        words, text = (
            checked(tensors, "words", np.int64, (None, None)),
            checked(tensors, "meta", "B", (None,)),
        )
        try:
            kind, interval, targets, meta, entries = orjson.loads(text.tobytes())
            columns, ends = Columns.load(meta), np.cumsum([0, *(entry[-1] for entry in entries)])
            static = checked(tensors, "static", np.float32, (len(entries), len(columns.static.names)))
            series = [
                RecentSeries(name, list(contracts), own, bool(ready), words[slice(*span)])
                for (name, contracts, ready, _), own, span in zip(
                    entries, static, pairwise(ends), strict=True
                )
            ]
            if not all(map(_is_sound, series)):
                raise ValueError("a row has no series or contract")
            return cls(str(kind), int(interval), tuple(map(str, targets)), columns, series)
        except (LookupError, TypeError, ValueError) as error:
            raise ModelError(f"the snapshot's recent rows are damaged: {error}") from None


def _is_sound(own: RecentSeries) -> bool:
    numbers = own.words[:, _CONTRACT]
    named = isinstance(own.name, str) and all(isinstance(name, str | None) for name in own.contracts)
    return named and bool(((numbers >= 0) & (numbers < len(own.contracts))).all())


def _decoded(group: Group, inputs: F32) -> dict[str, Any]:
    """The columns that gave `inputs[row, input]`, to single precision and within the limit of an input."""
    named, columns = dict(zip(group.names, inputs.T.astype(np.float64), strict=True)), dict[str, Any]()
    for real in group.reals:
        own = named[real.name]
        values = np.where((own == 0) & np.signbit(own), np.nan, real.mean + real.scale * own)
        columns[real.name] = np.exp(values) if real.logged else values
    for category in group.categories:
        codes = np.nan_to_num(named[category.name]).clip(0, len(category.labels)).astype(np.int64)
        columns[category.name] = pl.Series([None, *category.labels], dtype=pl.String).gather(codes)
    return columns


def _encoded(group: Group, columns: dict[str, Any], count: int) -> F32:
    if lacking := [own.name for own in group.columns if own.name not in columns]:
        raise DataError(f"it needs inputs that the stream has not kept: {listed(lacking)}")
    return group.encode(pl.DataFrame(columns)) if group.columns else np.empty((count, 0), np.float32)
