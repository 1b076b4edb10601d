"""LightGBM on a tick model's own inputs, in whichever of three forms does best on held-out blocks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logit

from tickcast.evaluation.scores import nearest, pinball
from tickcast.evaluation.ticks.baselines import Moves

LEAST_ROWS = 1000
_HELD_OUT = 7  # one block in so many, so that the trees learn from the newest data too
_CLASS_EDGES = (0.01, 0.04, 0.12, 0.25, 0.45, 0.7)  # of the sizes of moves: the share beyond each edge
_WITHIN_CLASS = 64  # quantiles of the moves in a class
_ANCHORS = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)  # levels with trees of their own
_MAX_TREES, _PATIENCE = 300, 10
_SETTINGS = {
    "learning_rate": 0.1,
    "num_leaves": 31,
    "lambda_l2": 20,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
# The further the horizon, the more origins share an outcome, and the sooner deep trees learn noise.
_SHALLOW = {"learning_rate": 0.2, "num_leaves": 8, "extra_trees": True}


@dataclass(frozen=True, eq=False)
class Inputs:
    """What the trees see of n origins, for one horizon."""

    values: np.ndarray  # [n, input]
    scale: np.ndarray  # [n] the model's own, in ticks

    def __getitem__(self, rows: np.ndarray) -> Inputs:
        return Inputs(self.values[rows], self.scale[rows])


type Grow = Callable[..., Any]  # (labels, **settings) -> a forest


def boosted(
    past: Inputs, moves: np.ndarray, block: np.ndarray, test: Inputs, levels: np.ndarray
) -> tuple[Moves, str]:
    """Forecasts for `test`, and the form that made them. `block` numbers the past's blocks of time from 0."""
    held = block % _HELD_OUT == min(_HELD_OUT // 2, block.max())
    grow, validation = _grower(past, held), past[held]
    classes = _fit_classes(grow, moves, validation, held, levels)
    quantiles = _fit_quantiles(grow, moves / past.scale, levels)
    by_class, by_level = classes(validation).quantiles, quantiles(validation)
    forms = {"classes": 0.0, "classes and quantile trees": 0.5, "quantile trees": 1.0}
    losses = {
        form: pinball(moves[held], _blend(by_class, by_level, weight), levels).mean()
        for form, weight in forms.items()
    }
    best, forecasts = min(losses, key=losses.__getitem__), classes(test)
    if forms[best]:
        forecasts = replace(forecasts, quantiles=_blend(forecasts.quantiles, quantiles(test), forms[best]))
    return forecasts, best


def _blend(first: np.ndarray, second: np.ndarray, weight: float) -> np.ndarray:
    """Rounded to half ticks, where mids lie."""
    return np.rint(2 * (first + weight * (second - first))) / 2 if weight else first


def _grower(past: Inputs, held: np.ndarray) -> Grow:
    import lightgbm

    # Origins in one burst share their outcome, so a leaf needs many.
    shared = _SETTINGS | {"min_data_in_leaf": int(np.sqrt(len(held)))}
    training = lightgbm.Dataset(past.values[~held], np.zeros((~held).sum()), params=shared).construct()
    held_out = training.create_valid(past.values[held], np.zeros(held.sum()), params=shared).construct()

    def grow(labels: np.ndarray, **settings: Any) -> Any:
        training.set_label(labels[~held])
        held_out.set_label(labels[held])
        stopping = lightgbm.early_stopping(_PATIENCE, verbose=False)
        return lightgbm.train(shared | settings, training, _MAX_TREES, [held_out], callbacks=[stopping])

    return grow


def _fit_classes(
    grow: Grow, moves: np.ndarray, validation: Inputs, held: np.ndarray, levels: np.ndarray
) -> Callable[[Inputs], Moves]:
    """The chance of no move, and of falls and rises of several sizes. Each class keeps its past moves."""
    sizes = np.abs(moves[moves != 0]) if moves.any() else np.zeros(1)
    edges = np.unique(np.r_[0, np.quantile(sizes, 1 - np.array(_CLASS_EDGES), method="inverted_cdf")])
    kinds, label = np.unique(np.sign(moves) * edges.searchsorted(np.abs(moves)), return_inverse=True)
    members = [moves[label == k] for k in range(len(kinds))]
    places = (np.arange(_WITHIN_CLASS) + 0.5) / _WITHIN_CLASS
    within = np.array([np.quantile(own, places, method="inverted_cdf") for own in members])
    means = np.array([own.mean() for own in members])
    deep, shallow = (
        grow(label, objective="multiclass", num_class=max(len(kinds), 2), **own) for own in ({}, _SHALLOW)
    )

    def chances(forests: list[Any], inputs: Inputs) -> np.ndarray:
        return np.mean([forest.predict(inputs.values)[:, : len(kinds)] for forest in forests], axis=0)

    def log_loss(forests: list[Any]) -> float:
        return -np.log(np.take_along_axis(chances(forests, validation), label[held, None], 1)).mean()

    chosen = min([deep], [shallow], [deep, shallow], key=log_loss)

    def forecast(inputs: Inputs) -> Moves:
        chance = chances(chosen, inputs)
        upto = chance.cumsum(1)
        kind = (upto[:, None, :-1] < levels[:, None]).sum(2)
        end, width = (np.take_along_axis(values, kind, 1) for values in (upto, chance))
        place = (_WITHIN_CLASS * (1 - (end - levels) / width)).clip(0, _WITHIN_CLASS - 1).astype(int)
        return Moves(within[kind, place], chance @ means, chance @ (kinds > 0))

    return forecast


def _fit_quantiles(grow: Grow, scaled: np.ndarray, levels: np.ndarray) -> Callable[[Inputs], np.ndarray]:
    """Trees that shift the quantiles of the scaled moves. Between the anchors, shifts are interpolated."""
    base, anchors = np.quantile(scaled, levels), sorted({nearest(levels, level) for level in _ANCHORS})
    spread = np.array(
        [np.interp(logit(levels), logit(levels[anchors]), unit) for unit in np.eye(len(anchors))]
    )
    forests = [grow(scaled - base[k], objective="quantile", alpha=levels[k]) for k in anchors]

    def forecast(inputs: Inputs) -> np.ndarray:
        shifts = np.column_stack([forest.predict(inputs.values) for forest in forests])
        return inputs.scale[:, None] * np.sort(base + shifts @ spread)

    return forecast
