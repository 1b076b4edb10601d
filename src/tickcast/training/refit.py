"""The end of a fit: once early stopping and calibration have used the held-out span, it is trained on too."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tickcast.compiled.struct import F32
from tickcast.config import FitOptions
from tickcast.errors import TickcastWarning
from tickcast.features.featurizer import Featurizer
from tickcast.features.kind import Setting
from tickcast.features.panel.kind import Panel
from tickcast.training.examples import RowSplit, Split, make_examples
from tickcast.training.featurize import replayer
from tickcast.training.loop import Refit, Validate
from tickcast.training.prepared import Prepared
from tickcast.training.segments import Examples

_BLOCKS, _PROBED = 20, 5  # the held-out origins are cut into blocks, and one in so many is a probe
_LONG = 200  # held-out origins of a series


@dataclass(frozen=True)
class Newest:
    """The held-out examples in two parts: those to train on, and a probe that says how long to do so."""

    training: Examples
    probe: Examples | None  # None if there are too few

    @classmethod
    def of(cls, held_out: Examples) -> Newest:
        """The probe is spread over the span, and leaves its very end to be trained on.

        Long series may move together, so each gives the same parts of the span. Short ones go in whole.
        """
        scored = np.flatnonzero(np.isfinite(held_out.targets).any(1))
        if len(scored) < _BLOCKS:
            return cls(held_out, None)
        series = [own for own in np.split(scored, np.searchsorted(scored, held_out.offsets)) if len(own)]
        probed = np.zeros((len(held_out.targets), 1), bool)
        for rows in series if np.median(list(map(len, series))) >= _LONG else [scored]:
            probed[rows, 0] = np.arange(len(rows)) * _BLOCKS // len(rows) % _PROBED == _PROBED // 2
        return cls(
            *(replace(held_out, targets=np.where(own, held_out.targets, np.nan)) for own in (~probed, probed))
        )


class Ending:
    """Call it for a fit's `Refit`. With `linear`, that first replaces `featurizer` and `examples`.

    `validator` gives the function that scores a network on some examples.
    """

    def __init__(self, data: Prepared, validator: Callable[[Examples], Validate], *, linear: bool) -> None:
        self.featurizer, self.examples, self.fitting = data.featurizer, data.examples, data.fitting
        self.validator, self.linear = validator, linear

    def __call__(self) -> Refit:
        if self.linear:
            with warnings.catch_warnings(
                action="ignore", category=TickcastWarning
            ):  # the first pass gave them
                self.featurizer, self.examples = _refit_linear_parts(
                    self.featurizer, self.examples, self.fitting
                )
        newest = Newest.of(self.examples.held_out)
        return Refit(
            self.examples.training, newest.training, self.validator(newest.probe) if newest.probe else None
        )


def has_linear_parts(featurizer: Featurizer) -> bool:
    """Whether the center and scale are fitted regressions, rather than running means that adapt alone."""
    return isinstance(featurizer.kind, Panel)


def _refit_linear_parts(
    featurizer: Featurizer, examples: Split, fitting: FitOptions
) -> tuple[Featurizer, Split]:
    """A panel's effects, center and scale from all rows, and the examples again. The old ones are spoilt."""
    assert isinstance(featurizer.kind, Panel) and isinstance(examples, RowSplit)
    series = list(featurizer.split(pl.concat(examples.frames.values(), rechunk=False)))
    replay = replayer(lambda constants: replace(featurizer, kind=constants), max(map(len, series)))
    setting = Setting(featurizer.offsets, len(series) + 1, featurizer.schedules, featurizer.columns)
    refitted = replace(featurizer, kind=featurizer.kind.refit(series, setting, fitting.lookback, replay))
    rows = examples.frames, examples.split
    return refitted, make_examples(refitted, *rows, fitting.lookback, fitting.seed, examples.training)


def typical_move(before: F32, after: F32) -> F32:
    """How far the refit moved each quantile, given the errors [origin, column, level] on the same rows.

    Calibration corrects the held-out span's bias, so it must leave out what the refit has since learnt.
    """
    moves = before - after
    return np.nanmedian(np.where(np.isnan(moves).all(0), 0, moves), 0)
