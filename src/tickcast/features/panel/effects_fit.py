"""The effects of a panel's known inputs, from its training rows.

Each row is compared with its neighbours and with its place in the shortest season, and each series has a free
slope, so that neither a trend nor a season passes for an effect. Weights are shared by the panel, and each
series departs from them as far as series are seen to differ. Both are shrunk by empirical Bayes, with
MacKay's updates, so an input that does nothing gets next to no weight.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from tickcast.compiled.struct import F32, F64, I64
from tickcast.features.columns import MISSING, RARE
from tickcast.features.panel.effects import MAX_LOG_EFFECT, Effects

_BLOCK = 8  # rows that share a level
_MIN_CYCLES = 4  # of a season, before its places get levels of their own
_MAX_VALUES = 10_000_000  # bounds the rows times the terms, and the series times their square
_JURY = 500  # series that decide whether effects add or multiply
_ROUNDS = 10
_OUTLYING = 4.0  # standard deviations, past which a row counts for less
_SLOPE = 0  # the term that holds each row's number while fitting, in the constant's place
_FREE = 4.0  # a prior variance that holds nothing back
_REACH = 3.0  # how many times the largest gain of training a forecast may have
_TINY = 1e-12


class Fitted(NamedTuple):
    """What `fit_effects` found."""

    multiplies: bool
    weights: F64  # [series, term]; row 0 is for unknown series
    usual: F64  # [series, real input]: the means, which stand in for missing values
    most: float  # see `Effects`
    left: float  # the share of a series' usual miss that the effects do not explain

    def without(self, layout: Effects, code: int, values: F64, inputs: F32) -> F64:
        """Roughly, a series' values with no effects: enough to look for seasons in."""
        effect = layout.expand(_filled(inputs, self.usual[code])) @ self.weights[code] + self.weights[code, 0]
        return values / np.exp(effect.clip(-1, 5)) if self.multiplies else values - effect


def fit_effects(
    layout: Effects, values: Sequence[F64], inputs: Sequence[F32], slots: Sequence[I64]
) -> Fitted:
    """Fit on each series' rows. `slots` is each row's place in the shortest season."""
    weights = np.zeros((len(values) + 1, layout.terms))
    usual = np.array([np.zeros(layout.reals), *(_usual(own[:, : layout.reals]) for own in inputs)])
    inputs = list(map(_filled, inputs, usual[1:], strict=True))
    usable = [np.flatnonzero(np.abs(series) < 1e100) for series in values]
    sizes = np.array([_size(series[rows]) for series, rows in zip(values, usable, strict=True)])
    moving = np.flatnonzero(sizes)
    if layout.terms == 1 or not len(moving):
        return Fitted(False, weights, usual, 1.0, 1.0)
    chosen = moving[:: -(-len(moving) * layout.terms**2 // _MAX_VALUES)]
    newest = max(_MAX_VALUES // (layout.terms * len(chosen)), _BLOCK)

    def gathered(members: I64) -> _Panel:
        recent = {i: usable[i][-newest:] for i in members}
        terms = layout.expand(np.concatenate([inputs[i][rows] for i, rows in recent.items()]))
        terms[:, _SLOPE] = np.concatenate(list(recent.values()))
        return _Panel.of(
            [values[i][rows] / sizes[i] for i, rows in recent.items()],
            terms,
            [slots[i][rows] for i, rows in recent.items()],
        )

    panel, jury = gathered(chosen), chosen[:: -(-len(chosen) // _JURY)]
    kinds = (False, True) if (panel.values < 0).mean() < RARE else (False,)  # a few may be returns
    trial = panel if len(jury) == len(chosen) else gathered(jury)
    best = min(map(trial.fit, kinds), key=lambda fit: fit.miss)
    best = best if trial is panel else panel.fit(best.multiplies)
    weights[:], weights[1 + chosen] = best.shared, best.shared + best.own
    largest = 0.0
    for code, series in enumerate(inputs, 1):  # a series' usual inputs have no effect
        effect = layout.expand(series[-newest:]) @ weights[code]
        weights[code, 0] = -effect.sum() / max(len(effect), 1)
        largest = max(largest, (effect + weights[code, 0]).max(initial=0))
    weights[0, 0] = np.median(weights[1:, 0])
    if not best.multiplies:  # an unknown series may be as small as any
        weights *= np.r_[sizes[moving].min(), sizes][:, None]
    # A constant stays one. Zeros do under any gain, and may be a product that has yet to be launched.
    zeros = np.array([not series[rows].any() for series, rows in zip(values, usable, strict=True)])
    weights[1:][(sizes == 0) & ~(zeros & best.multiplies)] = 0
    plain = panel.miss(np.zeros(len(panel.values)), best.multiplies)
    left = float(np.clip(best.miss / max(plain, _TINY), 0.01, 1))
    return Fitted(best.multiplies, weights, usual, _REACH * math.exp(min(largest, MAX_LOG_EFFECT)), left)


def _missing(inputs: F32) -> NDArray[np.bool_]:
    return inputs.view(np.int32) == np.float32(MISSING).view(np.int32)


def _usual(reals: F32) -> F64:
    return reals.sum(0, np.float64) / np.maximum((~_missing(reals)).sum(0), 1)


def _filled(inputs: F32, usual: F64) -> F32:
    rows, columns = np.nonzero(_missing(inputs[:, : len(usual)]))
    if len(rows):
        inputs = inputs.copy()
        inputs[rows, columns] = usual[columns]
    return inputs


def _size(values: F64) -> float:
    return float(np.abs(values - values.mean()).mean()) if len(values) > 2 and np.ptp(values) else 0.0


@dataclass(frozen=True)
class _Fit:
    multiplies: bool
    shared: F64  # [term]
    own: F64  # [series, term]
    miss: float


@dataclass(frozen=True)
class _Panel:
    """The rows of all series, end to end, each series in units of its own size."""

    values: F64
    terms: F64  # [row, term], less each block's mean and over `spread`
    spread: F64  # [term]
    series: I64  # [row]
    groups: list[csr_array]  # [group, row]: the blocks, and the places in the season

    @classmethod
    def of(cls, values: Sequence[F64], terms: F64, slots: Sequence[I64]) -> _Panel:
        series = np.repeat(np.arange(len(values)), list(map(len, values)))
        blocks = [np.arange(len(own)) // _BLOCK for own in values]
        places = [own * (len(own) >= _MIN_CYCLES * len(np.unique(own))) for own in slots]
        groups = []
        for labels in map(np.concatenate, (places, blocks)):
            group = np.unique(series * (labels.max() + 1) + labels, return_inverse=True)[1]
            groups.append(csr_array((np.ones(len(group)), (group, np.arange(len(group))))))
        terms = _less_levels(terms, np.ones(len(terms)), groups[1:])
        spread = np.where(terms.std(0) > 1e-6, terms.std(0), np.inf)
        return cls(np.concatenate(values), terms / spread, spread, series, groups)

    def fit(self, multiplies: bool) -> _Fit:
        """Reweighted least squares: Gaussian if effects add, and quasi-Poisson if they multiply."""
        count, width = self.series[-1] + 1, self.terms.shape[1]
        shared, own = np.zeros(width), np.zeros((count, width))
        shared_variance, own_variance = np.ones(width), np.full(width, 0.01 if count > 1 else _TINY)
        cuts = np.flatnonzero(np.diff(self.series)) + 1
        values = self.values.clip(0) if multiplies else self.values
        for _ in range(_ROUNDS):
            shared_variance[_SLOPE] = own_variance[_SLOPE] = _FREE
            effect = (self.terms * (shared + own[self.series])).sum(1)
            mean = self._mean(effect, multiplies)
            variance = np.maximum(mean, _TINY) if multiplies else np.ones(len(mean))
            miss = values - mean
            noise = np.bincount(self.series, miss**2 / variance) / np.bincount(self.series) + 1e-6
            deviation = np.sqrt(variance * noise[self.series])
            weight = (variance / deviation) ** 2 / np.maximum(np.abs(miss) / deviation / _OUTLYING, 1)
            both = _less_levels(np.c_[self.terms, effect + miss / variance], weight, self.groups)
            sums = np.array([part.T @ part for part in np.split(both * np.sqrt(weight)[:, None], cuts)])
            gram, pull = sums[:, :-1, :-1], sums[:, :-1, -1:]
            doubt = np.linalg.inv(gram + np.diag(1 / own_variance))
            kept = np.eye(width) - gram @ doubt  # of a series' evidence, what its own weights leave to all
            shared_doubt = np.linalg.inv((kept @ gram).sum(0) + np.diag(1 / shared_variance))
            shared = shared_doubt @ (kept @ pull).sum(0)[:, 0]
            own = (doubt @ (pull - gram @ shared[:, None]))[..., 0]
            shared_variance = _variance(shared[None], shared_doubt[None], shared_variance)
            # Series differ only past two standard errors: noise in a weight costs dearly far from the data.
            own_variance = _variance(own, doubt, own_variance) / (1 + 2 * math.sqrt(2 / count))
        effect = (self.terms * (shared + own[self.series])).sum(1)
        return _Fit(multiplies, shared / self.spread, own / self.spread, self.miss(effect, multiplies))

    def miss(self, effect: F64, multiplies: bool) -> float:
        """The mean absolute error, given each row's effect."""
        return float(np.abs(self.values - self._mean(effect, multiplies)).mean())

    def _mean(self, effect: F64, multiplies: bool) -> F64:
        """What each row is expected to be, given its effect and the levels that then fit best."""
        if not multiplies:
            rest = (self.values - effect)[:, None]
            return self.values - _less_levels(rest, np.ones(len(effect)), self.groups)[:, 0]
        mean, values = np.exp(effect.clip(-8, 8)), self.values.clip(0)
        for group in 3 * self.groups:
            mean *= group.T @ (group @ values / np.maximum(group @ mean, _TINY))
        return mean


def _less_levels(columns: F64, weight: F64, groups: Sequence[csr_array]) -> F64:
    """`columns[row, :]` less their weighted means in each kind of group, taken out in turn."""
    for group in 3 * list(groups) if len(groups) > 1 else groups:
        means = group @ (columns * weight[:, None]) / np.maximum(group @ weight, _TINY**2)[:, None]
        columns = columns - group.T @ means
    return columns


def _variance(weights: F64, doubt: F64, before: F64) -> F64:
    """The prior variance that best explains `weights[draw, term]`, whose covariances are `doubt`."""
    determined = (1 - np.diagonal(doubt, axis1=1, axis2=2) / before).sum(0)
    return ((weights**2).sum(0) / np.maximum(determined, 1e-9)).clip(_TINY, 4)
