"""How sharp and how accurate each forecaster was, and the model's skill against the others."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tickcast.evaluation.score_table import MODEL, ScoreTable
from tickcast.evaluation.scores import crps
from tickcast.evaluation.significance import Test, diebold_mariano, skill_interval

LABELS = {
    MODEL: "this model",
    "fp32": "this model in FP32",
    "historical": "historical quantiles",
    "fhs": "filtered historical simulation",
    "fhs_tick": "filtered simulation on ticks",
    "garch": "GARCH",
    "har": "HAR",
    "lightgbm": "LightGBM",
    "activity": "the activity baseline",
    "imbalance": "the imbalance baseline",
    "yours": "your own forecasts",
    "naive": "the naive forecast",
    "seasonal_naive": "the seasonal naive forecast",
}


@dataclass(frozen=True)
class Scores:
    """One forecaster's means over all scored outcomes. Lower is better, coverage aside."""

    pinball: float
    crps: float
    sharpness: float  # the mean width of the 90% band
    coverage: float  # of that band
    pinball_by_step: list[float]
    pinball_by_level: list[float]
    pinball_by_step_and_level: list[list[float]]


@dataclass(frozen=True)
class Skill:
    """The share of another forecaster's pinball loss that the model saves. Above 0, the model is better."""

    skill: float
    low: float  # the 95% interval
    high: float
    diebold_mariano: Test  # of the model's loss minus the other's
    by_step: list[float]
    by_level: list[float]
    by_series: dict[str, float]


def ratio(top: np.ndarray | float, bottom: np.ndarray | float) -> np.ndarray:
    """top / bottom, and NaN where there is nothing to divide by."""
    return top / np.where(bottom, bottom, np.nan)


def score(table: ScoreTable, name: str, levels: np.ndarray) -> Scores:
    """The scores of the forecaster `name`."""
    totals, counts = table.totals[name], table.scored.sum(0)
    cells, by_level = ratio(totals.loss, counts[:, None]), totals.loss.sum(0) / counts.sum()
    return Scores(
        pinball=float(by_level.mean()),
        crps=float(crps(by_level, levels)),
        sharpness=float(totals.width.sum() / counts.sum()),
        coverage=float(totals.inside.sum() / counts.sum()),
        pinball_by_step=cells.mean(1).tolist(),
        pinball_by_level=by_level.tolist(),
        pinball_by_step_and_level=cells.tolist(),
    )


def compare(table: ScoreTable, name: str, blocks: np.ndarray) -> Skill:
    """The model against the forecaster `name`. `blocks` numbers each origin's block of time."""
    ours, theirs = table.totals[MODEL].loss, table.totals[name].loss
    our_blocks, their_blocks = (np.bincount(blocks, table.losses[who].to_numpy()) for who in (MODEL, name))
    low, high = skill_interval(our_blocks, their_blocks)
    series = table.losses.group_by(table.origins["series"], maintain_order=True).agg(
        skill=1 - pl.col(MODEL).sum() / pl.col(name).sum()
    )
    return Skill(
        skill=float(1 - ratio(ours.sum(), theirs.sum())),
        low=low,
        high=high,
        # A horizon reaches no further than the next block.
        diebold_mariano=diebold_mariano(our_blocks - their_blocks, horizon=2),
        by_step=(1 - ratio(ours.sum(1), theirs.sum(1))).tolist(),
        by_level=(1 - ratio(ours.sum(0), theirs.sum(0))).tolist(),
        by_series=dict(series.iter_rows()),
    )
