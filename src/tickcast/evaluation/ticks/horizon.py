"""One horizon's figures, from the record of its origins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from tickcast.data.options import format_interval
from tickcast.evaluation.score_table import MODEL
from tickcast.evaluation.significance import rate_interval, skill_interval
from tickcast.evaluation.skill import ratio
from tickcast.evaluation.ticks.fold import DELAYS, REFERENCE, StepTable

_CHANCE_EDGES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_STRONGEST = 0.1  # the share of forecasts that `Late.captured` acts on


@dataclass(frozen=True)
class Gain:
    """The share of some loss that is saved, with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Reliability:
    """The origins whose `p_up` lay in one range."""

    origins: int
    forecast: float  # their mean `p_up`
    seen: float  # the share in which the mid rose, with its 95% interval
    low: float
    high: float


@dataclass(frozen=True)
class Late:
    """The same forecasts, judged on the move over a horizon that starts so much later."""

    delay: str
    skill: Gain  # against the activity baseline, which is as late
    r_squared: Gain
    captured: float  # ticks: the mean move in the forecast's direction, for the tenth with the largest `mean`


@dataclass(frozen=True)
class Horizon:
    """One horizon's figures. Losses are in ticks."""

    name: str
    unchanged: float  # the share of outcomes in which the mid was where it began
    pinball: dict[str, float]  # of "model" and each baseline
    skill: dict[str, Gain]  # the model's, against each baseline, strongest first
    over_activity: dict[str, Gain]  # each other forecaster's skill against that baseline
    skill_by_series: dict[str, float]  # the model's, against activity
    r_squared: dict[str, Gain]  # of each forecaster's mean, against a forecast of no move
    brier: dict[str, Gain]  # the skill of each forecaster's `p_up`, against activity's
    coverage: float  # of the 90% band, its ends included
    miscalibration: (
        float  # how far the worst level lies outside [share below its quantile, share on or below]
    )
    reliability: list[Reliability]
    late: list[Late]  # the first is not late at all
    half_spread: float  # in ticks, at the origins of `Late.captured`
    lightgbm: list[str]  # the form that did best on validation, in each fold


def score_horizon(name: str, steps: Sequence[StepTable], blocks: np.ndarray, levels: np.ndarray) -> Horizon:
    """Pools the folds' records. `blocks` numbers each origin's block of time."""
    shared = [c for c in steps[0].origins.columns if all(c in step.origins.columns for step in steps)]
    table = pl.concat(step.origins.select(shared) for step in steps)

    def named(prefix: str) -> dict[str, np.ndarray]:
        return {c.removeprefix(prefix): table[c].to_numpy() for c in shared if c.startswith(prefix)}

    def gain(loss: np.ndarray, reference: np.ndarray) -> Gain:
        ours, theirs = np.bincount(blocks, loss), np.bincount(blocks, reference)
        return Gain(float(1 - ratio(ours.sum(), theirs.sum())), *skill_interval(ours, theirs))

    losses = dict(sorted(named("loss:").items(), key=lambda item: item[1].sum()))
    means, chances, moves = named("mean:"), named("p_up:"), named("move:")
    move, mean = moves["0"], means[MODEL]
    errors = {who: (chance - (move > 0)) ** 2 for who, chance in chances.items()}
    strong = np.abs(mean) >= np.quantile(np.abs(mean), 1 - _STRONGEST)
    below, at_most = (sum(getattr(s, n) for s in steps) / len(table) for n in ("below", "at_most"))
    by_series = table.group_by("series", maintain_order=True).agg(
        1 - pl.col(f"loss:{MODEL}").sum() / pl.col(f"loss:{REFERENCE}").sum()
    )

    def late(delay: int) -> Late:
        stale, then = named(f"late:{delay}:"), moves[str(delay)]
        skill, explained = gain(stale[MODEL], stale[REFERENCE]), gain((then - mean) ** 2, then**2)
        captured = float((np.sign(mean) * then)[strong].mean())
        return Late(format_interval(delay) if delay else "0ms", skill, explained, captured)

    return Horizon(
        name=name,
        unchanged=float((move == 0).mean()),
        pinball={who: float(loss.mean()) for who, loss in losses.items()},
        skill={who: gain(losses[MODEL], loss) for who, loss in losses.items() if who != MODEL},
        over_activity={
            who: gain(loss, losses[REFERENCE]) for who, loss in losses.items() if who != REFERENCE
        },
        skill_by_series=dict(by_series.iter_rows()),
        r_squared={who: gain((move - own) ** 2, move**2) for who, own in means.items()},
        brier={who: gain(error, errors[REFERENCE]) for who, error in errors.items() if who != REFERENCE},
        coverage=sum(step.inside for step in steps) / len(table),
        miscalibration=float(np.max([below - levels, levels - at_most], initial=0)),
        reliability=_reliability(chances[MODEL], move > 0, blocks),
        late=[late(delay) for delay in DELAYS],
        half_spread=float(table["half_spread"].to_numpy()[strong].mean()),
        lightgbm=[step.form for step in steps if step.form],
    )


def _reliability(chance: np.ndarray, rose: np.ndarray, blocks: np.ndarray) -> list[Reliability]:
    shape = len(_CHANCE_EDGES) + 1, blocks.max() + 1
    cell = np.digitize(chance, _CHANCE_EDGES) * shape[1] + blocks
    counts, hits, stated = (
        np.bincount(cell, w, shape[0] * shape[1]).reshape(shape) for w in (None, rose, chance)
    )
    total, (low, high) = counts.sum(1), rate_interval(hits, counts, 0.05)
    rows = zip(total, ratio(stated.sum(1), total), ratio(hits.sum(1), total), low, high, strict=True)
    return [Reliability(int(count), *map(float, figures)) for count, *figures in rows if count]
