"""A whole quantile function from a few quantiles, in compiled code.

Between levels it is linear in the logit of the level, which follows a tail far better than a straight
line does. Beyond an outer level `p0` it is a generalised Pareto tail,

    Q(p) = Q(p0) - scale / shape * ((p / p0) ** -shape - 1)

with the density at `p0` and the mean excess of the Student's t that has the same proportions as the
quantiles on that side. Everything is written for the lower side; the upper is its mirror image.
"""

import functools
import math

import numpy as np
from scipy.special import logit, poch, stdtrit, xlogy

from tickcast.compiled.jit import inline, kernel
from tickcast.compiled.struct import F64, Struct
from tickcast.config import check_levels
from tickcast.errors import ConfigError

_FREEDOM = 1 / np.linspace(1 / 30, 1 / 3, 16)  # of the t distributions that a tail is matched to
_USUAL_FREEDOM = 5.0  # where a coarse tick, or a lack of levels, hides the proportions
_TICK_WEIGHT = 2.0  # quantiles this many ticks apart count as much as `_USUAL_FREEDOM` does


class Side(Struct):
    """The levels as seen from one end. The upper side sees 1 - level, and the quantiles negated."""

    sign: int  # 1 or -1
    outermost: int  # where its first level lies among the quantiles
    count: int
    level: F64  # [level]
    logit: F64  # [level]
    entropy: F64  # [level]: the integral of the logit
    shoulder: int  # the level about halfway from the outermost to the center
    center: int
    usual_ratio: float
    shapes: int
    ratio: F64  # [shape]: how many times further from the center the outermost lies than the shoulder
    scale: F64  # [shape]: per unit of distance from the shoulder to the outermost
    shape: F64  # [shape]


class Levels(Struct):
    """What the quantile functions with one set of levels share."""

    count: int
    lower: Side
    upper: Side


@functools.lru_cache
def levels_of(levels: tuple[float, ...]) -> Levels:
    """The constants for these levels."""
    level = np.array(check_levels(levels))
    if len(level) < 3 or not level[0] < 0.5 < level[-1]:
        raise ConfigError(f"a distribution needs three or more levels, on both sides of 0.5, not {levels}")
    return Levels(count=len(level), lower=_side(level, 1), upper=_side((1 - level[::-1]).round(15), -1))


def _side(level: F64, sign: int) -> Side:
    logits = logit(level)
    center = max(int(np.abs(logits).argmin()), 1)
    shoulder = 1 + int(np.abs(logits[1 : center + 1] - (logits[0] + logits[center]) / 2).argmin())
    freedom = _FREEDOM if shoulder < center else np.array([_USUAL_FREEDOM])

    def ratio(freedom: F64 | float) -> F64:
        outer, inner, middle = (stdtrit(freedom, level[k]) for k in (0, shoulder, center))
        return (middle - outer) / (middle - inner) if shoulder < center else np.ones_like(outer)

    edge = stdtrit(freedom, level[0])
    peak = poch(freedom / 2, 0.5) / np.sqrt(freedom * np.pi)
    density = peak * (1 + edge**2 / freedom) ** (-(freedom + 1) / 2)
    scale, mean_excess = level[0] / density, (freedom + edge**2) / (freedom - 1) * density / level[0] + edge
    return Side(
        sign=sign,
        outermost=0 if sign > 0 else len(level) - 1,
        count=len(level),
        level=level,
        logit=logits,
        entropy=entropy(level),
        shoulder=shoulder,
        center=center,
        usual_ratio=float(ratio(_USUAL_FREEDOM)),
        shapes=len(freedom),
        ratio=ratio(freedom),
        scale=scale / (stdtrit(freedom, level[shoulder]) - edge),
        shape=1 - scale / mean_excess,
    )


def entropy(level: F64) -> F64:
    """The integral of the logit from 0 to `level`."""
    return xlogy(level, level) + xlogy(1 - level, 1 - level)


@inline
def knot(side: Side, quantiles: F64, k: int) -> float:
    """The `k`-th quantile from this side's end."""
    return side.sign * quantiles[side.outermost + side.sign * k]


@kernel
def fit_tail(side: Side, quantiles: F64, tick: float) -> tuple[float, float]:
    """The scale and shape of the tail beyond this side's outermost level."""
    center = knot(side, quantiles, side.center)
    outer, inner = center - knot(side, quantiles, 0), center - knot(side, quantiles, side.shoulder)
    if side.shapes == 1:
        return outer * side.scale[0], side.shape[0]
    if outer <= 0:
        return 0.0, side.shape[0]
    ratio = (outer + _TICK_WEIGHT * tick * side.usual_ratio) / (inner + _TICK_WEIGHT * tick)
    k = 1
    while k < side.shapes - 1 and side.ratio[k] < ratio:
        k += 1
    part = min(max((ratio - side.ratio[k - 1]) / (side.ratio[k] - side.ratio[k - 1]), 0.0), 1.0)
    scale = side.scale[k - 1] + part * (side.scale[k] - side.scale[k - 1])
    return outer * (1 - 1 / ratio) * scale, side.shape[k - 1] + part * (side.shape[k] - side.shape[k - 1])


@kernel
def value_and_area(
    side: Side, quantiles: F64, tail: tuple[float, float], level: float, logit: float, entropy: float
) -> tuple[float, float]:
    """Q(level), and the integral of Q from 0 to there. `level` is not past the side's last one."""
    (scale, shape), left = tail, knot(side, quantiles, 0)
    if level < side.level[0]:
        growth = math.log(side.level[0] / level)
        value = left - scale * math.expm1(shape * growth) / shape
        return value, level * (value - scale * math.exp(shape * growth) / (1 - shape))
    area, value = side.level[0] * (left - scale / (1 - shape)), left
    for k in range(side.count - 1):
        if level <= side.level[k]:
            break
        left, right = value, knot(side, quantiles, k + 1)
        slope = (right - left) / (side.logit[k + 1] - side.logit[k])
        if level < side.level[k + 1]:
            width, rise = level - side.level[k], entropy - side.entropy[k]
            value = min(left + slope * (logit - side.logit[k]), right)
        else:
            width, rise, value = (
                side.level[k + 1] - side.level[k],
                side.entropy[k + 1] - side.entropy[k],
                right,
            )
        area += left * width + slope * (rise - side.logit[k] * width)
    return value, area


@kernel
def integrate(side: Side, other: Side, quantiles: F64, tick: float, level: float) -> tuple[float, float]:
    """`value_and_area` at any level above 0 and up to 1."""
    within = min(level, side.level[side.count - 1])
    log, rest = math.log(within), math.log1p(-within)
    tail, entropy = fit_tail(side, quantiles, tick), within * log + (1 - within) * rest
    value, area = value_and_area(side, quantiles, tail, within, log - rest, entropy)
    if level > within:
        tail = fit_tail(other, quantiles, tick)
        edge, beyond = other.level[0], min(max(1 - level, 1e-300), other.level[0])
        _, whole = value_and_area(other, quantiles, tail, edge, other.logit[0], other.entropy[0])
        mirrored, part = value_and_area(other, quantiles, tail, beyond, other.logit[0], other.entropy[0])
        value, area = -mirrored, area - whole + part
    return value, area


@inline
def _tail_mass(side: Side, quantiles: F64, tick: float, excess: float) -> float:
    scale, shape = fit_tail(side, quantiles, tick)
    base = 1 + shape * excess / scale if scale > 0 else 0.0
    return side.level[0] * base ** (-1 / shape) if base > 0 else 0.0


@kernel
def mass_below(side: Side, other: Side, quantiles: F64, tick: float, value: float) -> float:
    """The inverse of Q. Where quantiles tie at `value`, the highest of their levels."""
    left = knot(side, quantiles, 0)
    if value < left:
        return _tail_mass(side, quantiles, tick, left - value)
    for k in range(side.count - 1):
        right = knot(side, quantiles, k + 1)
        if value < right:
            logit = side.logit[k] + (value - left) / (right - left) * (side.logit[k + 1] - side.logit[k])
            return 1 / (1 + math.exp(-logit))
        left = right
    return 1 - _tail_mass(other, quantiles, tick, value - left) if value >= left else math.nan
