"""Bars to the arrays that training draws from, split in time and purged by the horizon."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from tickcast.data.frames import stamps_of
from tickcast.errors import DataError
from tickcast.features.featurizer import Featurizer
from tickcast.features.outcomes import Outcomes
from tickcast.features.series import each_series
from tickcast.features.table import copy_rows
from tickcast.features.track import run_length, track_of
from tickcast.training.segments import Examples

MAX_INPUT_BYTES = 16 << 30
WARM_UPS = 4  # lookbacks of earlier rows that a held-out stretch runs over first
_HALF_CODES = 2048  # float16 holds whole numbers up to this
_MAX_TARGET = 1e4


@dataclass(frozen=True)
class Split:
    """The rows before the split, and those after it, each series' with some warm-up in front."""

    training: Examples
    held_out: Examples


def make_examples(
    featurizer: Featurizer, frames: Mapping[str, pl.DataFrame], split: int, lookback: int, seed: int
) -> Split:
    """No training target lies at or after `split`, and no held-out origin before it."""
    cuts = np.array([np.searchsorted(stamps_of(frame), split) for frame in frames.values()])
    lengths = np.array([len(frame) for frame in frames.values()])
    firsts = np.where(cuts < lengths, (cuts - WARM_UPS * lookback).clip(0), lengths)
    static = np.zeros((len(frames), len(featurizer.names.static)), np.float32)
    training, held_out = _allocate(featurizer, static, cuts, lengths - firsts)

    rows = featurizer.rows(run_length(featurizer, lengths.max()))
    outcomes = Outcomes.allocate(len(rows.time), featurizer.horizon)
    rng = np.random.default_rng(seed)
    for i, series in enumerate(each_series(pl.concat(frames.values(), rechunk=False), featurizer.columns)):
        track = track_of(featurizer, series)
        static[i] = track.static
        parts = [(_series(training, i), 0), (_series(held_out, i), firsts[i])]
        (before, _), (after, _) = parts
        purged = np.zeros(before.targets.shape, bool)
        for start, count in track.runs(series, rows, outcomes):
            # A price on a grid stands for the tick around it. Spreading it out gives the network a smooth
            # distribution to learn, whose quantiles round to those of the grid.
            decided = slice(outcomes.count)
            spread = outcomes.standardized[decided] + outcomes.grain[decided] * rng.uniform(
                -0.5, 0.5, outcomes.count
            )
            copy_rows(purged, 0, rows.times[:count] >= split, start)
            for part, first in parts:
                copy_rows(part.historical, first, rows.historical[:count], start)
                copy_rows(part.future, first, rows.future[:count], start)
                copy_rows(
                    part.weights,
                    first,
                    rows.scale[:count].mean(1) if featurizer.market else np.ones(count),
                    start,
                )
                outcomes.scatter(part.targets, first, spread.clip(-_MAX_TARGET, _MAX_TARGET))
        before.targets[purged] = np.nan
        after.targets[: max(cuts[i], lookback - 1) - firsts[i]] = np.nan
        _weigh(before.weights, after.weights)
    return Split(training, held_out)


def _allocate(featurizer: Featurizer, static: Any, *lengths: Any) -> list[Examples]:
    names, columns, horizon = featurizer.names, featurizer.columns, featurizer.horizon
    dtype = np.dtype(
        np.float16 if max((0, *columns.observed.sizes, *columns.known.sizes)) <= _HALF_CODES else np.float32
    )
    needed = int(np.sum(lengths)) * (
        (len(names.historical) + horizon * len(names.known)) * dtype.itemsize + 4 * horizon
    )
    if needed > MAX_INPUT_BYTES:
        raise DataError(
            f"the training inputs would take {needed / 2**30:.0f} GiB, and the limit is "
            f"{MAX_INPUT_BYTES >> 30}: use fewer bars, a coarser --interval or a shorter --horizon"
        )
    return [
        Examples(
            static,
            np.r_[0, counts.cumsum()],
            np.empty((counts.sum(), len(names.historical)), dtype),
            np.empty((counts.sum(), horizon, len(names.known)), dtype),
            np.full((counts.sum(), horizon), np.nan, np.float32),
            np.empty(counts.sum(), np.float32),
        )
        for counts in lengths
    ]


def _series(examples: Examples, i: int) -> Examples:
    rows = slice(*examples.offsets[i : i + 2])
    return Examples(examples.static[i], examples.offsets[i : i + 2], *(a[rows] for a in examples.arrays[2:]))


def _weigh(*scales: Any) -> None:
    """Turn a series' scales into loss weights, in place.

    Users feel the loss in the target's units, where each origin counts by its scale. The bounds keep a
    few wild days from being all that is learned.
    """
    typical = np.median(np.concatenate(scales)) + 1e-30
    for scale in scales:
        scale[:] = (scale / typical).clip(0.3, 6)
