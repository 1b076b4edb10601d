"""Sizes, quantile levels and fit options. No heavy imports: the command line reads this."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import date
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

from tickcast.errors import ConfigError, InputError

DEFAULT_LEVELS = (0.01, 0.05, 0.1, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.9, 0.95, 0.99)
MARKET_TARGETS = ("price", "low", "high", "volatility", "volume", "cumulative_volume")
MAX_LEVELS = 255
MAX_CATEGORIES = 1_000_000
MAX_WAITING = 1 << 24  # served quantiles that a series holds until their outcomes are known

# Smallest and largest value of each size. The largest keep the engine's 32-bit sums exact.
SIZE_LIMITS = {
    "hidden_dim": (1, 2048),
    "prediction_horizon": (1, 1024),
    "lookback": (1, 8192),
    "num_static_features": (0, 4096),
    "num_historical_features": (1, 4096),
    "num_known_features": (0, 4096),
    "num_layers": (1, 16),
    "num_heads": (1, 64),
    "num_targets": (1, 16),
    "num_extra_outputs": (0, 16),
}


def option(default: Any, text: str) -> Any:
    """A dataclass field that is also a command-line option, with `text` as its help."""
    return field(default=default, metadata={"help": text})


def pick(options: Mapping[str, Any], kind: type) -> dict[str, Any]:
    """The entries of `options` that are fields of the dataclass `kind`."""
    return {f.name: options[f.name] for f in fields(kind) if f.name in options}


def check_options(options: Mapping[str, Any], *kinds: type) -> None:
    """Refuse a keyword that is a field of none of the dataclasses `kinds`."""
    names = [f.name for kind in kinds for f in fields(kind)]
    for unknown in options.keys() - names:
        raise ConfigError(f"there is no option {unknown!r}; the options are {', '.join(names)}")


def words(given: Any) -> tuple[str, ...]:
    """A word or a path, or a list of them, as a tuple of text."""
    return tuple(map(str, (given,) if isinstance(given, str | os.PathLike) else given))


def check_size(name: str, value: Any, low: int, high: int) -> int:
    """`value` as an int, if it is a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ConfigError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")
    return int(value)


def check_axes(name: str, shape: Sequence[int], sizes: Mapping[str, int | None]) -> None:
    """`shape` must have one axis for each of `sizes`, of that length, or of any length where it is None."""
    if len(shape) == len(sizes):
        for got, wanted in zip(shape, sizes.values()):  # noqa: B905  # a keyword would double the cost
            if wanted is not None and got != wanted:
                break
        else:
            return
    axes = ", ".join(axis if size is None else f"{axis}={size}" for axis, size in sizes.items())
    raise InputError(f"{name} must have the {len(sizes)}-D shape [{axes}], not {list(shape)}")


def check_levels(levels: Sequence[Any]) -> tuple[float, ...]:
    """`levels` as a tuple, if they rise strictly between 0 and 1."""
    check_size("the number of quantile levels", len(levels), 1, MAX_LEVELS)
    numbers = all(isinstance(level, Real) for level in levels)
    if not numbers or not all(a < b for a, b in pairwise((0, *levels, 1))):
        raise ConfigError(f"quantile levels must rise strictly between 0 and 1, not {list(levels)}")
    return tuple(float(level) for level in levels)


@dataclass(frozen=True)
class TFTConfig:
    """The sizes of a network.

    Give `levels`, or `num_quantiles=n` for the levels i/(n+1), or neither for `DEFAULT_LEVELS`.
    The last `len(*_categories)` columns of each input are categorical: they hold codes from 0
    (unknown) to one less than the size given there, and count towards `num_*_features`.
    Each step's outputs are the quantiles of each target in turn, then `num_extra_outputs` plain numbers.
    """

    hidden_dim: int = 128
    prediction_horizon: int = 10
    num_quantiles: int = 0
    lookback: int = 60
    num_static_features: int = 5
    num_historical_features: int = 210
    num_known_features: int = 10
    num_layers: int = 2
    num_heads: int = 4
    dropout: float = 0.1
    levels: tuple[float, ...] = ()
    static_categories: tuple[int, ...] = ()
    historical_categories: tuple[int, ...] = ()
    known_categories: tuple[int, ...] = ()
    num_targets: int = 1
    num_extra_outputs: int = 0

    def __post_init__(self) -> None:
        clean: dict[str, Any] = {
            name: check_size(name, getattr(self, name), *limits) for name, limits in SIZE_LIMITS.items()
        }
        count = check_size("num_quantiles", self.num_quantiles, 0, MAX_LEVELS)
        even = tuple((i + 1) / (count + 1) for i in range(count))
        clean["levels"] = check_levels(tuple(self.levels) or even or DEFAULT_LEVELS)
        clean["num_quantiles"] = len(clean["levels"])
        if count not in (0, clean["num_quantiles"]):
            raise ConfigError(f"num_quantiles is {count}, but {len(self.levels)} levels were given")
        if not 0 <= self.dropout < 1:
            raise ConfigError(f"dropout must be at least 0 and below 1, not {self.dropout!r}")
        for kind in ("static", "historical", "known"):
            name = f"{kind}_categories"
            clean[name] = tuple(check_size(name, n, 1, MAX_CATEGORIES) for n in getattr(self, name))
            if len(clean[name]) > clean[f"num_{kind}_features"]:
                raise ConfigError(f"{name} lists more columns than num_{kind}_features")
        for name, value in clean.items():
            object.__setattr__(self, name, value)

    @property
    def num_outputs(self) -> int:
        """How many numbers the network gives for each step."""
        return self.num_targets * self.num_quantiles + self.num_extra_outputs

    @property
    def head_dim(self) -> int:
        """Width of each attention head's queries and keys, and of the values that all share."""
        return -(-self.hidden_dim // self.num_heads)

    @property
    def center(self) -> int:
        """Index of the level nearest the median: the head builds the others outward from it."""
        return min(range(self.num_quantiles), key=lambda i: round(abs(self.levels[i] - 0.5), 12))


def embedding_dim(categories: int) -> int:
    """How many real columns stand for a categorical input with this many codes."""
    return min(8, max(2, categories.bit_length()))


@dataclass(frozen=True)
class FitOptions:
    """Everything that steers a fit. Each field is a keyword of `fit` and a command-line option."""

    until: str | date | int | None = option(None, "Fit on data before this time only.")
    target: tuple[str, ...] = option((), f"{', '.join(MARKET_TARGETS)}, or panel columns. Default: price.")
    horizon: int | tuple[str, ...] = option(
        10, "N steps, or a list such as 5m 1h close. Default: 10, or for ticks 100ms 1s 10s."
    )
    lookback: int = option(60, "Bars that attention sees, and the warm-up.")
    levels: tuple[float, ...] = option(DEFAULT_LEVELS, "Quantile levels.")
    features: str = option("compact", "Market inputs: compact or wide.")
    calendar: str | None = option(None, "A pandas_market_calendars name, or none. Default: by symbol.")
    events: tuple[str, ...] = option(
        (), "Tables or .ics calendars of releases, or none. Default: US releases."
    )
    validation: float = option(0.1, "The share of the span, at its end, that is held out.")
    hidden: int = option(32, "Hidden size.")
    layers: int = option(2, "LSTM layers.")
    heads: int = option(2, "Attention heads.")
    dropout: float = option(0.2, "Dropout rate.")
    learning_rate: float = option(5e-3, "AdamW's learning rate.")
    weight_decay: float = option(0.3, "AdamW's weight decay.")
    direction_penalty: float | None = option(None, "On moving the median. Default: 0.015 for price, else 0.")
    batch_size: int = option(32, "Segments per step, over all ranks.")
    patience: int = option(10, "Validations without progress before stopping.")
    max_time: float | None = option(None, "Seconds to fit. Default: 300, or no limit with --max-steps.")
    max_steps: int | None = option(None, "Optimiser steps to stop after. The refit adds a quarter more.")
    seed: int = option(0, "Seed of the weights and the batches.")
    device: str = option("auto", "auto, cpu or cuda.")
    checkpoint: str | None = option(None, "File that holds the run's progress.")
    resume: bool = option(False, "Go on from the checkpoint.")
    init: str | None = option(None, "A model file to fine-tune.")
    any_series: bool = option(False, "With --init: also fine-tune on instruments that the model never saw.")
    progress: bool = option(True, "Show progress on stderr.")

    def __post_init__(self) -> None:
        for name in ("target", "events"):
            object.__setattr__(self, name, words(getattr(self, name)))
        if isinstance(self.horizon, str | list | tuple):
            steps = words(self.horizon)
            count = len(steps) == 1 and steps[0].isdecimal()
            object.__setattr__(self, "horizon", int(steps[0]) if count else steps)
        if len(set(self.target)) < len(self.target):
            raise ConfigError(f"a target is named twice in {' '.join(self.target)}")
        object.__setattr__(self, "levels", check_levels(tuple(self.levels)))
        for name, size in _NETWORK_SIZES.items():
            check_size(name, self.network_sizes[size], *SIZE_LIMITS[size])
        check_size("batch_size", self.batch_size, 1, 1 << 20)
        check_size("patience", self.patience, 1, 1 << 30)
        check_size("seed", self.seed, 0, (1 << 32) - 1)
        if self.max_steps is not None:
            check_size("max_steps", self.max_steps, 1, 1 << 40)
        if self.steps**2 * len(self.levels) > MAX_WAITING:
            raise ConfigError(f"horizon squared, times the number of levels, must be at most {MAX_WAITING:,}")
        for name, valid, rule in (
            ("features", self.features in ("compact", "wide"), "compact or wide"),
            ("validation", 0 < self.validation < 1, "between 0 and 1"),
            ("dropout", 0 <= self.dropout < 1, "at least 0 and below 1"),
            ("learning_rate", self.learning_rate > 0, "positive"),
            ("weight_decay", self.weight_decay >= 0, "at least 0"),
            ("direction_penalty", (self.direction_penalty or 0) >= 0, "at least 0"),
            ("max_time", self.max_time is None or self.max_time > 0, "positive"),
        ):
            if not valid:
                raise ConfigError(f"{name} must be {rule}, not {getattr(self, name)!r}")

    @property
    def steps(self) -> int:
        """How many steps `horizon` names."""
        return len(self.horizon) if isinstance(self.horizon, tuple) else self.horizon

    @property
    def time_limit(self) -> float:
        """Seconds that the fit may take. A step count alone sets none, so that it repeats exactly."""
        return self.max_time or (float("inf") if self.max_steps else 300.0)

    @property
    def network_sizes(self) -> dict[str, Any]:
        """The fields of `TFTConfig` that these options set."""
        sizes = {size: getattr(self, name) for name, size in _NETWORK_SIZES.items()}
        return sizes | {"prediction_horizon": self.steps, "dropout": self.dropout, "levels": self.levels}


_NETWORK_SIZES = {
    "horizon": "prediction_horizon",
    "lookback": "lookback",
    "hidden": "hidden_dim",
    "layers": "num_layers",
    "heads": "num_heads",
}
