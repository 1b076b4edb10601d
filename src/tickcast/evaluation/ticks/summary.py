"""Every figure of a tick backtest, pooled over its folds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from tickcast import __version__
from tickcast.data.options import format_interval, format_time
from tickcast.evaluation.ticks.fold import TickFold
from tickcast.evaluation.ticks.horizon import Horizon, score_horizon
from tickcast.evaluation.ticks.sample import block_length
from tickcast.evaluation.ticks.verdict import judge


@dataclass(frozen=True)
class Fold:
    """One model, and the origins that it was scored on. Times are UTC."""

    checksum: str
    fitted_until: str
    first_origin: str
    last_origin: str
    origins: int


@dataclass(frozen=True, repr=False)
class TickSummary:
    """Every figure of a tick backtest."""

    verdict: str
    findings: list[str]  # its sentences, the headline first
    standing: str  # better, mixed, no better, worse or unknown
    notes: list[str]
    levels: list[float]
    series: list[str]
    origins: int
    sampled: float  # the share of the test's origins that was drawn
    blocks: int
    block_length: str
    folds: list[Fold]
    horizons: list[Horizon]
    version: str = __version__


def summarize(folds: Sequence[TickFold], notes: Sequence[str] = ()) -> TickSummary:
    """Pools the folds of a backtest, in order of time."""
    levels, durations = folds[-1].levels, folds[-1].horizons
    keys = pl.concat(fold.steps[0].origins.select("series", "origin") for fold in folds)
    length = block_length(origin := keys["origin"].to_numpy(), durations[-1])
    blocks = np.unique(origin // length, return_inverse=True)[1]
    horizons = [
        score_horizon(format_interval(duration), [fold.steps[step] for fold in folds], blocks, levels)
        for step, duration in enumerate(durations)
    ]
    standing, findings = judge(horizons)
    return TickSummary(
        verdict=" ".join(findings),
        findings=findings,
        standing=standing,
        notes=list(dict.fromkeys([*notes, *(note for fold in folds for note in fold.notes)])),
        levels=levels.tolist(),
        series=keys["series"].unique(maintain_order=True).to_list(),
        origins=len(keys),
        sampled=folds[-1].sampled,
        blocks=int(blocks.max()) + 1,
        block_length=format_interval(length),
        folds=[_fold(fold) for fold in folds],
        horizons=horizons,
    )


def _fold(fold: TickFold) -> Fold:
    origin = fold.steps[0].origins["origin"].to_numpy()
    until, first, last = map(format_time, (fold.until, origin.min(), origin.max()))
    return Fold(fold.checksum, until, first, last, len(origin))
