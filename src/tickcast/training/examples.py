"""Rows to the arrays that training draws from, split in time and purged by the horizon."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tickcast.data.frames import stamps_of
from tickcast.errors import DataError
from tickcast.features.covariates import UNLISTED
from tickcast.features.featurizer import Featurizer
from tickcast.serving.faults import Rejections
from tickcast.serving.features import compact
from tickcast.serving.run import FORECAST, Run
from tickcast.serving.series import SeriesFactory, SeriesState
from tickcast.training.segments import Examples

MAX_INPUT_BYTES = 16 << 30
WARM_UPS = 4  # lookbacks of earlier rows that a held-out stretch runs over first
_HALF_CODES = 2048  # float16 holds whole numbers up to this
MAX_TARGET = 1e4


@dataclass(frozen=True)
class Split:
    """The rows before the split, and those after it, each series' with some warm-up in front."""

    training: Examples
    held_out: Examples


@dataclass(frozen=True)
class RowSplit(Split):
    """A split of bars or of a panel, with what it was made from."""

    frames: Mapping[str, pl.DataFrame]
    split: int


def make_examples(
    featurizer: Featurizer,
    frames: Mapping[str, pl.DataFrame],
    split: int,
    lookback: int,
    seed: int,
    spare: Examples | None = None,
) -> RowSplit:
    """No training target lies at or after `split`, and no held-out origin before it.

    `spare` are earlier training examples of the same rows. Their inputs are written over, to save memory.
    """
    cuts = np.array([np.searchsorted(stamps_of(frame), split) for frame in frames.values()])
    lengths = np.array([len(frame) for frame in frames.values()])
    firsts = np.where(cuts < lengths, (cuts - WARM_UPS * lookback).clip(0), lengths)
    static = np.zeros((len(frames), len(featurizer.names.static)), np.float32)
    training, held_out = allocate(featurizer, static, cuts, lengths - firsts)
    if spare:
        training = replace(training, historical=spare.historical, future=spare.future)

    factory, rng, market = SeriesFactory(featurizer), np.random.default_rng(seed), featurizer.kind.market
    run, rejections = factory.run(lengths.max()), Rejections(featurizer)
    for i, series in enumerate(featurizer.split(pl.concat(frames.values(), rechunk=False))):
        state = SeriesState(factory, series.name, series.static)
        state.expect(None, series.known_inputs)
        static[i] = state.static
        before, after = _series(training, i), _series(held_out, i)
        purged, unlisted = np.zeros((2, len(series), featurizer.horizon), bool)
        for rows in state.feed(series, run, np.ones(len(series), bool)):
            rejections.note(series, rows, run.status)
            origins, targets = run.flagged(FORECAST), dithered(run, rng)
            source = run.source[origins]
            purged[source] = run.origins.times[origins] >= split
            if market and featurizer.columns.known.names:  # inputs that stand in give away that no bar came
                unlisted[source] = np.logical_or.accumulate(run.coverage[origins] >= UNLISTED, 1)
            for part, first in ((before, 0), (after, firsts[i])):
                inside = (first <= source) & (source < first + len(part.targets))
                at, own = compact(source[inside] - first), compact(origins[inside])
                part.historical[at], part.future[at] = run.historical[own], run.future[own]
                part.weights[at] = run.origins.scale[own].mean(1) if market else 1
                run.outcomes.scatter(part.targets, first, targets)
        before.targets[(purged | unlisted)[: cuts[i]].repeat(len(featurizer.targets), 1)] = np.nan
        after.targets[unlisted[firsts[i] :].repeat(len(featurizer.targets), 1)] = np.nan
        after.targets[: max(cuts[i], lookback - 1) - firsts[i]] = np.nan
        weigh(before.weights, after.weights)
    if len(featurizer.targets) > 1:  # so that each target counts alike
        sample = training.targets[:: 1 + len(training.targets) // 200_000].reshape(
            -1, len(featurizer.targets)
        )
        size = np.nan_to_num(np.nanmean(np.abs(sample - np.nanmedian(sample, 0)), 0), nan=1.0).clip(0.02)
        for part in (training, held_out):
            part.weights[:] /= size / size.mean()
    return RowSplit(training, held_out, frames, split)


def dithered(run: Run, rng: np.random.Generator) -> Any:
    """A run's outcomes in the network's units, each spread over the tick around it.

    That gives the network a smooth distribution to learn, whose quantiles round to those of the grid.
    """
    outcomes, decided = run.outcomes, slice(run.outcomes.count)
    noise = outcomes.relative_tick[decided] * rng.uniform(-0.5, 0.5, outcomes.count)
    return (outcomes.standardized[decided] + noise).clip(-MAX_TARGET, MAX_TARGET)


def check_room(
    rows: int, past_inputs: int, step_inputs: int, steps: int, targets: int, itemsize: int = 2
) -> None:
    """Refuse training rows whose inputs would not fit in memory."""
    if (
        needed := rows * ((past_inputs + steps * step_inputs) * itemsize + 4 * steps * targets)
    ) > MAX_INPUT_BYTES:
        raise DataError(
            f"the training inputs would take {needed / 2**30:.0f} GiB or more, and the limit is "
            f"{MAX_INPUT_BYTES >> 30}: use fewer bars, a coarser --interval or a shorter --horizon"
        )


def allocate(featurizer: Featurizer, static: Any, *lengths: Any) -> list[Examples]:
    """Empty examples for each of `lengths`, which has a count of rows for each series."""
    names, columns, horizon, targets = (
        featurizer.names,
        featurizer.columns,
        featurizer.horizon,
        len(featurizer.targets),
    )
    dtype = np.dtype(
        np.float16 if max((0, *columns.observed.sizes, *columns.known.sizes)) <= _HALF_CODES else np.float32
    )
    check_room(
        int(np.sum(lengths)), len(names.historical), len(names.known), horizon, targets, dtype.itemsize
    )
    return [
        Examples(
            static,
            np.r_[0, counts.cumsum()],
            np.zeros((counts.sum(), len(names.historical)), dtype),
            np.zeros((counts.sum(), horizon, len(names.known)), dtype),
            np.full((counts.sum(), horizon * targets), np.nan, np.float32),
            np.zeros((counts.sum(), targets), np.float32),
        )
        for counts in lengths
    ]


def _series(examples: Examples, i: int) -> Examples:
    rows = slice(*examples.offsets[i : i + 2])
    return Examples(examples.static[i], examples.offsets[i : i + 2], *(a[rows] for a in examples.arrays[2:]))


def weigh(*scales: Any) -> None:
    """Turn a series' scales into loss weights, in place.

    Users feel the loss in the target's units, where each origin counts by its scale. The bounds keep a
    few wild days from being all that is learned.
    """
    typical = np.median(np.concatenate(scales), 0) + 1e-30
    for scale in scales:
        scale[:] = (scale / typical).clip(0.3, 6)
