"""LightGBM quantile regression on the model's own inputs and standardized outcomes."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl
from scipy.special import logit

from tickcast.data.frames import STAMP, batches
from tickcast.errors import missing_extra
from tickcast.evaluation.baselines.shape import step_quantiles
from tickcast.evaluation.frames import training_start
from tickcast.evaluation.scores import nearest
from tickcast.evaluation.series import BacktestSeries, to_score_units
from tickcast.forecaster.forecaster import Forecaster
from tickcast.serving.features import Features

# Trees are grown for these levels. Between them, their shift of the training quantiles is interpolated.
_ANCHORS = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)
_HELD_OUT = 0.15
_MIN_ROWS = 200
_MAX_TREES = 200
_PATIENCE = 15
_SETTINGS = {
    "objective": "quantile",
    "learning_rate": 0.1,
    "num_leaves": 15,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


@dataclass(frozen=True)
class Booster:
    """Trees that shift the training quantiles. Step 1 has its own; later steps share theirs."""

    base: np.ndarray  # [H, Q] in standardized units
    spread: np.ndarray  # [anchors, Q] how much of each anchor's shift a level takes
    trees: list[list[Any]]  # [group of steps][anchor]

    def forecast(self, series: BacktestSeries, features: Features, rows: np.ndarray) -> np.ndarray:
        """Quantiles [n, H, Q] in score units, for rows of a series' test span, given that span's features."""
        features = features[features.origin.searchsorted(series.origin[rows])]
        standardized = np.tile(self.base, (len(rows), 1, 1))
        for steps, trees in zip(_step_groups(len(self.base)), self.trees, strict=True):
            at, step = np.repeat(np.arange(len(rows)), len(steps)), np.tile(steps, len(rows))
            inputs = _inputs(features, at, step)
            standardized[at, step] += np.column_stack([tree.predict(inputs) for tree in trees]) @ self.spread
        standardized.sort()
        return to_score_units(series.target, features.to_units(standardized), features.last)


@dataclass(frozen=True)
class _Sample:
    origin: np.ndarray
    step: np.ndarray
    inputs: np.ndarray
    outcome: np.ndarray


def fit_booster(
    model: Forecaster, frame: pl.DataFrame, target: str, since: int, rows: int, notes: list[str]
) -> Booster | None:
    """Fits on at most `rows` origins before `since`, of all series. If it cannot, `notes` gets the reason."""
    if not find_spec("lightgbm"):
        notes.append(missing_extra("The LightGBM baseline is left out, since it", "lightgbm"))
        return None
    past = frame.filter(since > STAMP)
    past = past.filter(pl.len().over("series") > model.config.lookback)
    groups, levels = _step_groups(model.horizon), np.asarray(model.levels)
    rng = np.random.default_rng(0)
    samples: list[list[_Sample]] = [[] for _ in groups]
    outcomes = []
    for features, share in _training_features(model, past, target, since, rows):
        known = np.where((features.times < since) & ~features.suspect[:, None], features.standardized, np.nan)
        picked = np.flatnonzero(rng.random(len(known)) < share)
        outcomes.append(known[picked])
        for steps, sample in zip(groups, samples, strict=True):
            step = rng.choice(steps, len(picked))
            usable = ~np.isnan(known[picked, step])
            at, step = picked[usable], step[usable]
            sample.append(_Sample(features.origin[at], step, _inputs(features, at, step), known[at, step]))
    if min(sum(len(part.step) for part in sample) for sample in samples) < _MIN_ROWS:
        notes.append("The LightGBM baseline is left out: there is too little data before the test.")
        return None
    base = step_quantiles(np.concatenate(outcomes), levels)
    anchors = sorted({nearest(levels, level) for level in _ANCHORS})
    spread = np.array(
        [np.interp(logit(levels), logit(levels[anchors]), unit) for unit in np.eye(len(anchors))]
    )
    return Booster(base, spread, [_grow(sample, base[:, anchors], levels[anchors]) for sample in samples])


def _training_features(
    model: Forecaster, past: pl.DataFrame, target: str, since: int, rows: int
) -> Iterator[tuple[Features, float]]:
    """Each series' features before the test, and the share of its origins to learn from."""
    starts = [(batch, training_start(batch, since)) for batch in batches(past) if len(batch)]
    total = sum(len(batch.filter(start <= STAMP)) for batch, start in starts)
    for batch, start in starts:
        for features in model.features(batch, since=start, target=target).values():
            yield features, rows / total


def _step_groups(horizon: int) -> list[np.ndarray]:
    return [steps for steps in np.split(np.arange(horizon), [1]) if len(steps)]


def _inputs(features: Features, rows: np.ndarray, step: np.ndarray) -> np.ndarray:
    static = np.broadcast_to(features.static, (len(rows), len(features.static)))
    parts = features.historical[rows], features.future[rows, step], static, step[:, None]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def _grow(parts: list[_Sample], base: np.ndarray, levels: np.ndarray) -> list[Any]:
    """A forest for each level, stopped early on the latest origins."""
    import lightgbm

    origin, step, inputs, outcome = (
        np.concatenate(p) for p in zip(*(vars(s).values() for s in parts), strict=True)
    )
    late, early = np.split(np.argsort(-origin, kind="stable"), [int(_HELD_OUT * len(origin))])
    settings = _SETTINGS | {"min_data_in_leaf": int(np.sqrt(len(early)))}
    training = lightgbm.Dataset(inputs[early], outcome[early], params=settings).construct()
    held_out = training.create_valid(inputs[late], outcome[late], params=settings).construct()
    forests = []
    for level, start in zip(levels, base.T, strict=True):
        training.set_label(outcome[early] - start[step[early]])
        held_out.set_label(outcome[late] - start[step[late]])
        stopping = lightgbm.early_stopping(_PATIENCE, verbose=False)
        forests.append(
            lightgbm.train(
                settings | {"alpha": level}, training, _MAX_TREES, [held_out], callbacks=[stopping]
            )
        )
    return forests
