"""VaR and expected shortfall of one unit of a position, straight from its quantiles."""

import functools

import numpy as np
from scipy.special import logit

from tickcast.compiled.jit import entry
from tickcast.compiled.struct import F64, Struct, shifted
from tickcast.risk.forecasts import PriceForecasts
from tickcast.risk.quantile_function import Levels, entropy, fit_tail, levels_of, value_and_area

RATES = (0.01, 0.025, 0.05)
NAMES = tuple(f"{measure}{rate}" for rate in RATES for measure in ("var", "es"))
RATE_COUNT, WIDTH = len(RATES), len(NAMES)
VAR, SHORTFALL = 0, 1  # within each rate's pair of figures


class _Rates(Struct):
    levels: Levels
    rate: F64  # [rate], as the next two
    logit: F64
    entropy: F64
    weight: F64  # [level]: of each quantile in the scale


@functools.lru_cache
def _rates(levels: tuple[float, ...]) -> _Rates:
    rate, logits = np.array(RATES), logit(np.array(levels))
    # A regression of the quantiles on their logits: using them all evens out the rounding to ticks.
    logits -= logits.mean()
    weight = logits / (logits @ logits)
    return _Rates(
        levels=levels_of(levels), rate=rate, logit=logit(rate), entropy=entropy(rate), weight=weight
    )


def unit_risk(forecasts: PriceForecasts, exposure: F64) -> tuple[F64, F64]:
    """In points of price, on the side that each origin's `exposure` loses on.

    Gives the losses [origin, step, name], and the width of each distribution [origin, step].
    """
    count, steps = forecasts.times.shape
    losses, scale = np.empty((count, steps, WIDTH)), np.empty((count, steps))
    rates = _rates(forecasts.levels)
    _measure(
        rates.address, count, steps, forecasts.tick, forecasts.last, forecasts.price, exposure, losses, scale
    )
    return losses, scale


@entry
def _measure(
    rates: _Rates,
    count: int,
    steps: int,
    tick: float,
    last: F64,
    price: F64,
    exposure: F64,
    out: F64,
    scale: F64,
) -> None:
    levels = rates.levels
    for row in range(count):
        side = levels.lower if exposure[row] >= 0 else levels.upper
        close = side.sign * last[row]
        for cell in range(row * steps, (row + 1) * steps):
            quantiles, width = shifted(price, cell * levels.count), 0.0
            tail = fit_tail(side, quantiles, tick)
            for k in range(RATE_COUNT):
                rate = rates.rate[k]
                value, area = value_and_area(side, quantiles, tail, rate, rates.logit[k], rates.entropy[k])
                out[cell * WIDTH + 2 * k + VAR] = close - value
                out[cell * WIDTH + 2 * k + SHORTFALL] = close - min(area / rate, value)
            for k in range(levels.count):
                width += rates.weight[k] * (quantiles[k] - quantiles[0])
            scale[cell] = max(width, 0.0)
