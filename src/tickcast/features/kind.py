"""What a kind of data must offer: bars, ticks or a panel. Each has a folder, and is chosen once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar, NamedTuple, Self

import polars as pl

from tickcast.compiled.jit import call_at, entry
from tickcast.compiled.struct import F32, Code, Struct
from tickcast.config import FitOptions
from tickcast.data.frames import is_market
from tickcast.data.schedule import Schedule
from tickcast.features.columns import Columns
from tickcast.features.events import NO_EVENTS, Events
from tickcast.features.rows import InputNames, Row
from tickcast.features.series import SeriesRows
from tickcast.features.steps import reach
from tickcast.files import Tensors

_SPARE_ORIGINS = 4  # a row may come off schedule
_CLASSES = {"bars": "Bars", "panel": "Panel", "ticks": "Ticks"}


class Stages(Struct):
    """A kind's compiled code. Each takes a series' own struct and a `Row`, and returns a number."""

    screen: Code  # writes `last`, and returns the fault of the row's values, if any. It ignores the struct.
    update: Code  # takes the row in, writes `past` and `measures`, and returns what the row is to the network
    look_ahead: Code  # writes `ahead`, `center`, `scales` and `least`


@entry
def _stage(own: Struct, row: Row) -> int:
    raise NotImplementedError  # only its signature is used


call_stage = call_at(_stage)


@dataclass(frozen=True)
class Layout:
    """A kind's rows: their fields, and how far from the usual one may lie before the guard doubts it."""

    fields: tuple[str, ...]
    prices: tuple[str, ...]
    sizes: tuple[str, ...]
    relative: bool  # whether moves are measured as ratios
    suspect_move: float  # usual moves
    peak_move: float  # and times the largest move of late
    held_move: float  # usual moves of `last` that the next row may still refute, though they are not suspect
    suspect_skip: int = 5  # rows, or for ticks seconds, that pass with none


class Running(NamedTuple):
    """One series' running inputs."""

    struct: Struct  # for the kind's stages
    state: Struct  # all that changes, and nothing else: snapshots hold it. Finite, and safe at any value.


@dataclass(frozen=True)
class Setting:
    """What constants are fitted or loaded for. A series' code is its place from 1, or 0 if unknown."""

    offsets: tuple[int, ...]
    codes: int
    schedules: Sequence[Schedule]  # by code; none for ticks
    columns: Columns
    events: Events = NO_EVENTS  # the calendar to fit with


# Runs a series through the code that serves it, with these constants and this running state. It gives a
# `serving.run.Run`, and an iterator that fills it with one part of the series after another.
type Replay = Callable[[Kind, SeriesRows, Running], tuple[Any, Iterator[Any]]]


class Kind(ABC):
    """The fitted constants of a kind's built-in inputs."""

    name: ClassVar[str]
    noun: ClassVar[str]  # for messages
    layout: ClassVar[Layout]
    targets: ClassVar[tuple[str, ...]]  # the first is the default
    extras: ClassVar[tuple[str, ...]] = ()  # what the network gives each step besides quantiles
    scheduled: ClassVar[bool] = True
    least_inputs: ClassVar[tuple[int, int]]  # of a row and of a step, for refusing a fit that is too large
    market: ClassVar[bool]  # whether rows come only with trading, so that a price stands until the next
    events: Events = NO_EVENTS  # a field of each market kind

    @classmethod
    @abstractmethod
    def fit(cls, series: Sequence[SeriesRows], setting: Setting, options: FitOptions, replay: Replay) -> Self:
        """Fit on each series' training rows."""

    @classmethod
    @abstractmethod
    def load(cls, meta: Mapping[str, Any], tensors: Tensors, setting: Setting) -> Self:
        """The inverse of `save`, for untrusted input."""

    @abstractmethod
    def save(self) -> tuple[Mapping[str, Any], Tensors]:
        """Metadata and tensors for a model file."""

    @classmethod
    @abstractmethod
    def stages(cls) -> Stages:
        """The compiled code."""

    @property
    @abstractmethod
    def catalog(self) -> InputNames:
        """Every built-in input, in the order in which it is written. All are real."""

    def chosen(self, options: FitOptions) -> InputNames:
        """The inputs that a new model takes."""
        return self.catalog

    @property
    @abstractmethod
    def memory(self) -> int:
        """Rows after which the running state has forgotten its start."""

    def waiting(self, offsets: Sequence[int]) -> int:
        """How many of a series' origins can wait for their outcomes at once."""
        return reach(offsets) + _SPARE_ORIGINS

    @abstractmethod
    def static(self, code: int) -> F32:
        """A series' static inputs."""

    @abstractmethod
    def usual_move(self, code: int) -> float:
        """How far a series moved from row to row in training, or 0 if that is not known."""

    def tick(self, code: int) -> float:
        """The grid that a series' prices lie on, or 0."""
        return 0.0

    def price(self, code: int) -> float:
        """A series' typical price in training, or 0."""
        return 0.0

    @abstractmethod
    def start(self, code: int) -> Running:
        """A series' state before its first row."""

    @classmethod
    def history(cls, frame: pl.DataFrame) -> pl.DataFrame:
        """`frame` without the rows that only stand for times to come."""
        return frame


def kind_named(name: str) -> type[Kind]:
    """The class of a kind. Only its own folder is imported."""
    title = _CLASSES[name]
    return getattr(import_module(f"tickcast.features.{name}.kind"), title)


def kind_of(frame: pl.DataFrame) -> type[Kind]:
    """The kind of a loaded frame."""
    return kind_named("bars" if is_market(frame) else "panel")
