"""Every figure of a backtest, pooled over its folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from tickcast import __version__
from tickcast.data.options import format_interval, format_time, is_step
from tickcast.evaluation.coverage import Calibration, calibration
from tickcast.evaluation.fans import Fan
from tickcast.evaluation.fold import FoldResult
from tickcast.evaluation.score_table import FP32, MODEL, ScoreTable, merge
from tickcast.evaluation.scores import band
from tickcast.evaluation.series import unit_name
from tickcast.evaluation.significance import time_blocks
from tickcast.evaluation.skill import Scores, Skill, compare, ratio, score
from tickcast.evaluation.value_at_risk import RiskTest, describe
from tickcast.evaluation.verdict import Verdict, judge
from tickcast.features.steps import CLOSE

_TIMELINE_POINTS = 150


@dataclass(frozen=True)
class Fold:
    """One model, and the origins that it was scored on. Times are UTC."""

    checksum: str
    fitted_until: str
    first_origin: str
    last_origin: str
    origins: int
    skill: float  # against the strongest baseline


@dataclass(frozen=True)
class Timeline:
    """The test span in consecutive stretches."""

    end: list[str]  # the last origin of each
    outcomes: list[int]
    coverage: list[float]  # of the 90% band
    loss: dict[str, list[float]]  # each forecaster's summed pinball loss


@dataclass(frozen=True, repr=False)
class Summary:
    """Every figure of a backtest."""

    verdict: str
    findings: Verdict
    notes: list[str]
    target: str
    units: str
    interval: str
    levels: list[float]
    horizon: int
    steps: list[str]  # how far ahead each is, such as "30m" or "close", if they skip bars
    series: list[str]
    origins: int
    outcomes: int
    blocks: int  # stretches of time that the intervals take as independent
    folds: list[Fold]
    scores: dict[str, Scores]  # of "model", each baseline, and "fp32" if it forecast every origin
    skill: dict[str, Skill]  # against each baseline
    int8_against_fp32: Skill | None
    calibration: Calibration
    timeline: Timeline
    fans: list[Fan]  # the last scored forecast of the first few series
    worst: Fan | None  # the forecast with the largest loss
    importance: list[dict[str, Any]]  # kind, input, weight
    attention: list[dict[str, Any]]  # lag, weight
    risk: list[RiskTest]  # of the portfolio and each position, if any were given
    other_targets: list[Summary]  # of a joint model
    version: str = __version__


def summarize(
    folds: Sequence[FoldResult],
    notes: Sequence[str] = (),
    risk: Sequence[RiskTest] = (),
    others: Sequence[Summary] = (),
) -> Summary:
    """Pools the folds of a backtest, in order of time. The last one's model is the one explained."""
    table, latest = merge([fold.table for fold in folds]), folds[-1]
    levels, horizon = latest.levels, table.scored.shape[1]
    blocks = _blocks(table)
    scores = {name: score(table, name, levels) for name in table.totals}
    skills = {name: compare(table, name, blocks) for name in table.totals if name not in (MODEL, FP32)}
    skills = dict(sorted(skills.items(), key=lambda item: scores[item[0]].pinball))
    strongest = next(iter(skills))
    coverage = calibration(table, levels, blocks, latest.target)
    findings = judge(skills, strongest, coverage, latest.target, latest.inputs)
    lines = [f"{latest.target}: " * bool(others) + str(findings)]
    lines += [*(f"{other.target}: {other.verdict}" for other in others), *map(describe, risk[:1])]
    return Summary(
        verdict="\n".join(lines),
        findings=findings,
        notes=list(dict.fromkeys([*notes, *(note for fold in folds for note in fold.notes)])),
        target=latest.target,
        units=unit_name(latest.target),
        interval=format_interval(latest.interval),
        levels=levels.tolist(),
        horizon=horizon,
        steps=_step_names(latest),
        series=table.origins["series"].unique(maintain_order=True).to_list(),
        origins=len(table.origins),
        outcomes=int(table.scored.sum()),
        blocks=int(blocks.max()) + 1,
        folds=[_fold(fold, strongest) for fold in folds],
        scores=scores,
        skill=skills,
        int8_against_fp32=_against_fp32(folds),
        calibration=coverage,
        timeline=_timeline(table, levels),
        fans=list(latest.gallery.latest.values()),
        worst=max((fold.gallery for fold in folds), key=lambda gallery: gallery.worst_loss).worst,
        importance=latest.importance,
        attention=latest.attention,
        risk=list(risk),
        other_targets=list(others),
    )


def _step_names(fold: FoldResult) -> list[str]:
    if fold.offsets[-1] == len(fold.offsets):
        return []
    if is_step(fold.until):
        return [str(offset) for offset in fold.offsets]
    return [CLOSE if offset < 0 else format_interval(offset * fold.interval) for offset in fold.offsets]


def _blocks(table: ScoreTable) -> np.ndarray:
    return time_blocks(table.origins["origin"].to_numpy(), int(table.bars_ahead.max()))


def _against_fp32(folds: Sequence[FoldResult]) -> Skill | None:
    tables = [fold.with_fp32 for fold in folds if fold.with_fp32]
    return compare(table := merge(tables), FP32, _blocks(table)) if tables else None


def _fold(fold: FoldResult, strongest: str) -> Fold:
    origin, losses = fold.table.origins["origin"].to_numpy(), fold.table.losses
    skill = 1 - ratio(float(losses[MODEL].sum()), float(losses[strongest].sum()))
    until, first, last = map(format_time, (fold.until, origin.min(), origin.max()))
    return Fold(fold.checksum, until, first, last, len(origin), float(skill))


def _timeline(table: ScoreTable, levels: np.ndarray) -> Timeline:
    blocks = time_blocks(table.origins["origin"].to_numpy(), horizon=1)
    stretch = blocks // (blocks.max() // _TIMELINE_POINTS + 1)
    end = table.origins.group_by(pl.Series("stretch", stretch)).agg(pl.col("origin").max())["origin"].sort()
    outcomes = np.bincount(stretch, table.scored.sum(1))
    inside = table.ranks.inside(*band(levels)).sum(1, where=table.scored, dtype=float)
    return Timeline(
        end=[format_time(stamp) for stamp in end],
        outcomes=outcomes.astype(int).tolist(),
        coverage=ratio(np.bincount(stretch, inside), outcomes).tolist(),
        loss={loss.name: np.bincount(stretch, loss.to_numpy()).tolist() for loss in table.losses},
    )
